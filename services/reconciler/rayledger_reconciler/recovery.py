"""Rebuilds the view after a restart, so that backoffs and open incidents carry on."""

from contextlib import aclosing

import structlog

from rayledger_core.state import View
from rayledger_core.state.checkpoints import Rehydrator
from rayledger_proto.base import Position
from rayledger_proto.decisions import Checkpoint
from rayledger_runtime.bus import Bus, follow

log = structlog.get_logger()


async def recover(bus: Bus) -> tuple[View, Position]:
    """Applies the events from the last checkpoint's snapshot on. Returns the view and the last position read."""
    state = await bus.stream()
    event = await bus.last(Checkpoint.topic)
    checkpoint = event.data if event and isinstance(event.data, Checkpoint) else None
    if event and checkpoint is None:
        log.warning("cannot read the last checkpoint; starting without its backoffs and history")
    if checkpoint is None or checkpoint.began.stream != state.created:
        return View(), state.head
    rehydrator, restored = Rehydrator(), False
    after = Position(state.created, checkpoint.began.sequence - 1)
    async with aclosing(follow(bus, after)) as batches:
        async for batch in batches:
            for delivery in batch:
                restored |= rehydrator.feed(delivery.decode()) is not None
                after = delivery.position
                # Only what lies between the snapshot and its checkpoint has to wait.
                rehydrator.advance(after if restored else checkpoint.ended)
            if not batch or after >= state.head:
                break
    view = rehydrator.finish()
    if not restored:
        log.warning("the stream lacks events that the last checkpoint rests on; starting without it")
        # As in a view that starts empty, so that the first pass waits for the ledger's open incidents.
        view.term = ""
    elif dropped := view.history.dropped:
        log.warning(
            "left out what the checkpoint holds in another release's shape", count=len(dropped), first=dropped[:5]
        )
    return view, after
