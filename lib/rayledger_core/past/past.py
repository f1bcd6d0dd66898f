"""The memory itself. `folding` says how events change it."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Literal, Self

from pydantic import ValidationError

from rayledger_core.past.records import Ending, History
from rayledger_proto.base import Json
from rayledger_proto.envelope import Stored
from rayledger_proto.incidents import Incident

if TYPE_CHECKING:
    from rayledger_core.view import Seen, View

OPERATOR = "operator"
"""The key of the operator's history, which outlasts its pods."""
SHARED = ""
"""Where incidents are filed whose cause lies outside any one Ray object."""

Flag = Literal["operator", "unattended", "conditionless", "unreachable"]


class Past:
    def __init__(self) -> None:
        self.histories: dict[str, History] = {}
        """By UID."""
        self.incidents: dict[str, dict[str, Incident]] = {}
        """Those that are open, by their owner's UID or SHARED, and then by key."""
        self.heights: dict[str, Incident] = {}
        """By key, each open shared incident as it was at its worst, since they shrink as objects recover."""
        self.endings: dict[str, Ending] = {}
        self.flags: dict[str, set[str]] = {}
        """UIDs, so that rules about the whole installation need not search it."""
        self.nodes: dict[str, set[str]] = {}
        """By name, the nodes that failed under Ray pods, each with those pods' clusters."""

    def of(self, uid: str) -> History:
        return self.histories.get(uid) or History()

    def flagged(self, flag: Flag) -> list[str]:
        return sorted(self.flags.get(flag, ()))

    def fold(self, view: View, stored: Stored) -> None:
        """The view has not applied the event yet."""
        from rayledger_core.past import folding  # It needs the view, which imports this module.

        # An object of a shape that nobody foresaw costs a detail of its own history, and never the stream.
        with suppress(Exception):
            folding.fold(self, view, stored)

    def observed(self, view: View, obj: Seen, change: str, stored: Stored) -> None:
        """As `fold`, for an observation that the view has read."""
        from rayledger_core.past import folding

        with suppress(Exception):
            folding.observed(self, view, obj, change, stored)

    def vanished(self, view: View, obj: Seen, stored: Stored) -> None:
        """The object was missing from a snapshot."""
        from rayledger_core.past import folding

        with suppress(Exception):
            folding.gone(self, view, obj, stored)

    def save(self) -> dict[str, Json]:
        histories = {uid: each.model_dump(mode="json", exclude_defaults=True) for uid, each in self.histories.items()}
        incidents = (incident for filed in self.incidents.values() for incident in filed.values())
        entries = {
            **{f"history/{uid}": history for uid, history in histories.items() if history},
            **{f"incident/{each.key}": each.model_dump(mode="json", exclude_defaults=True) for each in incidents},
            **{
                f"height/{key}": each.model_dump(mode="json", exclude_defaults=True)
                for key, each in self.heights.items()
            },
            **{f"ending/{key}": ending.model_dump(mode="json") for key, ending in self.endings.items()},
            **{f"flag/{flag}": {"uids": sorted(uids)} for flag, uids in self.flags.items() if uids},
            **{f"node/{name}": {"uids": sorted(uids)} for name, uids in self.nodes.items() if uids},
        }
        return dict(sorted(entries.items()))

    @classmethod
    def restore(cls, entries: dict[str, Json]) -> Self:
        past = cls()
        for name, entry in entries.items():
            # Another release may have written it.
            with suppress(ValidationError, KeyError):
                past._restore(*name.split("/", 1), entry=entry)
        return past

    def file(self, incident: Incident) -> None:
        shelf = SHARED if incident.shared else incident.owner.uid
        filed = self.incidents.setdefault(shelf, {})
        filed[incident.key] = incident
        if incident.state == "resolved":
            del filed[incident.key]
        if not filed:
            del self.incidents[shelf]

    def _restore(self, section: str, key: str = "", *, entry: Json) -> None:
        match section:
            case "history":
                self.histories[key] = History.model_validate(entry)
            case "incident":
                self.file(Incident.model_validate(entry))
            case "height":
                self.heights[key] = Incident.model_validate(entry)
            case "ending":
                self.endings[key] = Ending.model_validate(entry)
            case "flag":
                self.flags[key] = set(entry["uids"])
            case "node":
                self.nodes[key] = set(entry["uids"])
