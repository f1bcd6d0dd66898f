"""A stand-in for the store: its real roll call, over a ledger that is never behind."""

from bisect import bisect_right
from types import SimpleNamespace

from rayledger_proto.observations import SnapshotBegan, SnapshotEnded
from rayledger_runtime.bus import Bus
from rayledger_store.resync import resync


class Store:
    def __init__(self, settings):
        self._settings = settings

    async def run(self):
        async with Bus.connect(self._settings, "store") as bus:

            async def read(work):
                work(Ledger(bus.world.nats.ledger))

            await resync(bus, read)


class Ledger:
    def __init__(self, events):
        self._events = events

    def head(self):
        return SimpleNamespace(position=self._events[-1].position if self._events else None)

    def events(self, query):
        start = bisect_right(self._events, query.after, key=lambda each: each.position) if query.after else 0
        found = (each for each in self._events[start:] if each.event.data.topic == query.topic)
        records = [SimpleNamespace(position=each.position, decode=lambda each=each: each) for each in found]
        return SimpleNamespace(events=records, next=None, damaged=())

    def snapshot(self, _query):
        ends = {}
        for each in reversed(self._events):
            if isinstance(data := each.event.data, SnapshotEnded):
                ends[data.snapshot] = each
            elif isinstance(data, SnapshotBegan) and (end := ends.get(data.snapshot)):
                return SimpleNamespace(snapshot=SimpleNamespace(began=each.position, time=end.event.time))
        return SimpleNamespace(snapshot=None)
