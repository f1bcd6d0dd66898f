"""The memory itself. `folding` says how events change it."""

from __future__ import annotations

from traceback import walk_tb
from typing import TYPE_CHECKING, Literal, Self

from rayledger_core.state.history.records import FAILURES_LAST, History, ProjectionError, RecentlyResolved, Uids
from rayledger_core.state.restoring import M, lenient
from rayledger_proto.base import Json
from rayledger_proto.envelope import Stored
from rayledger_proto.incidents import Incident

if TYPE_CHECKING:
    from rayledger_core.state import KubeObject, View

OPERATOR = "operator"
"""The key of the operator's history, which outlasts its pods."""
SHARED = ""
"""Where incidents are filed whose cause lies outside any one Ray object."""
SECTIONS = ("history", "incident", "height", "ending", "failure", "flag", "node")
CONCERNS_KEPT = 200

Flag = Literal["operator", "unattended", "conditionless", "unreachable"]


class HistoryProjection:
    def __init__(self) -> None:
        self.histories: dict[str, History] = {}
        """By UID."""
        self.incidents: dict[str, dict[str, Incident]] = {}
        """Those that are open, by their owner's UID or SHARED, and then by key."""
        self.peaks: dict[str, Incident] = {}
        """By key, each open shared incident as it was at its worst, since they shrink as objects recover."""
        self.recently_resolved: dict[str, RecentlyResolved] = {}
        self.flags: dict[str, set[str]] = {}
        """UIDs, so that rules about the whole installation need not search it."""
        self.nodes: dict[str, set[str]] = {}
        """By name, the nodes that failed under Ray pods, each with those pods' clusters."""
        self.failures: dict[str, ProjectionError] = {}
        """By the exception's type and place."""
        self.dropped: list[str] = []
        """What the checkpoint that this was restored from held in a shape that this release cannot read."""

    def of(self, uid: str) -> History:
        return self.histories.get(uid) or History()

    def flagged(self, flag: Flag) -> list[str]:
        return sorted(self.flags.get(flag, ()))

    def fold(self, view: View, stored: Stored) -> None:
        """The view has not applied the event yet."""
        from rayledger_core.state.history import apply  # It needs the view, which imports this module.

        try:
            apply.fold(self, view, stored)
        except Exception as error:
            data = stored.event.data
            self._failed(error, stored, data.about.uid if data.about else "", data.parent_uid)

    def observed(self, view: View, obj: KubeObject, change: str, stored: Stored) -> None:
        """As `fold`, for an observation that the view has read."""
        from rayledger_core.state.history import apply

        try:
            apply.observed(self, view, obj, change, stored)
        except Exception as error:
            self._failed(error, stored, obj.uid, obj.owner_uid)

    def vanished(self, view: View, obj: KubeObject, stored: Stored) -> None:
        """The object was missing from a snapshot."""
        from rayledger_core.state.history import apply

        try:
            apply.gone(self, view, obj, stored)
        except Exception as error:
            self._failed(error, stored, obj.owner_uid)

    def save(self) -> dict[str, Json]:
        histories = {
            uid: each.model_dump(mode="json", exclude_defaults=True, by_alias=True)
            for uid, each in self.histories.items()
        }
        incidents = (incident for filed in self.incidents.values() for incident in filed.values())
        entries = {
            **{f"history/{uid}": history for uid, history in histories.items() if history},
            **{f"incident/{each.key}": each.model_dump(mode="json", exclude_defaults=True) for each in incidents},
            **{
                f"height/{key}": each.model_dump(mode="json", exclude_defaults=True) for key, each in self.peaks.items()
            },
            **{f"ending/{key}": ending.model_dump(mode="json") for key, ending in self.recently_resolved.items()},
            **{f"failure/{key}": failure.model_dump(mode="json") for key, failure in self.failures.items()},
            **{f"flag/{flag}": {"uids": sorted(uids)} for flag, uids in self.flags.items() if uids},
            **{f"node/{name}": {"uids": sorted(uids)} for name, uids in self.nodes.items() if uids},
        }
        return dict(sorted(entries.items()))

    @classmethod
    def restore(cls, entries: dict[str, Json]) -> Self:
        past = cls()
        for name, entry in entries.items():
            past._restore(name, entry)
        return past

    def file(self, incident: Incident) -> None:
        shelf = SHARED if incident.shared else incident.owner.uid
        filed = self.incidents.setdefault(shelf, {})
        filed[incident.key] = incident
        if incident.state == "resolved":
            del filed[incident.key]
        if not filed:
            del self.incidents[shelf]

    def _restore(self, name: str, entry: Json) -> None:
        section, _, key = name.partition("/")

        def read(model: type[M]) -> M | None:
            return lenient(model, entry, f"past/{name}", self.dropped)

        if section == "history" and (history := read(History)):
            self.histories[key] = history
        elif section == "incident" and (incident := read(Incident)):
            self.file(incident)
        elif section == "height" and (height := read(Incident)):
            self.peaks[key] = height
        elif section == "ending" and (ending := read(RecentlyResolved)):
            self.recently_resolved[key] = ending
        elif section == "failure" and (failure := read(ProjectionError)):
            self.failures[key] = failure
        elif section in ("flag", "node") and (members := read(Uids)):
            (self.flags if section == "flag" else self.nodes)[key] = set(members.uids)
        elif section not in SECTIONS:
            self.dropped.append(f"past/{name}")

    def _failed(self, error: Exception, stored: Stored, *uids: str) -> None:
        """An object of a shape that nobody foresaw costs a detail of its own history, and never the stream."""
        frames = (frame for frame, _ in walk_tb(error.__traceback__))
        own = [frame for frame in frames if frame.f_globals["__name__"].startswith("rayledger")][-1]
        place, at = f"{own.f_globals['__name__']}.{own.f_code.co_qualname}", stored.event.time
        first = self.failures.get(key := f"{type(error).__name__}/{place}")
        if first is None or at - first.last > FAILURES_LAST:
            first = ProjectionError(at=at, position=stored.position, error=type(error).__name__, place=place, last=at)
        concerns = tuple(dict.fromkeys((*first.concerns, *filter(None, uids))))[:CONCERNS_KEPT]
        self.failures[key] = first.model_copy(update={"last": at, "concerns": concerns})
