"""The store: copies the stream into SQL, and serves what it holds."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from functools import partial
from typing import ClassVar

import structlog
from aiohttp import web

from rayledger_proto.base import Position
from rayledger_runtime.bus import Bus, Delivery, follow
from rayledger_runtime.bus.connection import BUS_ERRORS
from rayledger_runtime.service import Service
from rayledger_runtime.settings import Settings
from rayledger_store.api import Api
from rayledger_store.database import DATABASE_ERRORS, Database
from rayledger_store.writer import Writer

log = structlog.get_logger()

RETRY_SECONDS = 0.5
STARTING = "the database and NATS"


class Store(Service):
    """The position in SQL is its only acknowledgement: it reads on from there, whatever happened before."""

    name: ClassVar[str] = "store"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._api = Api(settings.installation, self._waiting)
        self._writer = Writer(settings.installation)
        self._bus: Bus | None = None
        self._database_trouble: str | None = STARTING
        self._last_published = ""

    def routes(self) -> Sequence[web.RouteDef]:
        return self._api.routes()

    def waiting_for(self) -> str | None:
        return self._database_trouble or (None if self._bus and self._bus.client.is_connected else "NATS")

    async def run(self) -> None:
        async with Database.open(self.settings) as database, Bus.connect(self.settings, self.name) as bus:
            self._api.database, self._bus = database, bus
            try:
                while True:
                    await self._copy_until_outage(bus, database)
            finally:
                self._api.database = self._bus = None

    async def _copy_until_outage(self, bus: Bus, database: Database) -> None:
        try:
            # Read anew each time: a database may come back from a failover with less than it had.
            await database.write(self._writer.start)
            self._api.forget_rows()
            if self._database_trouble == STARTING or await self._nothing_waits():
                self._database_trouble = None
            await self._publish_owed_gaps(bus)
            async with aclosing(follow(bus, self._writer.position, self._writer.time)) as batches:
                async for batch in batches:
                    if batch:
                        await self._append(database, batch)
                        await self._publish_owed_gaps(bus)
        except DATABASE_ERRORS as error:
            trouble = f"the database ({database.explain(error)})"
            if trouble != self._database_trouble:
                log.warning("cannot write the ledger; events wait in NATS", error=database.explain(error))
            self._database_trouble = trouble
            await asyncio.sleep(RETRY_SECONDS)

    async def _nothing_waits(self) -> bool:
        """Otherwise only a stored batch shows that the database is well: a full disk still lets it be read."""
        return await self._waiting(self._writer.position) == 0

    async def _append(self, database: Database, batch: Sequence[Delivery]) -> None:
        await database.write(partial(self._writer.append, batch=batch))
        if self._database_trouble:
            log.info("writing the ledger again")
        self._database_trouble = None

    async def _publish_owed_gaps(self, bus: Bus) -> None:
        """Again after each further loss, which may have taken the earlier gaps' events with it."""
        owed = self._writer.owed
        if owed and owed[-1].id != self._last_published:
            log.warning("events were lost", cause=owed[-1].cause, detail=owed[-1].message)
            for gap in owed:
                await bus.publish(bus.event(gap, id=gap.id if gap is owed[-1] else f"{gap.id}-{owed[-1].before}"))
            self._last_published = owed[-1].id

    async def _waiting(self, position: Position | None) -> int | None:
        if self._bus is None or not self._bus.client.is_connected:
            return None
        try:
            state = await self._bus.stream()
        except BUS_ERRORS:
            return None
        stored = position.sequence if position and position.stream == state.created else 0
        return max(0, state.last - max(stored, state.first - 1))
