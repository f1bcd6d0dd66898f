"""Every RayService, RayCluster and RayJob with its health."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from rayledger_core.reports.lanes import WORST_FIRST, State, health, speaking_cluster
from rayledger_core.state.objects import OWNER_KINDS, KubeObject
from rayledger_proto.base import Position
from rayledger_proto.envelope import Stored
from rayledger_proto.incidents import Incident
from rayledger_proto.observations import ObjectObserved
from rayledger_proto.probes import HeadProbed
from rayledger_query.ledger import EventQuery, Head, ObjectQuery, RecordedObject
from rayledger_store.web.ledger import RequestLedger

# Beyond this many new events, asking for each object's last is quicker than reading them all.
MOST_FOLLOWED = 5000


class Standing(NamedTuple):
    object: RecordedObject
    parent: RecordedObject | None
    state: State
    incidents: list[Incident]


class Overview:
    def __init__(self) -> None:
        self.owners: dict[str, RecordedObject] = {}
        self._seen: dict[str, KubeObject | None] = {}
        self._probes: dict[str, HeadProbed | None] = {}
        self._head: Head | None = None

    async def catch_up(self, ledger: RequestLedger) -> None:
        head = await ledger.head()
        if self._head and head.events - self._head.events <= MOST_FOLLOWED:
            await self._follow(ledger, self._head.position)
        else:
            self._seen, self._probes = {}, {}
        self.owners = {each.uid: each for kind in OWNER_KINDS for each in await ledger.objects(ObjectQuery(kind=kind))}
        present = {uid for uid, owner in self.owners.items() if owner.gone_at is None}
        for uid in self._seen.keys() - present:
            del self._seen[uid]
            self._probes.pop(uid, None)
        for uid in present - self._seen.keys():
            await self._look_up(ledger, self.owners[uid])
        self._head = head

    async def _follow(self, ledger: RequestLedger, after: Position | None) -> None:
        async for stored in ledger.events(EventQuery(after=after)):
            if (about := stored.event.data.about) and about.uid in self._seen:
                self._hear(stored)

    async def _look_up(self, ledger: RequestLedger, owner: RecordedObject) -> None:
        types = [ObjectObserved.event_type, *([HeadProbed.event_type] if owner.kind == "RayCluster" else [])]
        found = [await ledger.latest(EventQuery(uid=owner.uid, type=type)) for type in types]
        self._seen[owner.uid] = None
        for stored in filter(None, found):
            self._hear(stored)

    def _hear(self, stored: Stored) -> None:
        match data := stored.event.data:
            case ObjectObserved():
                # Health needs no spec, which is most of an object's size.
                body = {part: data.body[part] for part in ("metadata", "status") if part in data.body}
                self._seen[data.ref.uid] = KubeObject(data.model_copy(update={"body": body}), stored.position)
            case HeadProbed():
                self._probes[data.cluster.uid] = data

    def standings(self, incidents: Iterable[Incident]) -> list[Standing]:
        """Of those that exist."""
        troubles: defaultdict[str, list[Incident]] = defaultdict(list)
        for incident in (each for each in incidents if each.state == "open"):
            for uid in {ref.uid for ref in (incident.owner, *incident.affected)}:
                troubles[uid].append(incident)
        present = [owner for owner in self.owners.values() if owner.gone_at is None]
        probes = {(each.parent_uid, each.name): self._probes.get(each.uid) for each in present}
        standings = []
        for owner in present:
            state = State("unknown", "not recorded")
            if seen := self._seen.get(owner.uid):
                probe = self._probes.get(owner.uid) or probes.get((owner.uid, speaking_cluster(seen)))
                state = health(seen, probe, troubles[owner.uid])
            standings.append(Standing(owner, self.owners.get(owner.parent_uid), state, troubles[owner.uid]))
        return standings


def worst_first(standing: Standing) -> tuple[int, str, str]:
    return WORST_FIRST.index(standing.state.level), standing.object.namespace, standing.object.name
