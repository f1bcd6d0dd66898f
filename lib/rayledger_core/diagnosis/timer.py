"""The clock of the rules. They cannot read the time, only ask whether a delay has passed."""

from datetime import datetime, timedelta


class Timer:
    """Remembers the earliest delay that has not passed, so that the rule is evaluated again when it does."""

    def __init__(self, now: datetime, *, one_shot: bool = False) -> None:
        self._now = now
        self.one_shot = one_shot
        """Whether this is a single evaluation, with no history before it and no evaluation after it."""
        self.wake_at: datetime | None = None

    def passed(self, since: datetime, seconds: float) -> bool:
        due = since + timedelta(seconds=seconds)
        if self._now < due:
            self.wake_at = min(due, self.wake_at or due)
        return self._now >= due

    def observed_for(self, since: datetime, seconds: float) -> bool:
        """Like `passed`, for a state that is dated by when it was first observed. A one-shot evaluation cannot wait."""
        return self.one_shot or self.passed(since, seconds)

    def look_again_in(self, seconds: float) -> None:
        """For a rule that waits on something which marks no object as dirty."""
        self.passed(self._now, seconds)
