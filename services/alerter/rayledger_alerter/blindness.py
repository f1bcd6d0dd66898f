"""The alert that says that rayledger cannot see.

The alerter raises it by itself, since the reconciler may be just as blind, and NATS may be what is away.
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import aclosing, suppress
from datetime import datetime, timedelta

import structlog

from rayledger_alerter.aggregation import Aggregator
from rayledger_alerter.heartbeat import Heartbeats
from rayledger_alerter.records import BLIND
from rayledger_core.diagnosis.incident_tracker import RUNBOOK
from rayledger_core.kube.digests import digest
from rayledger_core.kube.text import clock, sentence
from rayledger_proto.base import Ref
from rayledger_proto.deliveries import INSTALLATION
from rayledger_proto.gaps import Gap
from rayledger_proto.incidents import Claim, Incident
from rayledger_runtime.bus import Bus, follow
from rayledger_runtime.bus.connection import BUS_ERRORS
from rayledger_runtime.clock import now
from rayledger_runtime.service import first_of

log = structlog.get_logger()

BLIND_AFTER = timedelta(seconds=25)
"""From the last proof of sight. A restart takes less, and the alert is still out within 30 s."""
CONFIRMED_AFTER = 2
"""Seconds. A process that has just woken has yet to read what waits for it."""
STARTING_SECONDS = 10
"""A watcher that starts with the alerter opens a gap for its downtime, and closes it after its first snapshot."""
FIRST_SIGHT = timedelta(minutes=1)
"""What a new installation's watcher and reconciler are given to be heard at all."""
TICK_SECONDS = 0.25


def blind(installation: str, since: datetime, causes: Iterable[str], opened_at: datetime) -> Incident:
    id = digest([BLIND, installation, opened_at.isoformat()])[:12]
    return Incident(
        id=id,
        key=f"{BLIND}//",
        episode=id,
        kind=BLIND,
        owner=Ref(kind=INSTALLATION, name=installation),
        shared=True,
        severity="critical",
        since=since,
        opened_at=opened_at,
        summary="rayledger cannot see the cluster.",
        impact=(Claim(text="Failures may go unnoticed, and what `manage` looks after may not be repaired."),),
        cause=tuple(Claim(text=each) for each in dict.fromkeys(causes)),
        remedy="Find what keeps rayledger from seeing. Until it is mended, check the Ray objects with kubectl.",
        command="rayledger doctor",
        runbook=f"{RUNBOOK}#{BLIND.lower()}",
        output_separated=True,
    )


def recovered(incident: Incident, at: datetime) -> Incident:
    return incident.model_copy(update={"state": "resolved", "resolved_at": at, "ending": "recovered"})


def described(gap: Gap) -> str:
    return sentence(f"The gap {gap.id} ({gap.cause}) began at {clock(gap.since)}: {gap.message}")


class Blindness:
    def __init__(
        self, bus: Bus, pulse: Heartbeats, folder: Aggregator, first_start: datetime, on_change: Callable[[], None]
    ) -> None:
        self._bus, self._pulse, self._folder = bus, pulse, folder
        self._first_start, self._on_change = first_start, on_change
        self._gaps: dict[str, tuple[int, Gap]] = {}
        """The open ones, each with the stream that it is in."""
        self._gaps_read = False
        self._connected_at = time.monotonic()

    async def run(self) -> None:
        await first_of(self._read_gaps(), self._judge())

    async def _read_gaps(self) -> None:
        async with aclosing(follow(self._bus, None, topic=Gap.topic)) as batches:
            async for batch in batches:
                for delivery in batch:
                    if isinstance(gap := delivery.decode().event.data, Gap):
                        self._note(delivery.position.stream, gap)
                await self._forget_wiped_gaps()
                self._gaps_read = not (batch and batch[-1].pending)

    def _note(self, stream: int, gap: Gap) -> None:
        if gap.until:
            self._gaps.pop(gap.id, None)
        else:
            # By the earlier of two clocks, so that one that runs ahead holds no page back.
            self._gaps.setdefault(gap.id, (stream, gap.model_copy(update={"since": min(gap.since, now())})))

    async def _forget_wiped_gaps(self) -> None:
        """Nobody may be left to close them. If sight is still lost, the missing beats or a new gap say so."""
        if self._gaps:
            with suppress(*BUS_ERRORS):
                created = (await self._bus.stream()).created
                self._gaps = {id: each for id, each in self._gaps.items() if each[0] == created}

    async def _judge(self) -> None:
        suspect_since: float | None = None
        while True:
            await asyncio.sleep(TICK_SECONDS)
            if self._bus.client.is_connected:
                self._connected_at = time.monotonic()
            signs, before = list(self._signs()) or list(self._reconcilers_silence()), self._open()
            suspect_since = (suspect_since or time.monotonic()) if signs else None
            if suspect_since is None:
                if before and self._sees():
                    log.info("rayledger can see again")
                    self._folder.find(recovered(before, now()), now())
                    self._on_change()
            elif time.monotonic() - suspect_since >= CONFIRMED_AFTER and self._pulse.uptime >= STARTING_SECONDS:
                self._raise(signs, before)

    def _open(self) -> Incident | None:
        return next((each for each in self._folder.open_incidents.values() if each.kind == BLIND), None)

    def _signs(self) -> Iterator[tuple[datetime, str]]:
        """What has lasted long enough, each with its start."""
        pulse, limit = self._pulse, BLIND_AFTER.total_seconds() - CONFIRMED_AFTER
        since, away = now() - timedelta(seconds=pulse.proof_age), time.monotonic() - self._connected_at
        expected = pulse.has_proof or away >= limit or now() - self._first_start >= FIRST_SIGHT
        if expected and pulse.proof_age >= limit:
            if self._bus.client.is_connected:
                yield since, "The watcher sends no proof of sight: it has stopped, or cannot reach Kubernetes or NATS."
            else:
                yield since, "The alerter cannot reach NATS, through which everything is seen and diagnosed."
        for _, gap in self._gaps.values():
            if (now() - gap.since).total_seconds() >= limit:
                yield gap.since, described(gap)

    def _reconcilers_silence(self) -> Iterator[tuple[datetime, str]]:
        """It also follows from each of the other signs, and then adds nothing."""
        age = self._pulse.ages["reconciler"]
        expected = self._pulse.has_heard("reconciler") or now() - self._first_start >= FIRST_SIGHT
        if expected and age >= BLIND_AFTER.total_seconds() - CONFIRMED_AFTER:
            yield now() - timedelta(seconds=age), "No reconciler keeps up with the changes, so nothing is diagnosed."

    def _sees(self) -> bool:
        return self._pulse.has_proof and self._pulse.has_heard("reconciler") and self._gaps_read and not self._gaps

    def _raise(self, signs: list[tuple[datetime, str]], before: Incident | None) -> None:
        incident = blind(self._bus.subjects.installation, min(signs)[0], (text for _, text in signs), now())
        if before is None:
            log.error("rayledger cannot see", why=incident.cause[0].text)
            self._folder.find(incident, now())
        elif before.cause != incident.cause:
            self._folder.find(before.model_copy(update={"cause": incident.cause}), now())
        else:
            return
        self._on_change()
