"""The dry run: the live folding, on history's clock, with receivers that take everything at once."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from rayledger_alerter.config import Config
from rayledger_alerter.folding import Folder
from rayledger_alerter.records import RANK, Message
from rayledger_proto.envelope import Stored
from rayledger_proto.incidents import IncidentChanged


class Sent(NamedTuple):
    receiver: str
    message: Message
    pages: bool
    """Whether it begins an alert or raises its severity."""


def rehearse(events: Iterable[Stored], config: Config, until: datetime) -> Iterator[Sent]:
    folder = Folder(config)
    latest: datetime | None = None
    for stored in events:
        if not isinstance(data := stored.event.data, IncidentChanged):
            continue
        # A round's events reach the live alerter together, so nothing is decided between them.
        time = max(data.basis.now, latest or data.basis.now)
        if latest and time > latest:
            yield from _run(folder, latest, time)
        folder.take(data.incident, stored.position, time)
        latest = time
    if latest:
        yield from _run(folder, latest, until)


def _run(folder: Folder, start: datetime, end: datetime) -> Iterator[Sent]:
    time: datetime | None = start
    while time and (time == start or time < end):
        folder.advance(time)
        for thread in list(folder.threads.values()):
            while thread.outbox:
                before, message = thread.shown, folder.done(thread)
                thread.shown = None if message.change == "resolved" else message.alert
                pages = before is None or RANK[message.alert.severity] > RANK[before.severity]
                yield Sent(thread.receiver, message, pages and message.change != "resolved")
        time = folder.wake_at
