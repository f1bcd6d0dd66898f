"""Limits how fast a mistake can delete things."""

import time
from collections import deque

WINDOW_SECONDS = 60


class DeleteRateLimiter:
    def __init__(self, per_minute: int) -> None:
        self.per_minute = per_minute
        self._times: deque[float] = deque()

    def try_acquire(self) -> bool:
        """Counts one delete. Returns False, and counts nothing, if the limit is reached."""
        if not self.per_minute:
            return True
        while self._times and self._times[0] < time.monotonic() - WINDOW_SECONDS:
            self._times.popleft()
        if len(self._times) >= self.per_minute:
            return False
        self._times.append(time.monotonic())
        return True
