"""Notices when reconcile passes run late, so that replay expects no decision in that time."""

from datetime import datetime, timedelta

LATE = timedelta(seconds=2)
LATE_WHILE_CROWDED = timedelta(seconds=10)


class LagTracker:
    def __init__(self) -> None:
        self._since: datetime | None = None

    def due(self, at: datetime) -> None:
        """Notes that there has been work to do since that time."""
        self._since = min(at, self._since or at)

    def forget_since(self, time: datetime) -> None:
        """Forgets the work that came due from that time on."""
        if self._since and self._since >= time:
            self._since = None

    def pass_ran(self, now: datetime, *, crowded: bool) -> datetime | None:
        """Returns when the reconciler fell behind, if it was late enough to publish a `Lagged` event."""
        since = self._since or now
        late = now - since > (LATE_WHILE_CROWDED if crowded else LATE)
        # Owners that were left waiting for capacity are still due.
        self._since = None if not crowded else now if late else since
        return since if late else None
