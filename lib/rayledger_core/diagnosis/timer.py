"""The only way that rules see the time, so that none can forget to ask for a second look."""

from datetime import datetime, timedelta


class Timer:
    def __init__(self, now: datetime, *, glance: bool = False) -> None:
        self._now = now
        self.glance = glance
        """Whether this is a single look, with no history before it and none to come."""
        self.wake_at: datetime | None = None

    def passed(self, since: datetime, seconds: float) -> bool:
        due = since + timedelta(seconds=seconds)
        if self._now < due:
            self.wake_at = min(due, self.wake_at or due)
        return self._now >= due

    def watched(self, since: datetime, seconds: float) -> bool:
        """For a state that is dated by when we first saw it. A single look cannot wait for it to pass."""
        return self.glance or self.passed(since, seconds)
