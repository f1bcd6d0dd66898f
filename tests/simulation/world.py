"""The stand-ins and the real services on one loop, with one source of randomness."""

import math
import random
from collections import Counter
from contextlib import contextmanager

from rayledger_core.ray.kinds import kind_of
from rayledger_runtime.bus.connection import BUS_ERRORS
from rayledger_runtime.lease import DURATION, RETRY
from tests.simulation.invariants import Invariants
from tests.simulation.loop import Loop
from tests.simulation.model.api_server import ApiServer
from tests.simulation.model.controllers import Controllers
from tests.simulation.model.gateway import GatewayController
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
        self.signals, self.api = Signals(self.loop), ApiServer(self.loop)
        self.invariants, self.nats, self.kubelet = Invariants(self), JetStream(self), Kubelet(self)
        Controllers(self)
        self.gateway = GatewayController(self)
        self.namespaces = Namespaces(self, named)
        self.masking_key = "simulation"
        """That of the services which start from now on."""
        self.stray_400s = 0
        """How many of the next valid configs Serve refuses."""
        self.api.listeners.append(lambda old, new: self.signals.send(kind_of(new or old)))
        self.outages = []
        """When the watcher was cut off for long, as (since, until)."""
        self.log = []
        """What was done to it, as (seconds, text)."""
        self.crash_points = 0
        """Passed so far. There is one before and one after each write to Kubernetes or Ray."""
        self.crash_at = set()
        self.faults, self.injected = Counter(), Counter()
        self._faults_until, self._processes, self._delay = {}, {}, None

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
        self.log.append((self.loop.seconds, text))

    def inject(self, fault, seconds):
        """Starts a fault that lasts for a while. The stand-ins check for it with `remaining`."""
        self.note(f"{fault} for {seconds:.1f} s")
        self.injected[fault] += 1
        self._faults_until[fault] = self.loop.seconds + max(seconds, self.remaining(fault))

    def remaining(self, name):
        """The seconds left of a fault, or 0 if it is not active."""
        until = self._faults_until.get(name)
        return max(0, until - self.loop.seconds) if until else 0

    @property
    def longest_remaining(self):
        """A fault that never ends does not count: rayledger has to work under it."""
        return max(filter(math.isfinite, map(self.remaining, self._faults_until)), default=0)

    def active_after(self, seconds, *faults):
        return any(self._faults_until.get(name, -1) >= seconds for name in faults)

    def delay_creation(self, matches, seconds):
        """The next such object is created that much later, and whoever asked for it hears no answer."""
        self._delay = matches, seconds

    def delay_of(self, method, body):
        """After how many seconds this write lands, if its answer is to be lost."""
        if self._delay and method == "POST" and self._delay[0](body):
            (_, seconds), self._delay = self._delay, None
            return seconds
        late = self.remaining("late writes") and self.random.random() < 0.4
        return self.random.uniform(0.01, LATEST_LANDING) if late else 0

    def ack_lost(self):
        if self.remaining("repeated messages"):
            del self._faults_until["repeated messages"]
            self.inject("nats outage", DUPLICATE_WINDOW + 1)

    def crash_point(self, process):
        self.crash_points += 1
        if process.alive and self.crash_points in self.crash_at:
            # Under `rayledger run` they are one process.
            self.crash(*(NAMES if self.random.random() < 0.3 else [process.name]))

    def crash(self, *names, seconds=None):
        seconds = seconds or self.random.choice((0.3, 1, 3, 15))
        for name in (name for name in names if self._processes[name].alive):
            self._processes[name].kill()
            away = max(seconds, self.remaining(f"paused {name}"))
            self.inject(f"dead {name}", away)
            self.loop.call_outside(away, self.start, name)
            if name == "reconciler" and self.has_leases:
                self.inject("a dead reconciler's Lease", away + DURATION + RETRY)

    def process_failed(self, process, error):
        """A service may end when NATS goes away just as it starts. Its supervisor starts it again."""
        if not (isinstance(error, BUS_ERRORS) and self.remaining("nats outage")):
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
                self.inject(f"paused {name}", seconds)
                self.loop.pause(self._processes[name])
                self.loop.call_outside(seconds, self.loop.resume, self._processes[name])

    def is_running(self, name):
        return self._processes[name].alive and not self.loop.is_paused(self._processes[name])

    def _shut_down(self):
        self.invariants.checking = self.loop.interrupted = False
        for process in self._processes.values():
            process.kill()
        self.loop.advance(0)
