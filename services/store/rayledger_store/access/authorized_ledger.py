"""The ledger as one caller may see it. What is not known to be theirs is left out."""

from dataclasses import replace
from functools import cached_property

from rayledger_proto.decisions import Checkpoint
from rayledger_proto.envelope import wrap
from rayledger_query.authorization.permissions import CLUSTER_KINDS, KINDS, Permissions, Places
from rayledger_query.authorization.visibility import visible
from rayledger_query.ledger import (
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
from rayledger_runtime.kube import RESOURCES
from rayledger_storage.reader import Reader
from rayledger_store.errors import HttpError

LEAST_READ = 100
"""A caller who asks for one event would otherwise page through other people's, one request each."""


class AuthorizedLedger:
    def __init__(self, reader: Reader, sight: Permissions, *, whole: bool = False) -> None:
        """With `whole`, it refuses where it would otherwise leave something out."""
        self._reader = reader
        self._sight = sight
        self._whole = whole
        if whole and sight.namespaces is not None:
            raise self._refusal()

    def head(self) -> Head:
        sight = self._sight
        limits: dict[str, object] = {"namespaces": _listed(sight.namespaces), "log_namespaces": _listed(sight.logs)}
        if sight.kinds is not None and sight.limited_kinds:
            limits["kinds"] = {kind: _listed(sight.kinds[kind]) for kind in KINDS if kind in sight.kinds}
        return self._reader.head().model_copy(update={"user": sight.user or None, **limits})

    def objects(self, query: ObjectQuery) -> ObjectPage:
        sight = self._sight
        page = self._reader.objects(query, within=sight.namespaces if sight.kinds is None else sight.kinds)
        if self._whole and not sight.is_whole and page != self._reader.objects(query):
            raise self._refusal()
        return page

    def snapshot(self, query: SnapshotQuery) -> SnapshotAnswer:
        return self._reader.snapshot(query)

    def chain(self, query: ChainQuery) -> ChainPage:
        return self._reader.chain(query)

    def events(self, query: EventQuery) -> EventPage:
        page = self._reader.events(query)
        if self._sight.is_whole:
            return page
        told = self._told(page, query.limit)
        if query.limit < LEAST_READ and told.next and not told.events:
            return self._told(self._reader.events(query.model_copy(update={"limit": LEAST_READ})), query.limit)
        return told

    def _told(self, page: EventPage, limit: int) -> EventPage:
        told: list[Record] = []
        for record in page.events:
            if (shown := self._shown(record)) is not record and self._whole:
                raise self._refusal()
            told += [shown] if shown else []
            if len(told) == limit:
                return replace(page, events=told, next=record.position)
        return replace(page, events=told)

    def _shown(self, record: Record) -> Record | None:
        event = record.decode().event
        sight = self._sight_of_recorded_kinds if isinstance(event.data, Checkpoint) else self._sight
        if (data := visible(event.data, sight)) is None:
            return None
        if data is event.data:
            return record
        retold = wrap(data, id=event.id, source=event.source, time=event.time, cause=event.causationid)
        return replace(record, raw=retold.encode(), hash="")

    @cached_property
    def _sight_of_recorded_kinds(self) -> Permissions:
        """Where rayledger itself may not read nodes, namespaces or CRDs, the right to them guards nothing."""
        if (kinds := self._sight.kinds) is None:
            return self._sight
        absent = (kind for kind in CLUSTER_KINDS if not self._reader.objects(ObjectQuery(kind=kind, limit=1)).objects)
        return replace(self._sight, kinds={**kinds, **dict.fromkeys(absent)})

    def _refusal(self) -> HttpError:
        sight = self._sight_of_recorded_kinds
        if sight.namespaces is not None:
            right = "list RayClusters"
        elif sight.limited_kinds:
            right = f"list {', '.join(RESOURCES[kind].plural for kind in sight.limited_kinds)}"
        else:
            right = "list every resource" if sight.logs is None else "get pods/log"
        return HttpError(403, f"this needs the whole ledger, and {sight.user} may not {right} in all its namespaces")


def _listed(places: Places) -> tuple[str, ...] | None:
    return None if places is None else tuple(sorted(places))
