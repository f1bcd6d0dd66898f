"""Empties one receiver's outboxes. Each receiver has a courier of its own, so a dead one delays no other."""

import asyncio
import random
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Literal

import structlog

from rayledger_alerter.aggregation import Aggregator
from rayledger_alerter.http_sender import Undelivered
from rayledger_alerter.receivers import Receiver
from rayledger_alerter.receivers.alertmanager import Alertmanager
from rayledger_alerter.records import AlertState, Message
from rayledger_proto.deliveries import DeliveryAttempted
from rayledger_runtime.clock import now

log = structlog.get_logger()

Outcome = Literal["delivered", "failed", "abandoned"]

LONGEST_PAUSE = 30
GIVE_UP = timedelta(days=7)


def receipt(thread: AlertState, outcome: Outcome, error: str = "") -> DeliveryAttempted:
    message = thread.outbox[0]
    return DeliveryAttempted(
        message=message.id,
        receiver=thread.receiver,
        alert=message.alert.id,
        incident=message.alert.incident,
        owner=message.alert.owner,
        kind=message.alert.kind,
        severity=message.alert.severity,
        change=message.change,
        outcome=outcome,
        attempt=thread.attempts,
        queued_at=message.queued_at,
        error=error,
    )


class DeliveryWorker:
    def __init__(self, receiver: Receiver, folder: Aggregator, record: Callable[[DeliveryAttempted], None]) -> None:
        self.name = receiver.settings.name
        self.wake = asyncio.Event()
        self.outcomes: Counter[Outcome] = Counter({"delivered": 0, "failed": 0, "abandoned": 0})
        self._failures = 0
        """In a row."""
        self._receiver, self._folder, self._record = receiver, folder, record
        self._retry_at: dict[str, datetime] = {}
        self._resend_at = now() if isinstance(receiver, Alertmanager) else None

    @property
    def threads(self) -> list[AlertState]:
        return [thread for thread in self._folder.threads.values() if thread.receiver == self.name]

    @property
    def failing(self) -> bool:
        return bool(self._failures or self._retry_at)

    async def run(self) -> None:
        while True:
            self.wake.clear()
            time = now()
            waiting = [(self._due(thread), thread) for thread in self.threads if thread.outbox]
            if self._resend_at and self._resend_at <= time:
                await self._resend()
            elif due := [thread for at, thread in waiting if at is None or at <= time]:
                await self._attempt(min(due, key=_turn))
            else:
                wake_at = min(filter(None, [self._resend_at, *(at for at, _ in waiting)]), default=None)
                with suppress(TimeoutError):
                    async with asyncio.timeout((wake_at - time).total_seconds() if wake_at else None):
                        await self.wake.wait()

    def _due(self, thread: AlertState) -> datetime | None:
        ready_at = self._receiver.ready_at(thread) if isinstance(self._receiver, Alertmanager) else None
        return self._retry_at.get(thread.outbox[0].id) or ready_at

    async def _attempt(self, thread: AlertState) -> None:
        message = _as_of_now(thread)
        thread.attempts += 1
        try:
            await self._receiver.send(message, thread)
        except Undelivered as failure:
            await self._failed(thread, failure)
            return
        self._failures = 0
        if not thread.shown or thread.shown.labels != message.alert.labels:
            thread.shown_at = now()
        thread.shown = None if message.change == "resolved" else message.alert
        self._finish(thread, "delivered")

    async def _failed(self, thread: AlertState, failure: Undelivered) -> None:
        self._failures += 1
        if now() - thread.outbox[0].queued_at > GIVE_UP:
            self._finish(thread, "abandoned", str(failure))
        else:
            self.outcomes["failed"] += 1
            self._retry_at[thread.outbox[0].id] = now() + timedelta(seconds=_backoff(thread.attempts))
            if thread.attempts.bit_count() == 1:
                self._report(thread, "failed", str(failure))
        # A receiver in trouble is spared the other messages too, but one that it refuses must not hold them up.
        await asyncio.sleep(max(failure.retry_after, 0 if failure.refused else _backoff(self._failures)))

    def _finish(self, thread: AlertState, outcome: Outcome, error: str = "") -> None:
        self.outcomes[outcome] += 1
        self._report(thread, outcome, error)
        self._retry_at.pop(self._folder.done(thread).id, None)

    def _report(self, thread: AlertState, outcome: Outcome, error: str) -> None:
        facts = {"receiver": self.name, "alert": thread.alert.id, "change": thread.outbox[0].change}
        if error:
            log.warning(f"delivery {outcome}", **facts, attempt=thread.attempts, error=error)
        else:
            log.info("delivered", **facts)
        self._folder.changed_threads.add(thread.key)
        self._record(receipt(thread, outcome, error))

    async def _resend(self) -> None:
        assert isinstance(self._receiver, Alertmanager)
        firing = [thread.shown if thread.outbox else thread.alert for thread in self.threads if thread.shown]
        try:
            await self._receiver.resend(firing)
            self._failures = 0
        except Undelivered as failure:
            if not self._failures:
                log.warning("cannot reach Alertmanager", receiver=self.name, error=str(failure))
            self._failures += 1
        self._resend_at = now() + self._receiver.settings.resend


def _turn(thread: AlertState) -> tuple[bool, int, datetime]:
    """After an outage, what is still critical goes first."""
    urgent = thread.alert.severity == "critical" and bool(thread.episodes) and not thread.alert.ended_at
    return not (urgent and thread.attempts < 3), thread.attempts, thread.outbox[0].queued_at


def _as_of_now(thread: AlertState) -> Message:
    """A page that is late must say so if the trouble has passed, and must not if it is back."""
    message = thread.outbox[0]
    if message.change == "resolved":
        return message
    ending = {"ended_at": thread.alert.ended_at, "ending": thread.alert.ending}
    return message.model_copy(update={"alert": message.alert.model_copy(update=ending)})


def _backoff(failures: int) -> float:
    return min(LONGEST_PAUSE, 0.5 * 2.0 ** min(failures - 1, 10)) * random.uniform(0.75, 1)
