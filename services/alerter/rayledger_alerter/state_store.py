"""Saves the alerter's state and loads it again.

NATS has no transactions, so the order of the writes is what makes a crash harmless: receipts, alerts, episodes, the
cursor, and only then deletions. Cut short anywhere, a message may be sent twice, but is never lost.
"""

import asyncio
from collections.abc import Iterator
from typing import TypeVar

import structlog
from pydantic import BaseModel, ValidationError

from rayledger_alerter.aggregation import Aggregator
from rayledger_alerter.key_value import KeyValueStream
from rayledger_alerter.records import AlertState, Cursor, Episode
from rayledger_core.kube.digests import digest
from rayledger_proto.deliveries import DeliveryAttempted
from rayledger_proto.envelope import Event
from rayledger_runtime.bus import Bus
from rayledger_runtime.bus.connection import BUS_ERRORS
from rayledger_runtime.clock import now
from rayledger_runtime.errors import describe

log = structlog.get_logger()

R = TypeVar("R", bound=BaseModel)


class StateStore:
    def __init__(self, bus: Bus, shelf: KeyValueStream, folder: Aggregator) -> None:
        self.cursor = Cursor(first_start=now())
        self.wake = asyncio.Event()
        self.loaded = self.failing = False
        self._bus, self._shelf, self._folder = bus, shelf, folder
        self._receipts: list[Event] = []

    async def load(self) -> None:
        saved, revision = await self._shelf.get("cursor")
        self.cursor = next(_parsed(Cursor, [saved] if revision else []), self.cursor)
        episodes, threads = await self._shelf.under("episode"), await self._shelf.under("alert")
        self._folder.restore(list(_parsed(Episode, episodes)), list(_parsed(AlertState, threads)))
        self.loaded = True
        await self.save()

    def record(self, receipt: DeliveryAttempted) -> None:
        self._receipts.append(self._bus.event(receipt))
        self.wake.set()

    def save_everything(self) -> None:
        self._folder.changed_episodes.update(self._folder.episodes)
        self._folder.changed_threads.update(self._folder.threads)
        self.wake.set()

    async def run(self) -> None:
        while True:
            await self.wake.wait()
            self.wake.clear()
            try:
                await self.save()
                self.failing = False
            except BUS_ERRORS as error:
                if not self.failing:
                    log.warning("cannot save the alerts' state; delivery goes on", error=describe(error))
                self.failing = True
                self.wake.set()
                await asyncio.sleep(0.5)

    async def save(self) -> None:
        folder, receipts = self._folder, list(self._receipts)
        threads, folder.changed_threads = folder.changed_threads, set()
        episodes, folder.changed_episodes = folder.changed_episodes, set()
        # All at one instant, since the couriers and the reader go on while this waits.
        stages = [
            {f"alert.{digest(key)}": _dumped(folder.threads.get(key)) for key in threads},
            {f"episode.{digest(key)}": _dumped(folder.episodes.get(key)) for key in episodes},
            {"cursor": _dumped(self.cursor)},
        ]
        try:
            self._bus.require_connection()
            await self._bus.publish_all(receipts)
            del self._receipts[: len(receipts)]
            for stage in stages:
                await self._shelf.write({key: value for key, value in stage.items() if value})
            for stage in stages:
                await self._shelf.write({key: None for key, value in stage.items() if not value})
        except BaseException:
            folder.changed_threads |= threads
            folder.changed_episodes |= episodes
            raise


def _dumped(record: BaseModel | None) -> bytes | None:
    return record.model_dump_json(exclude_defaults=True).encode() if record else None


def _parsed(form: type[R], values: list[bytes]) -> Iterator[R]:
    for value in values:
        try:
            yield form.model_validate_json(value)
        except ValidationError:
            log.error("part of the saved state cannot be read, and is passed over", record=form.__name__)
