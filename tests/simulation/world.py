"""The stand-ins and the real services on one loop, with one source of chance."""

import math
import random
from collections import Counter
from contextlib import contextmanager

from rayledger_runtime.bus.connection import BUS_ERRORS
from rayledger_runtime.lease import DURATION, RETRY
from tests.simulation.invariants import Invariants
from tests.simulation.loop import Loop
from tests.simulation.model.api_server import ApiServer
from tests.simulation.model.controllers import Controllers
from tests.simulation.model.jetstream import DUPLICATE_WINDOW, JetStream
from tests.simulation.model.kubelet import Kubelet
from tests.simulation.model.namespaces import Namespaces
from tests.simulation.model.signals import Signals
from tests.simulation.processes import NAMES, Process, wired_to

LATEST_LANDING = 8
"""A write whose caller has been cut off takes effect within this many seconds, or never."""


class World:
    def __init__(self, seed, named=(), *, leases=False):
        self.named, self.has_leases = named, leases or bool(named)
        """The namespaces that the services are given with -n."""
        self.random, self.loop = random.Random(seed), Loop()
        self.latency = self.random.choice((0.003, 0.003, 0.003, 0.05))
        """The most that a request or a watch takes when nothing is wrong."""
        self.news, self.api = Signals(self.loop), ApiServer(self.loop)
        self.invariants, self.nats, self.kubelet = Invariants(self), JetStream(self), Kubelet(self)
        Controllers(self)
        self.namespaces = Namespaces(self, named)
        self.stray_400s = 0
        """How many of the next valid configs Serve refuses."""
        self.api.listeners.append(lambda old, new: self.news.send((new or old)["kind"]))
        self.blind_spells = []
        """When the watcher was kept from seeing for long, as (since, until)."""
        self.diary = []
        """What was done to it, as (seconds, text)."""
        self.crash_points = 0
        """Passed so far. There is one before and one after each write to Kubernetes or Ray."""
        self.crash_at = set()
        self.faults, self.spells_begun = Counter(), Counter()
        self._spells, self._processes, self._delay = {}, {}, None

    @classmethod
    @contextmanager
    def running(cls, seed=0, named=(), *, leases=False):
        world = cls(seed, named, leases=leases)
        with wired_to(world):
            for name in (*NAMES, "store"):
                world.start(name)
            try:
                yield world
            finally:
                world._shut_down()

    def run(self, seconds):
        """Raises the first violation of an invariant."""
        self.loop.advance(seconds)
        if self.invariants.violation:
            raise self.invariants.violation
        return self

    def after(self, least, most, step, *arguments):
        """In steps of a quarter of a second, so that things often happen together."""
        self.loop.call_at(math.ceil((self.loop.seconds + self.random.uniform(least, most)) * 4) / 4, step, *arguments)

    def note(self, text):
        self.diary.append((self.loop.seconds, text))

    def cast(self, spell, seconds):
        """A spell is a fault that lasts. The stand-ins ask which ones are on."""
        self.note(f"{spell} for {seconds:.1f} s")
        self.spells_begun[spell] += 1
        self._spells[spell] = self.loop.seconds + max(seconds, self.spell(spell))

    def spell(self, name):
        """The seconds that are left of it."""
        until = self._spells.get(name)
        return max(0, until - self.loop.seconds) if until else 0

    @property
    def troubled_for(self):
        """A spell that never ends does not count: rayledger has to work under it."""
        return max(filter(math.isfinite, map(self.spell, self._spells)), default=0)

    def lasted_past(self, seconds, *spells):
        return any(self._spells.get(name, -1) >= seconds for name in spells)

    def delay_creation(self, matches, seconds):
        """The next such object is created that much later, and whoever asked for it hears no answer."""
        self._delay = matches, seconds

    def delay_of(self, method, body):
        """After how many seconds this write lands, if its answer is to be lost."""
        if self._delay and method == "POST" and self._delay[0](body):
            (_, seconds), self._delay = self._delay, None
            return seconds
        late = self.spell("late writes") and self.random.random() < 0.4
        return self.random.uniform(0.01, LATEST_LANDING) if late else 0

    def ack_lost(self):
        if self.spell("repeated messages"):
            del self._spells["repeated messages"]
            self.cast("nats outage", DUPLICATE_WINDOW + 1)

    def crash_point(self, process):
        self.crash_points += 1
        if process.alive and self.crash_points in self.crash_at:
            # Under `rayledger run` they are one process.
            self.crash(*(NAMES if self.random.random() < 0.3 else [process.name]))

    def crash(self, *names, seconds=None):
        seconds = seconds or self.random.choice((0.3, 1, 3, 15))
        for name in (name for name in names if self._processes[name].alive):
            self._processes[name].kill()
            away = max(seconds, self.spell(f"paused {name}"))
            self.cast(f"dead {name}", away)
            self.loop.call_outside(away, self.start, name)
            if name == "reconciler" and self.has_leases:
                self.cast("a dead reconciler's Lease", away + DURATION + RETRY)

    def process_failed(self, process, error):
        """A service may end when NATS goes away just as it starts. Its supervisor starts it again."""
        if not (isinstance(error, BUS_ERRORS) and self.spell("nats outage")):
            self.invariants.logged_an_error(f"the {process.name} ended", error)
        self.crash(process.name)

    def start(self, name):
        self._processes[name] = Process(self, name)

    def stop(self, name):
        self.note(f"stop the {name}")
        self._processes[name].stop()

    def service(self, name):
        return self._processes[name].service

    def pause(self, *names, seconds):
        for name in names:
            if self.is_running(name):
                self.cast(f"paused {name}", seconds)
                self.loop.pause(self._processes[name])
                self.loop.call_outside(seconds, self.loop.resume, self._processes[name])

    def is_running(self, name):
        return self._processes[name].alive and not self.loop.is_paused(self._processes[name])

    def _shut_down(self):
        self.invariants.checking = self.loop.interrupted = False
        for process in self._processes.values():
            process.kill()
        self.loop.advance(0)
