"""Runs beside one head's poller: watches for symptoms, and inspects the cluster when they call for it."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial

import structlog

from rayledger_core.state import Pod, RayCluster
from rayledger_prober.dashboard import DashboardClient
from rayledger_prober.inspection.fields import Fields
from rayledger_prober.inspection.inspection import Inspection, Known
from rayledger_prober.inspection.ray_logs import RayLogs
from rayledger_prober.inspection.reporter import Publish, Reporter
from rayledger_prober.inspection.schedule import Schedule
from rayledger_prober.inspection.serve import read_serve_details
from rayledger_prober.inspection.symptoms import Need, Symptom, losses, lost_replicas, symptoms_of, unhealthy_proxies
from rayledger_proto.base import Json
from rayledger_proto.inspections import ServeInspected
from rayledger_proto.probes import HeadProbed
from rayledger_runtime.clock import now
from rayledger_runtime.errors import UserError
from rayledger_runtime.service import first_of, wait_until_set

log = structlog.get_logger()

INSPECTIONS_AT_ONCE = 8
SHORTEST_TURN = 0.5
"""With INSPECTIONS_AT_ONCE, this limits a prober to 16 inspections a second."""
CHECK_SECONDS = 10.0
"""Some symptoms come with time alone."""
LIGHT_LOOK_SECONDS = 20.0, 120.0
"""On a head that has just started, and at the most."""
URGENT_SECONDS = 8.0
MAX_FORMER_PODS = 200
_LONG_RUNNING = timedelta(minutes=2)
_UNANSWERED = ("unreachable", "unauthorized", "proxy-forbidden")


@dataclass
class _Part:
    """A part of inspecting that keeps its own schedule."""

    read: Callable[[Inspection], Awaitable[None]]
    needs: tuple[Need, ...]
    schedule: Schedule = field(default_factory=Schedule)
    wake: asyncio.Event = field(default_factory=asyncio.Event)

    def among(self, symptoms: set[Symptom]) -> set[Symptom]:
        return {each for each in symptoms if each.need in self.needs}


class Inspector:
    def __init__(self, head: DashboardClient, publish: Publish, turns: asyncio.Semaphore) -> None:
        """`turns` is shared by all the clusters."""
        self._head, self._view, self._turns = head, head.context.view, turns
        self.reporter = Reporter(self._view, head.target, publish)
        self._logs = RayLogs()
        self._cluster = _Part(Inspection.read_cluster, (Need.EVERYTHING, Need.NODE_HOLDERS))
        # Apart, so that a slow list of tasks never holds a replica's exception back.
        serve_logs = _Part(Inspection.read_serve_logs, (Need.EVERYTHING, Need.SERVE_LOGS))
        self._parts = [serve_logs, self._cluster] if head.target.proxy else [self._cluster]
        self._probe: HeadProbed | None = None
        self._serve: ServeInspected | None = None
        self._ray_version = ""
        self._pods: dict[str, str] = {}
        self._trouble: set[tuple[str, str]] = set()
        self._began = time.monotonic()
        self._light_look_due = self._began + LIGHT_LOOK_SECONDS[0]
        pod = self._view.objects.get(head.target.head.uid, Pod)
        started = pod.ray.running_since if pod and pod.ray else None
        self._took_over = bool(started and now() - started > _LONG_RUNNING)
        """Whether another prober may have said that something waits here, which would otherwise stand for ever."""

    def check_symptoms(self, *happened: Symptom) -> None:
        """`happened` are those that do not last, and so cannot be seen in the view."""
        for part in self._parts:
            part.schedule.add(part.among(set(happened)), time.monotonic())
            part.wake.set()

    async def probed(self, probe: HeadProbed, details: Json) -> None:
        """Takes each of the poller's answers, with Serve's whole reply."""
        before, self._probe = self._probe, probe
        self._ray_version = probe.ray_version or self._ray_version
        if probe.serve is not None:
            await self._attempt(partial(self._serve_read, details))
        if probe != before:
            self.check_symptoms(*losses(before, probe))

    async def run(self) -> None:
        await first_of(*map(self._watch, self._parts))

    async def inspect_now(self) -> None:
        """For when the cluster may be gone before its turn comes. Returns within URGENT_SECONDS."""
        self.check_symptoms(Symptom("asked"))
        parts = [part for part in self._parts if self._observe(part) and part.schedule.has_allowance(time.monotonic())]
        try:
            async with asyncio.timeout(URGENT_SECONDS):
                await asyncio.gather(*(self._attempt(self._begin(part)) for part in parts))
        except TimeoutError:
            self.check_symptoms(Symptom("asked"))

    async def _watch(self, part: _Part) -> None:
        while True:
            part.wake.clear()
            due = time.monotonic() + CHECK_SECONDS
            if self._observe(part):
                if part.schedule.due_at() <= time.monotonic():
                    await self._in_turn(lambda: self._begin(part)())
                elif part is self._cluster and self._light_look_due <= time.monotonic() and not self._turns.locked():
                    await self._in_turn(self._look_lightly)
                due = min(due, part.schedule.due_at())
            await asyncio.sleep(SHORTEST_TURN)
            await wait_until_set(part.wake, max(0.0, due - time.monotonic()))

    def _observe(self, part: _Part) -> bool:
        """Returns whether the head can be asked."""
        cluster, probe = self._view.objects.get(self._head.target.cluster.uid, RayCluster), self._probe
        if not (cluster and probe and self._ray_version) or probe.failure in _UNANSWERED:
            return False
        symptoms = symptoms_of(self._view, cluster, probe, now()) | unhealthy_proxies(self._serve)
        if part is self._cluster and self.reporter.has_loose_ends:
            symptoms.add(Symptom("waiting"))
        part.schedule.observe(part.among(symptoms), time.monotonic())
        return True

    def _begin(self, part: _Part) -> Callable[[], Awaitable[None]]:
        """Takes the part's symptoms at once, so that no other task finds them still due."""
        began = time.monotonic()
        inspection = self._inspection(part.schedule.symptoms, part.schedule.begin(began))

        async def inspect() -> None:
            try:
                await part.read(inspection)
            finally:
                part.schedule.end(began, time.monotonic())

        return inspect

    async def _look_lightly(self) -> None:
        """Nothing else shows that a job's tasks and actors fail or are stuck. Serve reports its own."""
        began, (shortest, longest) = time.monotonic(), LIGHT_LOOK_SECONDS
        self._light_look_due = began + min(max(shortest, (began - self._began) / 4), longest)
        if self._took_over:
            self._took_over = False
            self._cluster.schedule.add({Symptom("took over")}, began)
        if self._head.target.proxy:
            self._light_look_due = math.inf
            return
        if (found := await self._inspection(set(), set()).find_trouble()) - self._trouble:
            self.check_symptoms(Symptom("trouble"))
        self._trouble = found
        # Ray reads its whole table of tasks to answer, so a large cluster is asked less often.
        self._light_look_due = max(self._light_look_due, began + 30 * (time.monotonic() - began))

    async def _in_turn(self, look: Callable[[], Awaitable[None]]) -> None:
        async with self._turns:
            began = time.monotonic()
            await self._attempt(look)
            await asyncio.sleep(max(0.0, began + SHORTEST_TURN - time.monotonic()))

    async def _attempt(self, look: Callable[[], Awaitable[None]]) -> None:
        try:
            await look()
        except UserError:
            raise
        except Exception:
            # Evidence is not worth an interruption of the pollers, which also carry out actions.
            log.exception("inspecting failed", cluster=self._head.target.cluster.name)

    def _inspection(self, present: set[Symptom], changed: set[Symptom]) -> Inspection:
        known = Known(self._ray_version, self._pod_names(), self._serve, present, changed)
        return Inspection(self._head, known, self._logs, self.reporter)

    def _pod_names(self) -> dict[str, str]:
        """By address. Ray speaks of a pod for a while after it has gone."""
        cluster = self._view.objects.get(self._head.target.cluster.uid)
        live = {pod.ip: pod.name for pod in (self._view.objects.pods(cluster) if cluster else ()) if pod.ip}
        former = [(ip, name) for ip, name in self._pods.items() if ip not in live]
        self._pods = dict(former[-MAX_FORMER_PODS:]) | live
        return self._pods

    async def _serve_read(self, details: Json) -> None:
        found = read_serve_details(details, Fields(self._head.masker, self._pod_names()))
        before, serve = self._serve, self.reporter.event(ServeInspected, **found)
        self._serve = serve
        if before and before != serve and (lost := lost_replicas(before, serve)):
            self._logs.replicas_lost(before, lost)
            self.check_symptoms(Symptom("replica"))
        await self.reporter.serve(serve)
