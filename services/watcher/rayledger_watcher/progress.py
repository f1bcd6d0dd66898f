"""Up to when each watch is known to have told of every change."""

import time
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import NamedTuple, Self

from rayledger_runtime.clock import now
from rayledger_watcher.watch_specs import WatchSpec

BLIND_AFTER = 22
"""Seconds without proof. A watch gives one every ten, which leaves room for a slow API server."""
OVERDUE_AFTER = 18
"""Seconds without proof, after which a change that does arrive may have been held up on its way."""
STALLED_AFTER = 7
"""Seconds for which the process did not run, or NATS did not answer. A reconciler suspects a silence from then on."""


class Moment(NamedTuple):
    """On both clocks: the monotonic one stops while a machine is suspended, and the other can be set back."""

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
    def __init__(self, on_lapse: Callable[[], None] = lambda: None) -> None:
        self.failing: dict[WatchSpec, int] = {}
        """The sources whose last request failed, each with the reply's status, or 0 if none came."""
        self._on_lapse = on_lapse
        self._proofs: dict[WatchSpec, Moment] = {}
        self._start = self._ran_at = Moment.now()
        self._interruptions: dict[WatchSpec, Moment] = {}

    @property
    def proof(self) -> Moment:
        """The oldest of all."""
        return min(self._proofs.values(), default=self._start)

    @property
    def lapsed(self) -> bool:
        return self.proof.age > BLIND_AFTER

    @property
    def trouble(self) -> str:
        """Why it has lapsed. Every reader of the ledger sees this, so it quotes nothing."""
        if self._ran_at.age > STALLED_AFTER:
            return "the watcher was paused, or NATS did not answer"
        if status := max(self.failing.values(), default=0):
            refusal = "refused the watcher's credentials" if status == 401 else "failed the watcher's requests"
            return f"the API server {refusal} (HTTP {status})"
        return "the API server did not answer the watcher"

    def restart(self, sources: Iterable[WatchSpec]) -> None:
        """These take the place of those so far."""
        self._proofs, self.failing, self._interruptions = dict.fromkeys(sources, self.proof), {}, {}

    def fail(self, source: WatchSpec, status: int) -> None:
        self.failing[source] = status
        self._interruptions[source] = Moment.now()

    def note_running(self) -> None:
        """To be called every few seconds."""
        if self._ran_at.age > STALLED_AFTER:
            self._interruptions = dict.fromkeys(self._proofs, Moment.now())
        self._ran_at = Moment.now()

    def is_behind(self, kind: str) -> bool:
        """Whether a change of this kind may be older than its arrival suggests."""
        return self._ran_at.age > STALLED_AFTER or any(
            proof.age > OVERDUE_AFTER or proof < self._interruptions.get(source, proof)
            for source, proof in self._proofs.items()
            if source.kind == kind
        )

    def replace(self, source: WatchSpec, others: Iterable[WatchSpec]) -> None:
        proof = self._proofs.pop(source)
        self._proofs |= dict.fromkeys(others, proof)
        self.failing.pop(source, None)

    def prove(self, source: WatchSpec, at: Moment) -> None:
        if (before := self._proofs.get(source)) is None:
            return
        # A process that thaws can hear from its watches before it next looks at the time.
        if before.age > BLIND_AFTER:
            self._on_lapse()
        self._proofs[source] = max(before, at)
