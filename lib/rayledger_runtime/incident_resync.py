"""Lets the alerter and the store compare their open incidents with the reconciler's, since NATS can lose events."""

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
"""Shorter, since a reconciler that starts without state delays its first pass until the store's next request."""


class ResyncRequest(Model):
    open: frozenset[str]
    position: Position | None = None
    """From the store only: the ledger's last position. The reconciler publishes events to make the two agree."""
    lost: list[Incident] = []
    """From the store only: the incidents that the last reply listed as gone, as many as fit in a message."""


class ResyncReply(Model):
    gone: frozenset[str]
    """The ids in the request that are not open."""
    missing: list[Incident]
    """Open incidents that the request did not list, as many as fit in a message."""


async def resync_alerts(bus: Bus, ids: Iterable[str]) -> ResyncReply | None:
    """The alerter's request. Returns None if no reconciler has a complete view."""
    return await _request(bus, ResyncRequest(open=frozenset(ids)), ANSWER_SECONDS)


async def resync_ledger(
    bus: Bus, position: Position, open: Mapping[str, Incident], gone: Iterable[str]
) -> ResyncReply | None:
    """The store's request. Returns None if no reconciler leads, or if the ledger lacks its latest incident event."""
    lost = _fitting([open[id] for id in sorted(gone) if id in open], bus.client.max_payload // 2)
    return await _request(bus, ResyncRequest(open=frozenset(open), position=position, lost=lost), STORE_SECONDS)


async def _request(bus: Bus, request: ResyncRequest, seconds: float) -> ResyncReply | None:
    try:
        bus.require_connection()
        body = request.model_dump_json().encode()
        reply = await bus.client.request(bus.subjects.incident_resync_request, body, seconds)
        return ResyncReply.model_validate_json(reply.data)
    except BUS_ERRORS:
        return None
    except ValidationError:
        log.warning("cannot read the reconciler's reply to an incident resync; it may be of another release")
        return None


async def answer_resyncs(bus: Bus, open_incidents_for: Callable[[ResyncRequest], list[Incident] | None]) -> None:
    async def answer(message: Msg) -> None:
        try:
            request = ResyncRequest.model_validate_json(message.data)
        except ValidationError:
            log.warning("cannot read an incident resync request; it may be of another release")
            return
        if (incidents := open_incidents_for(request)) is None:
            return
        with suppress(*BUS_ERRORS):
            missing = _fitting([each for each in incidents if each.id not in request.open], bus.client.max_payload // 2)
            gone = request.open - {each.id for each in incidents}
            await message.respond(ResyncReply(gone=gone, missing=missing).model_dump_json().encode())

    await bus.client.subscribe(bus.subjects.incident_resync_request, cb=answer)


def _fitting(incidents: list[Incident], max_bytes: int) -> list[Incident]:
    fitting = []
    for incident in incidents:
        if (size := len(incident.model_dump_json().encode())) <= max_bytes:
            fitting.append(incident)
            max_bytes -= size
    return fitting
