"""Every owner's history, the open incidents, and how both are saved. `object_changes` and `evidence` fill it in."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from traceback import walk_tb
from typing import Literal, Self

from rayledger_core.state.history.records import ERRORS_KEPT_FOR, History, ProjectionError, RecentlyResolved, Uids
from rayledger_core.state.restoring import M, dump, lenient
from rayledger_proto.base import Json
from rayledger_proto.envelope import Stored
from rayledger_proto.incidents import Incident

OPERATOR = "operator"
"""The key of the operator's history, which outlasts its pods."""
SHARED = ""
"""The key of the incidents whose cause lies outside any one Ray object."""
RESOLVED_KEPT_FOR = timedelta(hours=1)
CONCERNS_KEPT = 200
_SECTIONS = ("history", "incident", "height", "ending", "failure", "flag", "node")

Flag = Literal["operator", "unattended", "conditionless", "unreachable"]
"""Part of KubeRay's operator; has no status; has a status without conditions; has a head that does not answer."""


class HistoryProjection:
    def __init__(self) -> None:
        self.histories: dict[str, History] = {}
        """By UID, or OPERATOR."""
        self.incidents: dict[str, dict[str, Incident]] = {}
        """Those that are open, by their owner's UID or SHARED, and then by key."""
        self.peaks: dict[str, Incident] = {}
        """By key, each open shared incident as it was at its worst, since they shrink as objects recover."""
        self.recently_resolved: dict[str, RecentlyResolved] = {}
        self.flags: dict[str, set[str]] = {}
        """The UIDs that have each flag, so that rules about the whole installation need not search it."""
        self.nodes: dict[str, set[str]] = {}
        """By name, the nodes that failed under Ray pods, each with the UIDs of those pods' clusters."""
        self.failures: dict[str, ProjectionError] = {}
        """By the exception's type and place."""
        self.dropped: list[str] = []
        """The parts of the restored checkpoint that had a shape which this release cannot read."""

    def of(self, uid: str) -> History:
        return self.histories.get(uid) or History()

    def for_update(self, uid: str) -> History:
        if uid not in self.histories:
            self.histories[uid] = History()
        return self.histories[uid]

    def flagged(self, flag: Flag) -> list[str]:
        return sorted(self.flags.get(flag, ()))

    def set_flag(self, flag: Flag, uid: str, raised: bool) -> None:
        if raised:
            self.flags.setdefault(flag, set()).add(uid)
        else:
            self.flags.get(flag, set()).discard(uid)

    def record_failed_node(self, node: str, cluster_uid: str) -> None:
        if cluster_uid != OPERATOR:
            self.nodes.setdefault(node, set()).add(cluster_uid)

    def record_incident(self, incident: Incident, now: datetime) -> None:
        known = self.incidents.get(_scope(incident), {}).get(incident.key)
        # The end of an earlier one that the view had lost.
        if known and known.id != incident.id and incident.state == "resolved":
            return
        self._put(incident)
        self.recently_resolved.pop(incident.key, None)
        peak = self.peaks.pop(incident.key, incident)
        if incident.shared and incident.state == "open":
            self.peaks[incident.key] = max(incident, peak, key=_extent)
        if incident.ending == "recovered" and (at := incident.resolved_at):
            kept = {key: each for key, each in self.recently_resolved.items() if now - each.at < RESOLVED_KEPT_FOR}
            resolved = RecentlyResolved(key=incident.key, episode=incident.episode, repeats=incident.repeats, at=at)
            self.recently_resolved = kept | {incident.key: resolved}

    def _put(self, incident: Incident) -> None:
        open_now = self.incidents.setdefault(_scope(incident), {})
        open_now[incident.key] = incident
        if incident.state == "resolved":
            del open_now[incident.key]
        if not open_now:
            del self.incidents[_scope(incident)]

    @contextmanager
    def recording_errors(self, stored: Stored, *uids: str) -> Iterator[None]:
        """An object of a shape that nobody foresaw costs a detail of its own history, and never stops the stream."""
        try:
            yield
        except Exception as error:
            frames = (frame for frame, _ in walk_tb(error.__traceback__))
            own = [frame for frame in frames if frame.f_globals["__name__"].startswith("rayledger")][-1]
            place, at = f"{own.f_globals['__name__']}.{own.f_code.co_qualname}", stored.event.time
            name = type(error).__name__
            first = self.failures.get(key := f"{name}/{place}")
            if first is None or at - first.last > ERRORS_KEPT_FOR:
                first = ProjectionError(at=at, position=stored.position, error=name, place=place, last=at)
            concerns = tuple(dict.fromkeys((*first.concerns, *filter(None, uids))))[:CONCERNS_KEPT]
            self.failures[key] = first.model_copy(update={"last": at, "concerns": concerns})

    def save(self) -> dict[str, Json]:
        """The keys are a stored format."""
        incidents = (incident for by_key in self.incidents.values() for incident in by_key.values())
        entries = {
            **{f"history/{uid}": saved for uid, each in self.histories.items() if (saved := dump(each))},
            **{f"incident/{each.key}": dump(each) for each in incidents},
            **{f"height/{key}": dump(each) for key, each in self.peaks.items()},
            **{f"ending/{key}": each.model_dump(mode="json") for key, each in self.recently_resolved.items()},
            **{f"failure/{key}": each.model_dump(mode="json") for key, each in self.failures.items()},
            **{f"flag/{flag}": {"uids": sorted(uids)} for flag, uids in self.flags.items() if uids},
            **{f"node/{name}": {"uids": sorted(uids)} for name, uids in self.nodes.items() if uids},
        }
        return dict(sorted(entries.items()))

    @classmethod
    def restore(cls, entries: dict[str, Json]) -> Self:
        projection = cls()
        for name, entry in entries.items():
            projection._restore(name, entry)
        return projection

    def _restore(self, name: str, entry: Json) -> None:
        section, _, key = name.partition("/")

        def read(model: type[M]) -> M | None:
            return lenient(model, entry, f"past/{name}", self.dropped)

        if section == "history" and (history := read(History)):
            self.histories[key] = history
        elif section == "incident" and (incident := read(Incident)):
            self._put(incident)
        elif section == "height" and (peak := read(Incident)):
            self.peaks[key] = peak
        elif section == "ending" and (resolved := read(RecentlyResolved)):
            self.recently_resolved[key] = resolved
        elif section == "failure" and (failure := read(ProjectionError)):
            self.failures[key] = failure
        elif section in ("flag", "node") and (members := read(Uids)):
            (self.flags if section == "flag" else self.nodes)[key] = set(members.uids)
        elif section not in _SECTIONS:
            self.dropped.append(f"past/{name}")


def _scope(incident: Incident) -> str:
    return SHARED if incident.shared else incident.owner.uid


def _extent(incident: Incident) -> tuple[bool, bool, int, int]:
    claims = len(incident.cause) + len(incident.effects)
    return incident.severity == "critical", bool(incident.stuck), len(incident.affected), claims
