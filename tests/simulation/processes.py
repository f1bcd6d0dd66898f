"""The real watcher, reconciler and prober, each as a process that can be killed and that is then started again."""

import asyncio
import gc
import itertools
import logging
import sys
import time
import uuid
from contextlib import ExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from unittest.mock import patch

import structlog

from rayledger_core.masking import text
from rayledger_core.view import View
from rayledger_prober.evidence import collector
from rayledger_prober.service import Prober
from rayledger_reconciler import term
from rayledger_reconciler.service import Reconciler
from rayledger_runtime import clock, rights
from rayledger_runtime.bus import Bus, follow
from rayledger_runtime.kube import Kube
from rayledger_runtime.settings import Settings
from rayledger_watcher.service import Watcher
from tests.simulation.model.jetstream import BusLink, consume, published_ids
from tests.simulation.model.kube_link import KubeLink

NAMES = ("watcher", "reconciler", "prober")
CURRENT = ContextVar("process")


@cache
def settings():
    return Settings(mode="manage", masking_key="simulation", reach="proxy")


_spans = lru_cache(maxsize=4096)(text.secret_spans)


class Ordered(set):
    def __iter__(self):
        return iter(sorted(super().__iter__()))


class OrderedView(View):
    """The prober walks through `touched`, and the order of a set of strings differs from one Python to the next."""

    def __setattr__(self, name, value):
        super().__setattr__(name, Ordered(value) if name == "touched" else value)


class Process:
    def __init__(self, world, name):
        self.world, self.name, self.alive = world, name, True
        self.kube, self.bus = KubeLink(world, self), BusLink(world, self, settings())
        self.task = world.loop.create_task(self._run())

    async def _run(self):
        CURRENT.set(self)
        try:
            if self.name == "reconciler":
                # It holds no Lease: the next one starts only when this one is dead.
                await Reconciler(settings())._lead(self.kube)
            elif self.name == "prober":
                prober = Prober(settings())
                prober.view = OrderedView()
                await prober.run()
            else:
                await Watcher(settings()).run()
        except Exception as error:
            self.world.process_failed(self, error)

    def kill(self):
        """Its tasks unwind, but nothing that they do from now on reaches anything."""
        self.alive = False
        self.task.cancel()

    def require_life(self):
        if not self.alive:
            raise asyncio.CancelledError


@asynccontextmanager
async def _kube(_context):
    yield CURRENT.get().kube


@asynccontextmanager
async def _bus(_settings, _service):
    await asyncio.sleep(CURRENT.get().world.spell("nats outage"))
    yield CURRENT.get().bus


async def _all_granted(*_arguments):
    """The stand-in API server has no RBAC."""


@contextmanager
def wired_to(world):
    """Swaps the clocks, the ids and the two transports. Everything above those is the production code."""
    numbers = itertools.count(1)

    def logged(_logger, _level, fields):
        world.invariants.logged_an_error(fields["event"], sys.exception())
        raise structlog.DropEvent

    swaps = (
        (clock, "datetime", world.loop),
        (time, "monotonic", world.loop.time),
        (uuid, "uuid4", lambda: uuid.UUID(int=next(numbers) << 80)),
        (term, "version", lambda _package: "0"),
        (text, "secret_spans", lambda words: list(_spans(words))),  # The same answers, remembered.
        (rights, "require", _all_granted),
        (collector, "published_ids", published_ids),
        (Kube, "connect", _kube),
        (Bus, "connect", _bus),
        (sys.modules[follow.__module__], "_consume", consume),
    )
    with ExitStack() as stack:
        # Collections would take a fifth of the time, and would run finalizers at moments that no seed decides.
        gc.disable()
        stack.callback(gc.enable)
        stack.callback(structlog.configure, **structlog.get_config())
        structlog.configure(processors=[logged], wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
        for swap in swaps:
            stack.enter_context(patch.object(*swap))
        yield
