"""One object's history with its descendants', as sentences and as lanes."""

from collections import defaultdict
from datetime import datetime

from rayledger_core.reports.lanes import Lanes
from rayledger_core.reports.timeline import Entry, Missing, TimelineBuilder
from rayledger_core.state.objects import KubeObject
from rayledger_proto.base import Position
from rayledger_proto.decisions import Acted, Decided
from rayledger_proto.envelope import Stored
from rayledger_proto.observations import ObjectObserved, SnapshotEnded
from rayledger_proto.probes import HeadProbed
from rayledger_query.ledger import EventQuery, Head, ObjectQuery, RecordedObject
from rayledger_store.web.ledger import RequestLedger


class Family:
    def __init__(self, uid: str) -> None:
        self.uid = uid
        self.members: dict[str, RecordedObject] = {}
        self._start_over()

    def _start_over(self) -> None:
        self.lanes = Lanes(self.uid)
        self.latest: KubeObject | None = None
        """The root's last version."""
        self.probes: dict[str, HeadProbed] = {}
        self.decisions: dict[str, Position] = {}
        self.outcomes: defaultdict[str, list[Stored]] = defaultdict(list)
        """Both by the id of the decision's event."""
        self._narrator = TimelineBuilder()
        self._missed: set[str] = set()
        self._position: Position | None = None
        self._time: datetime | None = None

    @property
    def entries(self) -> list[Entry]:
        return self._narrator.entries

    async def catch_up(self, ledger: RequestLedger) -> None:
        head = await ledger.head()
        if await self._has_news(ledger, head):
            members = await ledger.objects(ObjectQuery(family=self.uid))
            if await self._joined_late(ledger, members):
                self._start_over()
            self.members = {member.uid: member for member in members}
            await self._read_on(ledger, head)
            self._position, self._time = head.position, head.time

    async def _has_news(self, ledger: RequestLedger, head: Head) -> bool:
        if self._position in (None, head.position):
            return self._position is None
        own = EventQuery(family=self.uid, after=self._position)
        snapshots = EventQuery(uid="", type=SnapshotEnded.event_type, after=self._position)
        return bool(await ledger.first(own) or await ledger.first(snapshots))

    async def _joined_late(self, ledger: RequestLedger, members: list[RecordedObject]) -> bool:
        """A pod can be recorded before the cluster that makes it one of the family, and then it was read past."""
        for member in members:
            suspect = self._time and member.uid not in self.members and member.first_seen <= self._time
            if suspect and await ledger.first(EventQuery(uid=member.uid, last=self._position)):
                return True
        return False

    async def _read_on(self, ledger: RequestLedger, head: Head) -> None:
        missing = [
            Missing(member.gone_position, member.gone_at, member.ref)
            for member in self.members.values()
            if member.gone_how == "missing" and member.gone_position and member.gone_at
            if member.uid not in self._missed
        ]
        missing.sort(key=lambda each: each.position, reverse=True)
        async for stored in ledger.events(EventQuery(family=self.uid, after=self._position, last=head.position)):
            while missing and missing[-1].position < stored.position:
                self._miss(missing.pop())
            self._hear(stored)
        while missing and head.position and missing[-1].position <= head.position:
            self._miss(missing.pop())

    def _miss(self, missing: Missing) -> None:
        self._missed.add(missing.object.uid)
        self._narrator.miss(missing)
        self.lanes.close(missing.object.uid, missing.time, missing.position)

    def _hear(self, stored: Stored) -> None:
        self._position = stored.position
        self._narrator.hear(stored)
        self.lanes.hear(stored)
        match data := stored.event.data:
            case ObjectObserved() if data.ref.uid == self.uid:
                self.latest = KubeObject(data, stored.position)
            case HeadProbed():
                self.probes[data.cluster.uid] = data
            case Decided():
                self.decisions[stored.event.id] = stored.position
            case Acted():
                self.outcomes[data.decision].append(stored)
