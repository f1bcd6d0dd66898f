"""Sends a heartbeat to an external monitor for as long as every service sends its own, which it does only if well."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from functools import partial

import orjson
import structlog

from rayledger_alerter.config import AlertmanagerConfig, Config, HeartbeatConfig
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
MISSES_ALLOWED = 3
RETRY_SECONDS = 5
MAX_HEARTBEAT_DELAY = 4
"""Seconds. If the watcher's heartbeat seems older than this on arrival, its clock is taken to be behind."""


class HeartbeatRelay:
    def __init__(self) -> None:
        self.failing: dict[str, bool] = {}
        """Whether the last send failed, by destination."""
        self._started = time.monotonic()
        self._heard: dict[str, float] = {}
        self._progress = ""
        """The watcher's last heartbeat, which holds the time at which it last confirmed its watches."""
        self._progress_at = self._started

    @property
    def uptime(self) -> float:
        return time.monotonic() - self._started

    @property
    def has_progress(self) -> bool:
        return bool(self._progress)

    def has_heard(self, service: str) -> bool:
        return service in self._heard

    @property
    def progress_age(self) -> float:
        """Seconds since the watcher last confirmed its watches or, if it never did, since this process started."""
        return time.monotonic() - self._progress_at

    @property
    def ages(self) -> dict[str, float]:
        """Seconds since each service was heard or, if it never was, since we began to listen."""
        return {name: time.monotonic() - self._heard.get(name, self._started) for name in SERVICES}

    @property
    def silent(self) -> list[str]:
        return [name for name, age in self.ages.items() if age > SILENT_AFTER or name not in self._heard]

    async def listen(self, bus: Bus) -> None:
        for name in SERVICES:
            await bus.listen(bus.subjects.heartbeat(name), partial(self._on_heartbeat, name))

    def _on_heartbeat(self, name: str, beat: str) -> None:
        self._heard[name] = time.monotonic()
        if name == "watcher" and beat != self._progress:
            with suppress(ValueError, TypeError):
                delay = (now() - datetime.fromisoformat(beat)).total_seconds()
                self._progress, self._progress_at = beat, time.monotonic() - min(max(delay, 0), MAX_HEARTBEAT_DELAY)

    async def run(self, config: Config, cluster: Callable[[], str]) -> None:
        """Runs until cancelled."""
        jobs = []
        if heartbeat := config.heartbeat:
            senders, seconds = _senders(config, heartbeat), heartbeat.every.total_seconds()
            jobs = [self._repeat(name, send, cluster, seconds) for name, send in senders.items()]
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


def _senders(config: Config, heartbeat: HeartbeatConfig) -> dict[str, Send]:
    lifetime = heartbeat.every * (MISSES_ALLOWED + 1)
    senders: dict[str, Send] = {
        receiver.name: partial(Alertmanager(receiver).send_heartbeat, lifetime=lifetime)
        for receiver in config.receivers
        if isinstance(receiver, AlertmanagerConfig) and receiver.name in heartbeat.to
    }
    if url := heartbeat.url:
        sender = HttpSender(heartbeat)
        senders["heartbeat.url"] = lambda cluster: sender.post(url, orjson.dumps({"cluster": cluster}))
    return senders
