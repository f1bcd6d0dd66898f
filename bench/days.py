"""Long histories, made of copies of one short one that rayledger really recorded."""

import asyncio
import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

from bench import workloads
from bench.stage import Bench
from rayledger.stores import open_reader
from rayledger_proto.base import Position
from rayledger_query import pagination
from rayledger_query.ledger import EventQuery, ObjectQuery, RawEvent

SERVICES = 60
LOSSES = 10
JOBS = 200
_UID = re.compile(rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_DATE = re.compile(rb"(?<=\")\d{4}-\d\d-\d\d(?=T)")
_ID = re.compile(rb'(?<="id":")[0-9a-f]{12}')


@dataclass
class Day:
    records: list[RawEvent]
    lasting: set[bytes]
    """UIDs of the services and what they own, whose histories run through every copy."""

    def earlier(self, days: int) -> Iterator[RawEvent]:
        """With other jobs, incidents, dates and positions."""
        shift, stream = timedelta(days=days), self.records[0].position.stream
        moved = stream - shift // timedelta(microseconds=1)

        def uid(found: re.Match[bytes]) -> bytes:
            other = uuid.uuid5(uuid.UUID(int=days), found[0].decode())
            return found[0] if found[0] in self.lasting else str(other).encode()

        for record in self.records:
            raw = _UID.sub(uid, record.raw).replace(b"%d" % stream, b"%d" % moved)
            raw = _DATE.sub(lambda found: str(date.fromisoformat(found[0].decode()) - shift).encode(), raw)
            raw = _ID.sub(lambda found: b"%012x" % (int(found[0], 16) ^ days), raw)
            yield RawEvent(Position(moved, record.position.sequence), record.time - shift, "", raw, True)

    def stretched(self, events: int) -> Iterator[RawEvent]:
        """At least that many, ending with the day itself."""
        for days in range((events - 1) // len(self.records), 0, -1):
            yield from self.earlier(days)
        yield from self.records


async def record(bench: Bench) -> Day:
    """Services start, some lose their apps, and jobs come and go, each with a cluster of its own."""
    async with bench.stage("day") as stage:
        with stage.operator("rayledger", "--max-deletes-per-minute", "0") as operator:
            await workloads.start_services(stage, bench.scaled(SERVICES))
            for address in (await workloads.head_addresses(stage))[:LOSSES]:
                stage.stand_ins.lose_apps(address)
            await workloads.churn(stage, [workloads.job(f"job-{number}") for number in range(bench.scaled(JOBS))], 5)
            await operator.settle(5)
        return await asyncio.to_thread(_read, operator.ledger)


def _read(ledger: Path) -> Day:
    with open_reader(None, ledger, None) as history:
        services = history.objects(ObjectQuery(kind="RayService"))
        lasting = {
            each.uid.encode() for service in services for each in history.objects(ObjectQuery(family=service.uid))
        }
        return Day(list(pagination.records(history.ledger, EventQuery())), lasting)
