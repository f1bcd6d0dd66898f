"""Rebuilds the view after a restart, so that backoffs and open incidents carry on."""

from contextlib import aclosing

from rayledger_core.checkpoints import Refold
from rayledger_core.view import View
from rayledger_proto.base import Position
from rayledger_proto.decisions import Checkpoint
from rayledger_runtime.bus import Bus, follow


async def recover(bus: Bus) -> tuple[View, Position]:
    """Folds from the last checkpoint's snapshot to the stream's end. Returns the view, and where to read on from."""
    state = await bus.stream()
    event = await bus.last(Checkpoint.topic)
    checkpoint = event.data if event and isinstance(event.data, Checkpoint) else None
    if checkpoint is None or checkpoint.began.stream != state.created:
        return View(), state.head
    refold, restored = Refold(), False
    after = Position(state.created, checkpoint.began.sequence - 1)
    async with aclosing(follow(bus, after)) as batches:
        async for batch in batches:
            for delivery in batch:
                restored |= refold.feed(delivery.decode()) is not None
                after = delivery.position
                # Only what lies between the snapshot and its checkpoint has to wait.
                refold.advance(after if restored else checkpoint.ended)
            if not batch or after >= state.head:
                break
    return refold.finish(), after
