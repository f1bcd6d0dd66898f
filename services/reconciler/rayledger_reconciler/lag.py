"""Notices when rounds come late, so that replay expects no decision in that time."""

from datetime import datetime, timedelta

LATE = timedelta(seconds=2)
WHILE_CROWDED = timedelta(seconds=10)


class Lag:
    def __init__(self) -> None:
        self._since: datetime | None = None

    def due(self, at: datetime) -> None:
        """There has been something to look at since then."""
        self._since = min(at, self._since or at)

    def clear(self) -> None:
        self._since = None

    def looked(self, now: datetime, *, crowded: bool) -> datetime | None:
        """Returns since when the reconciler was behind, if that is worth an event."""
        since = self._since or now
        late = now - since > (WHILE_CROWDED if crowded else LATE)
        # Whoever was left waiting is still due.
        self._since = None if not crowded else now if late else since
        return since if late else None
