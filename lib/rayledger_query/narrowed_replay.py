"""Replay of an export that holds only some namespaces."""

from collections.abc import Iterable
from datetime import datetime

from rayledger_core.engine.engine import Output
from rayledger_core.engine.replay import Replayer
from rayledger_proto.incidents import Incident, IncidentChanged


class NarrowedReplayer(Replayer):
    """Compares every decision, but no incident change while a shared incident is open.

    Finding a shared cause takes all namespaces, and its incident replaces those of the objects that it affects.
    """

    def __init__(
        self, only: set[str] | None, since: datetime | None, until: datetime | None, recorded: Iterable[Incident]
    ) -> None:
        super().__init__(only, since, until)
        self._shared = [incident for incident in recorded if incident.shared]
        self._shared_today = False

    def _run_pass(self, now: datetime, capacity: int | None = None) -> dict[str, Output]:
        today = super()._run_pass(now, capacity)
        self._shared_today = any(isinstance(each, IncidentChanged) and each.incident.shared for each in today.values())
        return today

    def _is_compared(self, output: Output) -> bool:
        uncertain = isinstance(output, IncidentChanged) and self._during_shared_incident(output)
        return super()._is_compared(output) and not uncertain

    def _during_shared_incident(self, changed: IncidentChanged) -> bool:
        now = changed.basis.now
        lasting = ((each.since or each.opened_at) <= now <= (each.resolved_at or now) for each in self._shared)
        return changed.incident.shared or self._shared_today or any(lasting)
