"""The ledger as one caller may see it. What is not known to be theirs is left out."""

import re
from dataclasses import replace
from functools import cache

from rayledger_proto.base import Payload, Position
from rayledger_proto.decisions import Checkpoint, TermBegan
from rayledger_proto.envelope import wrap
from rayledger_proto.gaps import Gap
from rayledger_proto.incidents import IncidentChanged
from rayledger_proto.observations import SnapshotBegan, SnapshotEnded
from rayledger_proto.probes import ContainerCaptured
from rayledger_store import walking
from rayledger_store.access import retelling
from rayledger_store.access.sight import Sight
from rayledger_store.queries import (
    ChainPage,
    ChainQuery,
    EventPage,
    EventQuery,
    Head,
    ObjectPage,
    ObjectQuery,
    Record,
    SnapshotAnswer,
    SnapshotQuery,
)
from rayledger_store.reader import Reader
from rayledger_store.refusal import Refusal

LEAST_READ = 100
"""A caller who asks for one event would otherwise page through other people's, one request each."""
HOLDS_LOG = re.compile(rb'"log":"[^"]')


class Screen:
    def __init__(self, reader: Reader, sight: Sight, *, whole: bool = False) -> None:
        """With `whole`, it refuses where it would otherwise leave something out."""
        self._reader = reader
        self._sight = sight
        self._whole = whole
        self._is_log = cache(self._look_for_log)
        if whole and sight.namespaces is not None:
            raise self._refusal("list RayClusters")

    def head(self) -> Head:
        sight = self._sight
        limits = {"namespaces": sight.namespaces, "log_namespaces": sight.logs}
        listed = {name: tuple(sorted(each)) for name, each in limits.items() if each is not None}
        return self._reader.head().model_copy(update={"user": sight.user or None, **listed})

    def objects(self, query: ObjectQuery) -> ObjectPage:
        return self._reader.objects(query, within=self._sight.namespaces)

    def snapshot(self, query: SnapshotQuery) -> SnapshotAnswer:
        return self._reader.snapshot(query)

    def chain(self, query: ChainQuery) -> ChainPage:
        return self._reader.chain(query)

    def events(self, query: EventQuery) -> EventPage:
        if self._sight.is_whole:
            return self._reader.events(query)
        page, told = self._reader.events(query), list[Record]()
        if query.limit < LEAST_READ and page.next and not any(map(self._told, page.events)):
            page = self._reader.events(query.model_copy(update={"limit": LEAST_READ}))
        for record in page.events:
            if (shown := self._told(record)) is not record and self._whole:
                raise self._refusal("get pods/log")
            told += [shown] if shown else []
            if len(told) == query.limit:
                return EventPage(told, record.position)
        return EventPage(told, page.next)

    def _refusal(self, right: str) -> Refusal:
        return Refusal(
            403, f"this needs the whole ledger, and {self._sight.user} may not {right} in all its namespaces"
        )

    def _told(self, record: Record) -> Record | None:
        event = record.decode().event
        if isinstance(event.data, Checkpoint):
            return record if self._sight.namespaces is None and not HOLDS_LOG.search(record.raw) else None
        data = self._within_namespaces(event.data) if record.readable else None
        if data is None:
            return None
        if (data := self._without_logs(data)) is event.data:
            return record
        retold = wrap(data, id=event.id, source=event.source, time=event.time, cause=event.causationid)
        return replace(record, raw=retold.encode(), hash="")

    def _within_namespaces(self, data: Payload) -> Payload | None:
        if self._sight.namespaces is None:
            return data
        match data:
            case IncidentChanged(incident=incident) if incident.shared:
                retold = retelling.for_namespaces(incident, self._sight)
                return data.model_copy(update={"incident": retold}) if retold else None
            case SnapshotBegan():
                return data.model_copy(update={"namespaces": tuple(filter(self._sight.covers, data.namespaces))})
            case SnapshotEnded():
                return data.model_copy(update={"counts": dict.fromkeys(data.counts, 0)})
            case Gap() | TermBegan():
                return data
        return data if data.about and self._sight.covers(data.about.namespace) else None

    def _without_logs(self, data: Payload) -> Payload:
        match data:
            case ContainerCaptured(log=str()) if not self._sight.covers_logs(data.pod.namespace):
                return data.model_copy(update={"log": None, "withheld": retelling.NO_LOGS})
            case IncidentChanged(incident=incident) if not self._sight.covers_logs(incident.owner.namespace):
                retold = retelling.without_logs(incident, self._is_log)
                return data if retold is incident else data.model_copy(update={"incident": retold})
        return data

    def _look_for_log(self, position: Position) -> bool:
        """An event that was lost may have been one."""
        record = walking.record_at(self._reader, position)
        data = record and record.decode().event.data
        return data is None or (isinstance(data, ContainerCaptured) and bool(data.log))
