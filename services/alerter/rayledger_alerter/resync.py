"""Mends what NATS lost: raises the open incidents that we never heard of, and closes those that nobody will end."""

import asyncio
from collections.abc import Callable
from datetime import datetime, timedelta

import structlog

from rayledger_alerter.aggregation import Aggregator
from rayledger_alerter.records import BLIND
from rayledger_runtime import incident_resync
from rayledger_runtime.bus import Bus
from rayledger_runtime.clock import now

log = structlog.get_logger()

EVERY_SECONDS = 15
LOST_AFTER = timedelta(minutes=10)
"""Time for a reconciler that lost its memory to find the trouble again."""


class Resync:
    def __init__(self, bus: Bus, folder: Aggregator, on_change: Callable[[], None]) -> None:
        self._bus, self._folder, self._on_change = bus, folder, on_change
        self._gone_since: dict[str, datetime] = {}
        self._missing: set[str] = set()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(EVERY_SECONDS)
            recorded = [id for id, each in self._folder.open_incidents.items() if each.kind != BLIND]
            if answer := await incident_resync.resync_alerts(self._bus, recorded):
                self._raise_missing(answer)
                self._close_gone(answer)
            else:
                self._gone_since = {}

    def _raise_missing(self, answer: incident_resync.ResyncReply) -> None:
        # The first time, its event is most likely just on its way.
        for incident in (each for each in answer.missing if each.id in self._missing):
            log.warning("found an open incident whose events were lost", id=incident.id)
            self._folder.find(incident, now())
            self._on_change()
        self._missing = {each.id for each in answer.missing}

    def _close_gone(self, answer: incident_resync.ResyncReply) -> None:
        time = now()
        self._gone_since = {id: self._gone_since.get(id, time) for id in answer.gone}
        incidents = self._folder.open_incidents
        for id, since in self._gone_since.items():
            if id in incidents and time - since >= LOST_AFTER:
                log.warning("closing an incident whose end was lost", id=id)
                self._folder.find(incidents[id].model_copy(update={"state": "resolved", "resolved_at": time}), time)
                self._on_change()
