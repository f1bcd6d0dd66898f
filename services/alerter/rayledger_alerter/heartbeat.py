"""The heartbeat's last leg. Each service beats only while it does its job; this passes on that all of them do."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from functools import partial

import orjson
import structlog

from rayledger_alerter import config as form
from rayledger_alerter.http_sender import HttpSender, Undelivered
from rayledger_alerter.receivers.alertmanager import Alertmanager
from rayledger_runtime.bus import Bus
from rayledger_runtime.clock import now
from rayledger_runtime.service import first_of

log = structlog.get_logger()

Send = Callable[[str], Awaitable[None]]
"""Takes the cluster's name."""

SERVICES = ("watcher", "reconciler", "prober", "store", "alerter")
SILENT_AFTER = 10
MISSES_FORGIVEN = 3
RETRY_SECONDS = 5
MOST_PROOF_DELAY = 4
"""Seconds. A proof that seems any older on arrival is put down to the watcher's clock."""


class Heartbeats:
    def __init__(self) -> None:
        self.failing: dict[str, bool] = {}
        """By where the heartbeat is sent."""
        self._started = time.monotonic()
        self._heard: dict[str, float] = {}
        self._proof = ""
        """The watcher's last beat, which is the time at which it last had proof of sight."""
        self._proved = self._started

    @property
    def uptime(self) -> float:
        return time.monotonic() - self._started

    @property
    def has_proof(self) -> bool:
        return bool(self._proof)

    def has_heard(self, service: str) -> bool:
        return service in self._heard

    @property
    def proof_age(self) -> float:
        """Seconds since the watcher last had proof of sight or, if it was never heard, since we began to listen."""
        return time.monotonic() - self._proved

    @property
    def ages(self) -> dict[str, float]:
        """Seconds since each service was heard or, if it never was, since we began to listen."""
        return {name: time.monotonic() - self._heard.get(name, self._started) for name in SERVICES}

    @property
    def silent(self) -> list[str]:
        return [name for name, age in self.ages.items() if age > SILENT_AFTER or name not in self._heard]

    async def listen(self, bus: Bus) -> None:
        for name in SERVICES:
            await bus.listen(bus.subjects.heartbeat(name), partial(self._hear, name))

    def _hear(self, name: str, beat: str) -> None:
        self._heard[name] = time.monotonic()
        if name == "watcher" and beat != self._proof:
            with suppress(ValueError, TypeError):
                delay = (now() - datetime.fromisoformat(beat)).total_seconds()
                self._proof, self._proved = beat, time.monotonic() - min(max(delay, 0), MOST_PROOF_DELAY)

    async def pass_on(self, config: form.Config, cluster: Callable[[], str]) -> None:
        """Runs until cancelled."""
        jobs = []
        if heartbeat := config.heartbeat:
            sends = _sends(config, heartbeat)
            jobs = [self._repeat(name, send, cluster, heartbeat.every.total_seconds()) for name, send in sends.items()]
        await first_of(self._log_silences(), *jobs)

    async def _repeat(self, name: str, send: Send, cluster: Callable[[], str], seconds: float) -> None:
        while True:
            while self.silent:
                await asyncio.sleep(0.2)
            try:
                await send(cluster())
                self.failing[name] = False
            except Undelivered as failure:
                if not self.failing.get(name):
                    log.warning("cannot send the heartbeat", to=name, error=str(failure))
                self.failing[name] = True
            await asyncio.sleep(min(seconds, RETRY_SECONDS) if self.failing[name] else seconds)

    async def _log_silences(self) -> None:
        before: list[str] = []
        while True:
            await asyncio.sleep(SILENT_AFTER)
            if (silent := self.silent) and silent != before:
                log.warning("the heartbeat has stopped", silent=",".join(silent))
            elif before and not silent:
                log.info("the heartbeat is back")
            before = silent


def _sends(config: form.Config, heartbeat: form.Heartbeat) -> dict[str, Send]:
    lifetime = heartbeat.every * (MISSES_FORGIVEN + 1)
    sends: dict[str, Send] = {
        receiver.name: partial(Alertmanager(receiver).beat, lifetime=lifetime)
        for receiver in config.receivers
        if isinstance(receiver, form.Alertmanager) and receiver.name in heartbeat.to
    }
    if url := heartbeat.url:
        poster = HttpSender(heartbeat)
        sends["heartbeat.url"] = lambda cluster: poster.post(url, orjson.dumps({"cluster": cluster}))
    return sends
