"""The alerter checks its open incidents against the reconciler's, since NATS may have lost an opening or an end."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from nats.aio.msg import Msg
from pydantic import ValidationError

from rayledger_proto.base import Model
from rayledger_proto.incidents import Incident
from rayledger_runtime.bus.connection import BUS_ERRORS, Bus

ANSWER_SECONDS = 3


class Call(Model):
    open: frozenset[str]


class Answer(Model):
    gone: frozenset[str]
    """Of the ids that were called, those that are not open."""
    missing: list[Incident]
    """Open, but not called. As many as fit."""


async def call(bus: Bus, ids: Iterable[str]) -> Answer | None:
    """None if no reconciler has a complete view."""
    body = Call(open=frozenset(ids)).model_dump_json().encode()
    with suppress(ValidationError, *BUS_ERRORS):
        bus.require_connection()
        return Answer.model_validate_json((await bus.client.request(bus.subjects.roll_call, body, ANSWER_SECONDS)).data)
    return None


async def answer_calls(bus: Bus, look: Callable[[], list[Incident] | None]) -> None:
    async def answer(message: Msg) -> None:
        if (incidents := look()) is None:
            return
        with suppress(ValidationError, *BUS_ERRORS):
            called = Call.model_validate_json(message.data).open
            missing = _fitting([each for each in incidents if each.id not in called], bus.client.max_payload // 2)
            gone = called - {each.id for each in incidents}
            await message.respond(Answer(gone=gone, missing=missing).model_dump_json().encode())

    await bus.client.subscribe(bus.subjects.roll_call, cb=answer)


def _fitting(incidents: list[Incident], room: int) -> list[Incident]:
    for count, incident in enumerate(incidents):
        if (room := room - len(incident.model_dump_json().encode())) < 0:
            return incidents[:count]
    return incidents
