"""The query behind `show`: an object as it was at some moment."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from rayledger_proto.base import Position
from rayledger_proto.envelope import Stored
from rayledger_proto.observations import ObjectObserved
from rayledger_query.ledger import EventQuery, RecordedObject
from rayledger_query.lookup import ObjectSelector, find_objects
from rayledger_query.reader import LedgerReader
from rayledger_query.reliability import QueryResult
from rayledger_query.times import Moment, readable


class ObjectVersion(NamedTuple):
    observed: ObjectObserved
    position: Position
    time: datetime


class NoVersion(NamedTuple):
    """Why the ledger has no version of that moment. That is an answer too, and may be doubtful like any other."""

    problem: str
    remedy: str = ""


@dataclass(frozen=True)
class ObjectAt(QueryResult):
    version: ObjectVersion | NoVersion
    same_name: int
    """How many objects have had the name."""


def object_at(reader: LedgerReader, target: ObjectSelector, moment: Moment) -> ObjectAt:
    named, time, whole = find_objects(reader, target), reader.time_of(moment), reader.head().whole_since
    notes = []
    if whole and time < whole:
        notes.append(f"Of the time before {readable(whole)} only incidents' evidence is kept, so it may have changed.")
    version = _version(reader, named, moment, time)
    reliability = reader.reliability([named[-1].namespace], None if moment == reader.present() else time)
    return ObjectAt(version, len(named), reliability=reliability, notes=notes)


def _version(
    reader: LedgerReader, named: list[RecordedObject], moment: Moment, time: datetime
) -> ObjectVersion | NoVersion:
    for each in reversed(named):
        stored = reader.latest(EventQuery.until_moment(moment, uid=each.uid, type=ObjectObserved.event_type))
        if stored is None or not isinstance(observed := stored.event.data, ObjectObserved):
            continue
        # A deletion carries the object's last state, which is shown if its own position is asked for.
        if observed.change == "deleted" and stored.position != moment:
            return _gone(each, moment, f"it was deleted at {readable(stored.event.time)}", stored)
        if each.gone_how == "missing" and each.gone_at and time >= each.gone_at:
            return _gone(each, moment, f"it was found to be gone at {readable(each.gone_at)}", stored)
        return ObjectVersion(observed, stored.position, stored.event.time)
    oldest = named[0]
    if (whole := reader.head().whole_since) and oldest.first_seen <= time < whole:
        return NoVersion(f"no version of {oldest.ref} is kept from that time", f"try --at '{readable(whole)}' or later")
    first_seen = f"it was first seen at {readable(oldest.first_seen)}"
    return NoVersion(f"{oldest.ref} did not exist at {readable(moment)}, or was not recorded yet: {first_seen}")


def _gone(obj: RecordedObject, moment: Moment, how: str, last: Stored) -> NoVersion:
    return NoVersion(
        f"{obj.ref} did not exist at {readable(moment)}: {how}", f"--at {last.position} shows its last version"
    )
