"""Tracks the proof of each watch: the time up to which it is known to have delivered every change."""

import time
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import NamedTuple, Self

from rayledger_runtime.clock import now
from rayledger_watcher.watch_specs import WatchSpec

BLIND_AFTER = 22
"""Seconds without proof, after which a gap opens. A watch gives one every ten, so a slow API server has time."""
OVERDUE_AFTER = 18
"""Seconds without proof, after which a change that does arrive may have been held up on its way."""
STALLED_AFTER = 7
"""Seconds for which the process did not run, or NATS did not answer. A reconciler suspects a silence from then on."""


class Moment(NamedTuple):
    """A time on both clocks: the monotonic one stops during a suspend, and the wall clock can be set back."""

    monotonic: float
    time: datetime

    @classmethod
    def now(cls) -> Self:
        return cls(time.monotonic(), now())

    @property
    def age(self) -> float:
        return max(time.monotonic() - self.monotonic, (now() - self.time).total_seconds())

    def plus(self, seconds: float) -> "Moment":
        return Moment(self.monotonic + seconds, self.time + timedelta(seconds=seconds))


class WatchProgress:
    def __init__(self, on_stale: Callable[[], None] = lambda: None) -> None:
        self.failing: dict[WatchSpec, int] = {}
        """The watches whose last request failed, each with the reply's status, or 0 if none came."""
        self._on_stale = on_stale
        self._proofs: dict[WatchSpec, Moment] = {}
        self._start = self._ran_at = Moment.now()
        self._interruptions: dict[WatchSpec, Moment] = {}

    @property
    def proof(self) -> Moment:
        """The oldest proof of any watch."""
        return min(self._proofs.values(), default=self._start)

    @property
    def is_stale(self) -> bool:
        return self.proof.age > BLIND_AFTER

    @property
    def stale_reason(self) -> str:
        """Why the proof is stale. Every reader of the ledger sees this, so it quotes no error text."""
        if self._ran_at.age > STALLED_AFTER:
            return "the watcher was paused, or NATS did not answer"
        if status := max(self.failing.values(), default=0):
            refusal = "refused the watcher's credentials" if status == 401 else "failed the watcher's requests"
            return f"the API server {refusal} (HTTP {status})"
        return "the API server did not answer the watcher"

    def restart(self, specs: Iterable[WatchSpec]) -> None:
        """Tracks these watches instead of the earlier ones, starting from the oldest proof so far."""
        self._proofs, self.failing, self._interruptions = dict.fromkeys(specs, self.proof), {}, {}

    def fail(self, spec: WatchSpec, status: int) -> None:
        self.failing[spec] = status
        self._interruptions[spec] = Moment.now()

    def note_running(self) -> None:
        """Called every few seconds. A longer pause counts as an interruption of every watch."""
        if self._ran_at.age > STALLED_AFTER:
            self._interruptions = dict.fromkeys(self._proofs, Moment.now())
        self._ran_at = Moment.now()

    def is_behind(self, kind: str) -> bool:
        """Whether a change of this kind may be older than its arrival suggests."""
        return self._ran_at.age > STALLED_AFTER or any(
            proof.age > OVERDUE_AFTER or proof < self._interruptions.get(spec, proof)
            for spec, proof in self._proofs.items()
            if spec.kind == kind
        )

    def replace(self, spec: WatchSpec, others: Iterable[WatchSpec]) -> None:
        proof = self._proofs.pop(spec)
        self._proofs |= dict.fromkeys(others, proof)
        self.failing.pop(spec, None)

    def prove(self, spec: WatchSpec, at: Moment) -> None:
        if (before := self._proofs.get(spec)) is None:
            return
        # After a pause, a watch can report before the heartbeat loop has noticed that the proof went stale.
        if before.age > BLIND_AFTER:
            self._on_stale()
        self._proofs[spec] = max(before, at)
