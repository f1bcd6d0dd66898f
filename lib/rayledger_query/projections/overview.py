"""The latest version of every Ray object and of every head's probe, from which their health follows."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from rayledger_core.diagnosis.health import Health, reported_health
from rayledger_core.kube.nested import mapping
from rayledger_core.ray.kinds import RAY_KINDS
from rayledger_core.reports.lanes import NOT_RECORDED, workload_cluster_name
from rayledger_core.state.cache import Cache
from rayledger_core.state.objects import read
from rayledger_proto.base import Position
from rayledger_proto.envelope import Stored
from rayledger_proto.incidents import Incident
from rayledger_proto.observations import ObjectObserved
from rayledger_proto.probes import HeadProbed
from rayledger_proto.requests import RequestPeriod, RequestsProbed
from rayledger_query.ledger import EventQuery, LedgerHead, ObjectQuery, RecordedObject
from rayledger_query.projections.async_ledger import AsyncLedger

MOST_FOLLOWED = 5000
"""With more new events than this, looking up each object's latest is quicker than reading them all."""
SPEC_FIELDS = ("selector", "serveService", "schedule", "timeZone", "suspend")
"""All that a `Rollout` and a RayCronJob's health need of a spec, which is most of an object's size."""


class ObjectHealth(NamedTuple):
    object: RecordedObject
    parent: RecordedObject | None
    health: Health
    incidents: list[Incident]
    """The open ones that concern it."""


class OverviewProjection:
    def __init__(self) -> None:
        self.owners: dict[str, RecordedObject] = {}
        """Every Ray object in the ledger, including deleted ones."""
        self._objects = Cache()
        self._followed: set[str] = set()
        self._probes: dict[str, HeadProbed] = {}
        self._requests: dict[str, RequestPeriod] = {}
        self._head: LedgerHead | None = None

    async def catch_up(self, ledger: AsyncLedger) -> None:
        head = await ledger.head()
        if self._head and head.events - self._head.events <= MOST_FOLLOWED:
            await self._follow(ledger, self._head.position)
        else:
            self._objects, self._followed, self._probes, self._requests = Cache(), set(), {}, {}
        self.owners = {each.uid: each for kind in RAY_KINDS for each in await ledger.objects(ObjectQuery(kind=kind))}
        wanted = {each.uid: each for each in (*self._existing(), *await self._services_in_rollouts(ledger))}
        for uid in self._followed - wanted.keys():
            self._followed.remove(uid)
            self._objects.remove(uid)
            self._probes.pop(uid, None)
            self._requests.pop(uid, None)
        for uid in wanted.keys() - self._followed:
            await self._look_up(ledger, wanted[uid])
        self._head = head

    def health_of_all(self, incidents: Iterable[Incident]) -> list[ObjectHealth]:
        """Leaves out the objects that were deleted."""
        open_incidents: defaultdict[str, list[Incident]] = defaultdict(list)
        for incident in (each for each in incidents if each.state == "open"):
            uids = {ref.uid for ref in (incident.owner, *incident.affected)}
            jobs = (self.owners[uid] for uid in uids & self.owners.keys() if self.owners[uid].kind == "RayJob")
            for uid in uids | {job.parent_uid for job in jobs}:
                open_incidents[uid].append(incident)
        by_name = {(each.parent_uid, each.name): each.uid for each in self._existing()}
        found = []
        for owner in self._existing():
            health = NOT_RECORDED
            if obj := self._objects.get(owner.uid):
                cluster = by_name.get((obj.uid, workload_cluster_name(self._objects, obj)), "")
                probe = self._probes.get(obj.uid) or self._probes.get(cluster)
                health = reported_health(obj, probe, open_incidents[obj.uid], self._requests.get(cluster))
            found.append(ObjectHealth(owner, self.owners.get(owner.parent_uid), health, open_incidents[owner.uid]))
        return found

    def _existing(self) -> list[RecordedObject]:
        return [owner for owner in self.owners.values() if owner.gone_at is None]

    async def _services_in_rollouts(self, ledger: AsyncLedger) -> list[RecordedObject]:
        """A serve Service says which cluster is active. That is worth reading only where there are several."""
        clusters = Counter(each.parent_uid for each in self._existing() if each.parent_uid in self.owners)
        return [
            service
            for uid, count in clusters.items()
            if count > 1
            for service in await ledger.objects(ObjectQuery(kind="Service", family=uid))
            if service.parent_uid == uid and service.gone_at is None
        ]

    async def _follow(self, ledger: AsyncLedger, after: Position | None) -> None:
        async for stored in ledger.events(EventQuery(after=after)):
            if (about := stored.event.data.about) and about.uid in self._followed:
                self._apply(stored)

    async def _look_up(self, ledger: AsyncLedger, obj: RecordedObject) -> None:
        types = [ObjectObserved.event_type, *([HeadProbed.event_type] if obj.kind == "RayCluster" else [])]
        if (parent := self.owners.get(obj.parent_uid)) and (obj.kind, parent.kind) == ("RayCluster", "RayService"):
            types.append(RequestsProbed.event_type)
        found = [await ledger.latest(EventQuery(uid=obj.uid, type=type)) for type in types]
        self._followed.add(obj.uid)
        for stored in filter(None, found):
            self._apply(stored)

    def _apply(self, stored: Stored) -> None:
        match data := stored.event.data:
            case ObjectObserved():
                spec = {name: item for name, item in mapping(data.body, "spec").items() if name in SPEC_FIELDS}
                self._objects.put(read(data.model_copy(update={"body": data.body | {"spec": spec}}), stored.position))
            case HeadProbed():
                self._probes[data.cluster.uid] = data
            case RequestsProbed():
                self._requests[data.cluster.uid] = data.period
