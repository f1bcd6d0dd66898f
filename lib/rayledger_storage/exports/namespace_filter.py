"""Leaves other namespaces out of an export, in such a way that what remains can still be replayed."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from rayledger_core.state.objects import read
from rayledger_proto.base import Json, Payload, Position
from rayledger_proto.decisions import Checkpoint
from rayledger_proto.envelope import Stored, Unreadable
from rayledger_proto.incidents import IncidentChanged
from rayledger_proto.observations import ObjectObserved, SnapshotBegan, SnapshotEnded
from rayledger_query.ledger import RawEvent
from rayledger_query.omissions import Omitted, placeholder


def merge_placeholders(records: Iterable[RawEvent]) -> Iterator[RawEvent]:
    """Makes one row of each run of placeholders, which arrive one for each position."""
    last: RawEvent | None = None
    count = 0
    for record in records:
        if last and not (record.omits and record.position == (last.position.stream, last.position.sequence + 1)):
            yield _as_placeholder(last, count)
            last, count = None, 0
        if record.omits:
            last, count = record, count + 1
        else:
            yield record
    if last:
        yield _as_placeholder(last, count)


def _as_placeholder(record: RawEvent, count: int) -> RawEvent:
    return replace(record, raw=placeholder(count, record.time).encode(), readable=True)


class NamespaceFilter:
    """Keeps the namespaces' events, and those about what all namespaces share: nodes, CRDs and KubeRay's pod."""

    def __init__(self, namespaces: Collection[str]) -> None:
        self._namespaces = tuple(sorted(namespaces))
        self._shared: set[str] = set()
        self._dropped: set[str] = set()
        self._unlisted: Counter[str] = Counter()
        self._placeholder = b""

    def narrow(self, record: RawEvent) -> RawEvent:
        """The event itself, a copy without other namespaces' parts, or a placeholder."""
        stored = record.decode()
        data = stored.event.data
        if not self._belongs(stored):
            self._record_dropped(data)
            self._placeholder = self._placeholder or placeholder(1, record.time).encode()
            return replace(record, raw=self._placeholder)
        if (narrowed := self._narrowed(data)) is data:
            return record
        return replace(record, raw=stored.event.model_copy(update={"data": narrowed}).encode())

    def _belongs(self, stored: Stored) -> bool:
        data = stored.event.data
        if (about := data.about) is None:
            return not isinstance(data, Unreadable | Omitted)
        if (about.name if about.kind == "Namespace" else about.namespace) in self._namespaces:
            return True
        if isinstance(data, IncidentChanged) and data.incident.shared:
            return True
        if about.kind != "Namespace" and (not about.namespace or _is_operator(data, stored.position)):
            self._shared.add(about.uid)
        return about.uid in self._shared or (about.kind == "Event" and data.parent_uid in self._shared)

    def _record_dropped(self, data: Payload) -> None:
        if isinstance(data, ObjectObserved):
            self._dropped.add(data.ref.uid)
            self._unlisted[data.ref.kind] += data.change == "listed"

    def _narrowed(self, data: Payload) -> Payload:
        match data:
            case SnapshotBegan():
                self._unlisted.clear()
                watched = [each for each in self._namespaces if each in (data.namespaces or self._namespaces)]
                return data.model_copy(update={"namespaces": tuple(watched) or self._namespaces})
            case SnapshotEnded():
                counts = {kind: count - self._unlisted[kind] for kind, count in data.counts.items()}
                ours = ("", *self._namespaces)
                unseen_in = {name: kinds for name, kinds in data.unseen_in.items() if name in ours}
                lost = {name: reason for name, reason in data.lost_namespaces.items() if name in ours}
                return data.model_copy(update={"counts": counts, "unseen_in": unseen_in, "lost_namespaces": lost})
            case Checkpoint():
                return data.model_copy(update={"entries": dict(self._checkpoint_entries(data.entries))})
        return data

    def _checkpoint_entries(self, entries: dict[str, Json]) -> Iterator[tuple[str, Json]]:
        """A checkpoint's entries name their objects in the key, or else in a list of UIDs."""
        for key, entry in entries.items():
            if "uids" in entry:
                if uids := [uid for uid in entry["uids"] if uid not in self._dropped]:
                    yield key, entry | {"uids": uids}
            elif entry.get("shared") or self._dropped.isdisjoint(re.split(r"[^\w-]", key)):
                yield key, entry


def _is_operator(data: Payload, position: Position) -> bool:
    if not (isinstance(data, ObjectObserved) and data.ref.kind == "Pod"):
        return False
    try:
        return read(data, position).is_operator
    except (AttributeError, KeyError, TypeError):
        return False
