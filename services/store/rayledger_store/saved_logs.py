"""Copies saved logs from their stream into SQL. Whatever goes wrong here, events are still stored."""

import asyncio
from collections.abc import Sequence

import structlog
from sqlalchemy import Connection

from rayledger_proto.base import Position
from rayledger_runtime.bus import Bus
from rayledger_runtime.bus.connection import BUS_ERRORS
from rayledger_runtime.bus.log_stream import LogStream
from rayledger_runtime.errors import describe
from rayledger_storage.database import DATABASE_ERRORS, Database
from rayledger_storage.logs import LogTable

log = structlog.get_logger()

POLL_SECONDS = 1.0


async def copy_logs(bus: Bus, database: Database, installation: str) -> None:
    while True:
        try:
            await _copy_until_outage(LogStream(bus), database, installation)
        except (*BUS_ERRORS, *DATABASE_ERRORS) as error:
            # The copying of events meets the same outage, and reports it.
            log.debug("cannot copy logs; they wait in NATS", error=describe(error))
        await asyncio.sleep(POLL_SECONDS)


async def _copy_until_outage(stream: LogStream, database: Database, installation: str) -> None:
    position = await database.read(lambda connection: LogTable(connection, installation).position())
    while True:
        short = (room := database.disk_space()) and room.is_short
        if not short and (messages := await stream.after(position)):
            await _add(database, installation, messages)
            position = messages[-1][0]
        else:
            await asyncio.sleep(POLL_SECONDS)


async def _add(database: Database, installation: str, messages: Sequence[tuple[Position, bytes]]) -> None:
    def add(connection: Connection) -> None:
        LogTable(connection, installation).add(messages)

    await database.write(add)
