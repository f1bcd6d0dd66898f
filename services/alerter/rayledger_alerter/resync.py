"""Repairs the effect of events that NATS lost: adds the open incidents we missed, and closes those that are gone."""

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
"""Allows a reconciler that lost its state the time to find the incident again."""


class IncidentResync:
    def __init__(self, bus: Bus, aggregator: Aggregator, on_change: Callable[[], None]) -> None:
        self._bus, self._aggregator, self._on_change = bus, aggregator, on_change
        self._gone_since: dict[str, datetime] = {}
        self._missing: set[str] = set()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(EVERY_SECONDS)
            recorded = [id for id, each in self._aggregator.open_incidents.items() if each.kind != BLIND]
            if reply := await incident_resync.resync_alerts(self._bus, recorded):
                self._add_missing(reply)
                self._close_gone(reply)
            else:
                self._gone_since = {}

    def _add_missing(self, reply: incident_resync.ResyncReply) -> None:
        # Only when it is missing twice in a row. The first time, its event is probably still on its way.
        for incident in (each for each in reply.missing if each.id in self._missing):
            log.warning("found an open incident whose events were lost", id=incident.id)
            self._aggregator.apply(incident, now())
            self._on_change()
        self._missing = {each.id for each in reply.missing}

    def _close_gone(self, reply: incident_resync.ResyncReply) -> None:
        time = now()
        self._gone_since = {id: self._gone_since.get(id, time) for id in reply.gone}
        incidents = self._aggregator.open_incidents
        for id, since in self._gone_since.items():
            if id in incidents and time - since >= LOST_AFTER:
                log.warning("closing an incident whose end was lost", id=id)
                resolved = incidents[id].model_copy(update={"state": "resolved", "resolved_at": time})
                self._aggregator.apply(resolved, time)
                self._on_change()
