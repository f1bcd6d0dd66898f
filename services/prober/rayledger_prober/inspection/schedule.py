"""When to inspect one cluster: at once for a new symptom, and ever more rarely while it lasts."""

import math

from rayledger_prober.inspection.symptoms import Symptom

SHORTEST_PAUSE = 3.0
FIRST_REPEAT = 8.0
LONGEST_PAUSE = 300.0
BURST = 10
SUSTAINED_PAUSE = 30.0
"""After a burst, a cluster is inspected no more often than this, whatever happens in it."""


class Schedule:
    """Times are seconds on a monotonic clock."""

    def __init__(self) -> None:
        self.symptoms: set[Symptom] = set()
        self.changed: set[Symptom] = set()
        """Those that came, went or happened since the last inspection."""
        self._changed_at = self._ended_at = self._paid_until = -math.inf
        self._took = 0.0

    def observe(self, symptoms: set[Symptom], now: float) -> None:
        self.add(symptoms ^ self.symptoms, now)
        self.symptoms = symptoms

    def add(self, happened: set[Symptom], now: float) -> None:
        if happened:
            self.changed |= happened
            self._changed_at = now

    def due_at(self) -> float:
        """A head that answers slowly gets more rest."""
        if self.changed:
            pause = max(SHORTEST_PAUSE, self._took)
        elif self.symptoms:
            pause = max(min((self._ended_at - self._changed_at) / 2, LONGEST_PAUSE), FIRST_REPEAT, 5 * self._took)
        else:
            return math.inf
        # Repeats leave half of the burst for whatever is new.
        allowance = (BURST if self.changed else BURST / 2) - 1
        return max(self._ended_at + pause, self._paid_until - allowance * SUSTAINED_PAUSE)

    def has_allowance(self, now: float) -> bool:
        return self._paid_until - now <= (BURST - 1) * SUSTAINED_PAUSE

    def begin(self, now: float) -> set[Symptom]:
        """Returns `changed`, and clears it."""
        self._paid_until = max(self._paid_until, now) + SUSTAINED_PAUSE
        changed, self.changed = self.changed, set()
        return changed

    def end(self, began: float, now: float) -> None:
        self._ended_at, self._took = now, now - began
