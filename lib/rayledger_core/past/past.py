from __future__ import annotations

from typing import TYPE_CHECKING, Self

from rayledger_proto.base import Json
from rayledger_proto.envelope import Stored
from rayledger_proto.incidents import Incident, IncidentChanged

if TYPE_CHECKING:
    from rayledger_core.view import Seen, View


class Past:
    def __init__(self) -> None:
        self.open: dict[str, Incident] = {}

    def fold(self, view: View, stored: Stored) -> None:
        if isinstance(data := stored.event.data, IncidentChanged):
            self.open.pop(data.incident.key, None)
            if data.change != "resolved":
                self.open[data.incident.key] = data.incident

    def vanished(self, view: View, obj: Seen, stored: Stored) -> None:
        """The object was missing from a snapshot."""

    def save(self) -> dict[str, Json]:
        return {key: incident.model_dump(mode="json") for key, incident in self.open.items()}

    @classmethod
    def restore(cls, entries: dict[str, Json]) -> Self:
        past = cls()
        past.open = {key: Incident(**entry) for key, entry in entries.items()}
        return past
