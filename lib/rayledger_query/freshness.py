"""What a ledger's head says of how far its answers can be trusted. The commands and the page both go by it."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from rayledger_core.state.coverage import Blindness
from rayledger_proto.envelope import Stored
from rayledger_proto.gaps import Gap
from rayledger_proto.observations import SnapshotBegan, SnapshotEnded
from rayledger_query.ledger import Head, RecordedObject

FRESH = timedelta(seconds=25)
UNNAMED = "not recorded"
_PARTS = {
    "RayService": ("RayCluster", "Pod", "Service", "EndpointSlice"),
    "RayJob": ("RayCluster", "Pod"),
    "RayCluster": ("Pod",),
}
"""The other kinds that an object's state is worked out from."""
_TOPMOST = ("RayService", "RayJob")


class Coverage(NamedTuple):
    """The marks of a snapshot, which say what was watched."""

    began: SnapshotBegan | None = None
    ended: SnapshotEnded | None = None

    @classmethod
    def of(cls, began: Stored | None, ended: Stored | None) -> "Coverage":
        first, last = (each and each.event.data for each in (began, ended))
        return cls(
            first if isinstance(first, SnapshotBegan) else None, last if isinstance(last, SnapshotEnded) else None
        )

    @property
    def lost(self) -> dict[str, str]:
        """The namespaces that should be watched and cannot be, each with the reason."""
        return self.ended.lost_namespaces if self.ended else {}


@dataclass(frozen=True)
class Freshness:
    present: datetime
    """The time that the ledger speaks for."""
    ended: bool
    """Whether that is the end of a record, rather than the clock's time."""
    silence: Blindness | None
    """Set if the last proof of sight is too old."""

    @property
    def gap(self) -> Gap | None:
        """The silence, as the gap that nobody could record."""
        if (silence := self.silence) is None or silence.since is None or silence.stopped:
            return None
        return Gap(id="silence", cause="downtime", message=silence.reason, since=silence.since)


def sight_of(head: Head, now: datetime, *, live: bool) -> Freshness:
    """`live` says that a running store answered. Its clock then counts, so that the reader's may be wrong."""
    if head.export:
        end = min(head.export.made_at, head.export.scope.until or head.export.made_at)
        stale = head.seen_at is not None and end - head.seen_at > FRESH
        reason = "no heartbeat had reached the ledger between then and the export"
        return Freshness(end, True, Blindness(head.seen_at, None, reason) if stale else None)
    now = head.now or now
    last = max(filter(None, (head.seen_at, head.time)), default=now)
    if head.seen_at and now - head.seen_at <= FRESH:
        return Freshness(max(now, last), False, None)
    if live:
        silent = "the watcher or the reconciler sends no heartbeat, or the store is behind"
        reason = "the store has lost NATS" if head.lag is None else silent
        return Freshness(max(now, last), False, Blindness(head.seen_at or head.time, None, reason))
    reason = "this file has no later sign that rayledger could see, so the answer is as of then"
    return Freshness(last, True, Blindness(head.seen_at or head.time, None, reason, stopped=True))


def cluster_name(head: Head) -> str:
    return str(head.cluster or "") or UNNAMED


def limits(head: Head) -> list[str]:
    """What is kept from this reader."""
    found = []
    if head.namespaces is not None:
        found.append(f"{head.user} may read only these namespaces: {', '.join(head.namespaces)}.")
    if head.kinds is not None:
        kinds = ", ".join(sorted(head.kinds)) or "none"
        found.append(f"{head.user} may read only these kinds, and only their incidents: {kinds}.")
    return found


def obscured(head: Head, coverage: Coverage, top: RecordedObject) -> str:
    """Why the state of this object, the topmost of its family that the reader can see, cannot be told."""
    (began, ended), home = coverage, top.namespace
    if began and began.namespaces and home not in ("", *began.namespaces):
        return f"rayledger does not watch the namespace {home} any more."
    if ended and ended.hides(top.kind, home):
        unseen = ended.unseen_in.get("", {}) | ended.unseen_in.get(home, {})
        return f"rayledger cannot watch it: {ended.lost_namespaces.get(home) or unseen[top.kind]}"
    if hidden := [kind for kind in _PARTS.get(top.kind, ()) if not head.may_read(kind, home)]:
        return f"You may not list {hidden[0].lower()}s in {home}, so its state is hidden."
    if top.parent_uid and top.kind not in _TOPMOST and not all(head.may_read(kind, home) for kind in _PARTS):
        return "You may not read the object that it belongs to, so its state is hidden."
    return ""
