"""The alerter and the store check their open incidents against the reconciler's, since NATS may have lost a change."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

import structlog
from nats.aio.msg import Msg
from pydantic import ValidationError

from rayledger_proto.base import Model, Position
from rayledger_proto.incidents import Incident
from rayledger_runtime.bus.connection import BUS_ERRORS, Bus

log = structlog.get_logger()

ANSWER_SECONDS = 3
STORE_SECONDS = 1
"""Shorter, since a reconciler with no memory holds back its first round for the store's next call."""


class ResyncRequest(Model):
    open: frozenset[str]
    position: Position | None = None
    """Given by the store: the ledger's last. The reconciler then publishes whatever makes the two agree."""
    lost: list[Incident] = []
    """From the store, those that the last answer called gone. As many as fit."""


class ResyncReply(Model):
    gone: frozenset[str]
    """Of the ids that were called, those that are not open."""
    missing: list[Incident]
    """Open, but not called. As many as fit."""


async def resync_alerts(bus: Bus, ids: Iterable[str]) -> ResyncReply | None:
    """None if no reconciler has a complete view."""
    return await _ask(bus, ResyncRequest(open=frozenset(ids)), ANSWER_SECONDS)


async def resync_ledger(
    bus: Bus, position: Position, open: Mapping[str, Incident], gone: Iterable[str]
) -> ResyncReply | None:
    """The store's call. None if no reconciler leads, or if the ledger lacks its latest word on an incident."""
    lost = _fitting([open[id] for id in sorted(gone) if id in open], bus.client.max_payload // 2)
    return await _ask(bus, ResyncRequest(open=frozenset(open), position=position, lost=lost), STORE_SECONDS)


async def _ask(bus: Bus, called: ResyncRequest, seconds: float) -> ResyncReply | None:
    try:
        bus.require_connection()
        reply = await bus.client.request(bus.subjects.roll_call, called.model_dump_json().encode(), seconds)
        return ResyncReply.model_validate_json(reply.data)
    except BUS_ERRORS:
        return None
    except ValidationError:
        log.warning("cannot read the reconciler's answer to a roll call; it may be of another release")
        return None


async def answer_resyncs(bus: Bus, look: Callable[[ResyncRequest], list[Incident] | None]) -> None:
    async def answer(message: Msg) -> None:
        try:
            asked = ResyncRequest.model_validate_json(message.data)
        except ValidationError:
            log.warning("cannot read a roll call; it may be of another release")
            return
        if (incidents := look(asked)) is None:
            return
        with suppress(*BUS_ERRORS):
            called = asked.open
            missing = _fitting([each for each in incidents if each.id not in called], bus.client.max_payload // 2)
            gone = called - {each.id for each in incidents}
            await message.respond(ResyncReply(gone=gone, missing=missing).model_dump_json().encode())

    await bus.client.subscribe(bus.subjects.roll_call, cb=answer)


def _fitting(incidents: list[Incident], room: int) -> list[Incident]:
    fitting = []
    for incident in incidents:
        if (size := len(incident.model_dump_json().encode())) <= room:
            fitting.append(incident)
            room -= size
    return fitting
