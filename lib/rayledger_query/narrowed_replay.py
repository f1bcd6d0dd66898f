"""Replay of an export that holds only some namespaces."""

from collections.abc import Iterable
from datetime import datetime

from rayledger_core.engine.engine import Output
from rayledger_core.engine.replay import Replayer
from rayledger_proto.incidents import Incident, IncidentChanged


class NarrowedReplayer(Replayer):
    """Compares every decision, but no incident while a cause that namespaces share is in play.

    Such a cause is found by looking at all of them, and it takes the place of each object's own incident.
    """

    def __init__(
        self, only: set[str] | None, since: datetime | None, until: datetime | None, recorded: Iterable[Incident]
    ) -> None:
        super().__init__(only, since, until)
        self._shared = [incident for incident in recorded if incident.shared]
        self._shared_today = False

    def _look(self, now: datetime, room: int | None = None) -> dict[str, Output]:
        today = super()._look(now, room)
        changes = [each for each in today.values() if isinstance(each, IncidentChanged)]
        self._shared_today = any(each.incident.shared for each in changes)
        return today

    def _is_compared(self, verdict: Output) -> bool:
        return super()._is_compared(verdict) and not (isinstance(verdict, IncidentChanged) and self._in_play(verdict))

    def _in_play(self, changed: IncidentChanged) -> bool:
        now = changed.basis.now
        lasting = ((each.since or each.opened_at) <= now <= (each.resolved_at or now) for each in self._shared)
        return changed.incident.shared or self._shared_today or any(lasting)
