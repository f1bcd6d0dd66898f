"""Runs beside one head's poller: watches for symptoms, inspects the cluster, and publishes what is new."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any, TypeVar

import structlog

from rayledger_core.state import Pod, RayCluster
from rayledger_prober.dashboard import DashboardClient
from rayledger_prober.inspection.fields import Fields
from rayledger_prober.inspection.inspection import Inspection
from rayledger_prober.inspection.ray_logs import RayLogs
from rayledger_prober.inspection.schedule import Schedule
from rayledger_prober.inspection.serve import read_serve_details
from rayledger_prober.inspection.symptoms import Need, Symptom, has_waiting, symptoms_of, unhealthy_proxies
from rayledger_proto.base import Json, Payload
from rayledger_proto.inspections import (
    ClusterInspected,
    Inspected,
    LogExcerpt,
    RayLogsInspected,
    ServeInspected,
    UnreadLog,
)
from rayledger_proto.probes import HeadProbed
from rayledger_runtime.bus import TooLarge
from rayledger_runtime.clock import now
from rayledger_runtime.errors import UserError
from rayledger_runtime.service import wait_until_set

log = structlog.get_logger()

E = TypeVar("E", bound=Inspected)

CLUSTERS_AT_ONCE = 8
SHORTEST_TURN = 0.5
"""With CLUSTERS_AT_ONCE, this limits a prober to 16 inspections a second."""
CHECK_SECONDS = 10.0
"""Some symptoms come with time alone."""
LIGHT_LOOK_SECONDS = 20.0, 120.0
"""On a head that has just started, and at the most."""
URGENT_SECONDS = 8.0
SERVE_BYTES_A_SECOND = 5000
MAX_FORMER_PODS = 200
_LONG_RUNNING = timedelta(minutes=2)
_UNANSWERED = ("unreachable", "unauthorized", "proxy-forbidden")


class Inspector:
    def __init__(
        self, head: DashboardClient, publish: Callable[[Payload], Awaitable[object]], turns: asyncio.Semaphore
    ) -> None:
        """`turns` is shared by all the clusters."""
        self._head, self._view, self._publish, self._turns = head, head.context.view, publish, turns
        self.wake = asyncio.Event()
        self._schedule, self._logs = Schedule(), RayLogs()
        self._probe: HeadProbed | None = None
        self._ray_version = ""
        self._pods: dict[str, str] = {}
        self._serve: ServeInspected | None = None
        self._published_serve: ServeInspected | None = None
        self._serve_due = 0.0
        self._state: dict[str, Any] = {}
        self._published_state: dict[str, Any] = {}
        self._unavailable: dict[str, str] = {}
        self._partial: tuple[str, ...] = ()
        self._unread: tuple[UnreadLog, ...] = ()
        self._last_unread: set[str] = set()
        self._trouble: set[tuple[str, str]] = set()
        self._began = time.monotonic()
        self._light_look_due = self._began + LIGHT_LOOK_SECONDS[0]
        pod = self._view.objects.get(head.target.head.uid, Pod)
        started = pod.ray.running_since if pod and pod.ray else None
        self._took_over = bool(started and now() - started > _LONG_RUNNING)
        """Whether another prober may have said that something waits here, which would otherwise stand for ever."""

    @property
    def has_unread_logs(self) -> bool:
        return bool(self._last_unread)

    def republish(self) -> None:
        """For when the history may have been lost."""
        self._published_serve, self._published_state = None, {}

    async def probed(self, probe: HeadProbed, details: Json) -> None:
        """Takes each of the poller's answers, with Serve's whole reply."""
        before, self._probe = self._probe, probe
        self._ray_version = probe.ray_version or self._ray_version
        if probe.serve is not None:
            await self._attempt(lambda: self._serve_read(details))
        if probe != before:
            self._schedule.add(_losses(before, probe), time.monotonic())
            self.wake.set()

    async def run(self) -> None:
        while True:
            self.wake.clear()
            due = time.monotonic() + CHECK_SECONDS
            if self._observe():
                if self._schedule.due_at() <= time.monotonic():
                    await self._in_turn(self._inspect)
                elif self._light_look_due <= time.monotonic() and not self._turns.locked():
                    await self._in_turn(self._look_lightly)
                due = min(due, self._schedule.due_at())
            await asyncio.sleep(SHORTEST_TURN)
            await wait_until_set(self.wake, max(0.0, due - time.monotonic()))

    async def inspect_now(self) -> None:
        """For when the cluster may be gone before its turn comes. Returns within URGENT_SECONDS."""
        self._schedule.add({Symptom("asked")}, time.monotonic())
        if self._observe() and self._schedule.has_allowance(time.monotonic()):
            try:
                async with asyncio.timeout(URGENT_SECONDS):
                    await self._attempt(self._inspect)
            except TimeoutError:
                self._schedule.add({Symptom("asked")}, time.monotonic())

    async def _inspect(self) -> None:
        began = time.monotonic()
        present, changed = self._schedule.symptoms, self._schedule.begin(began)
        # A worker that is no longer surplus must not be reported as held.
        changed = {each._replace(detail=None) if each.need is Need.NODE_HOLDERS else each for each in changed}
        # A service's usual errors would otherwise be published again and again.
        repeats = any(each.need is Need.EVERYTHING for each in changed) or any(
            each.name == "incident" for each in present
        )
        try:
            await self._inspection().run(present | changed, self._serve, self._ray_version, repeats=repeats)
        finally:
            self._schedule.end(began, time.monotonic())

    def _observe(self) -> bool:
        """Returns whether the head can be asked."""
        cluster, probe = self._view.objects.get(self._head.target.cluster.uid, RayCluster), self._probe
        if not (cluster and probe and self._ray_version) or probe.failure in _UNANSWERED:
            return False
        symptoms = symptoms_of(self._view, cluster, probe, now()) | unhealthy_proxies(self._serve)
        if self._last_unread or has_waiting(self._state):
            # Or the history would never learn that it is over.
            symptoms.add(Symptom("waiting"))
        self._schedule.observe(symptoms, time.monotonic())
        return True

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

    async def _look_lightly(self) -> None:
        """Nothing else shows that a job's tasks and actors fail or are stuck. Serve reports its own."""
        began, (shortest, longest) = time.monotonic(), LIGHT_LOOK_SECONDS
        self._light_look_due = began + min(max(shortest, (began - self._began) / 4), longest)
        if self._took_over:
            self._took_over = False
            self._schedule.add({Symptom("took over")}, began)
        if self._head.target.proxy:
            self._light_look_due = math.inf
            return
        if (found := await self._inspection().find_trouble()) - self._trouble:
            self._schedule.add({Symptom("trouble")}, began)
        self._trouble = found
        # Ray reads its whole table of tasks to answer, so a large cluster is asked less often.
        self._light_look_due = max(self._light_look_due, began + 30 * (time.monotonic() - began))

    def _inspection(self) -> Inspection:
        return Inspection(self._head, self._pod_names(), self._logs, self._state_found, self._logs_found)

    def _pod_names(self) -> dict[str, str]:
        """By address. Ray speaks of a pod for a while after it has gone."""
        cluster = self._view.objects.get(self._head.target.cluster.uid)
        live = {pod.ip: pod.name for pod in (self._view.objects.pods(cluster) if cluster else ()) if pod.ip}
        former = [(ip, name) for ip, name in self._pods.items() if ip not in live]
        self._pods = dict(former[-MAX_FORMER_PODS:]) | live
        return self._pods

    async def _serve_read(self, details: Json) -> None:
        fields = Fields(self._head.masker, self._pod_names())
        before, serve = self._serve, self._event(ServeInspected, **read_serve_details(details, fields))
        self._serve = serve
        if before and before != serve and (lost := _lost_replicas(before, serve)):
            self._logs.replicas_lost(before, lost)
            self._schedule.add({Symptom("replica")}, time.monotonic())
            self.wake.set()
        started = serve.controller or serve.deployments or self._published_serve
        if started and serve != self._published_serve and time.monotonic() >= self._serve_due:
            self._published_serve = serve
            self._serve_due = time.monotonic() + len(serve.model_dump_json()) / SERVE_BYTES_A_SECOND
            await self._send(serve)

    async def _state_found(self, found: dict[str, Any], failed: dict[str, str], truncated: set[str]) -> None:
        changed = {name: value for name, value in found.items() if value != self._published_state.get(name)}
        unavailable = {name: why for name, why in self._unavailable.items() if name not in found} | failed
        # An empty list of failures adds nothing to the history.
        news = {name: value for name, value in changed.items() if value or not name.startswith(("dead_", "failed_"))}
        self._state |= found
        self._published_state |= found
        partial = tuple(sorted(set(self._partial) - found.keys() | truncated))
        if news or (unavailable, partial) != (self._unavailable, self._partial):
            self._unavailable, self._partial = unavailable, partial
            await self._send(self._event(ClusterInspected, **news, unavailable=unavailable, partial=partial))

    async def _logs_found(self, excerpts: tuple[LogExcerpt, ...], unread: tuple[UnreadLog, ...] | None) -> None:
        if unread is None:
            unread = self._unread
        else:
            # An agent that is starting, or slow for a moment, fails once.
            before, self._last_unread = self._last_unread, {each.ip for each in unread}
            unread = tuple(each for each in unread if each.ip in before)
        if excerpts or unread != self._unread:
            self._unread = unread
            await self._send(self._event(RayLogsInspected, excerpts=excerpts, unread=unread))

    def _event(self, kind: type[E], **found: Any) -> E:
        target = self._head.target
        cluster = self._view.objects.get(target.cluster.uid)
        owner = self._view.objects.owner_chain(cluster)[-1].uid if cluster else ""
        owner = "" if owner == target.cluster.uid else owner
        return kind(cluster=target.cluster, owner_uid=owner, head=target.head, restarts=target.restarts, **found)

    async def _send(self, event: Inspected) -> None:
        try:
            await self._publish(event)
        except TooLarge:
            log.warning("evidence is larger than NATS's max_payload", type=event.event_type, cluster=event.cluster.name)


def _losses(before: HeadProbed | None, after: HeadProbed) -> set[Symptom]:
    """A node that died or a process that was killed, since the last answer."""
    if before is None:
        return set()
    died = before.nodes is not None and any(not node.alive and node not in before.nodes for node in after.nodes or ())
    killed = any(kill not in before.memory_kills for kill in after.memory_kills)
    return {Symptom("loss")} if died or killed else set()


def _lost_replicas(before: ServeInspected, after: ServeInspected) -> set[str]:
    """Those that stopped for another reason than scaling."""
    triggers = {(each.app, each.name): each.trigger for each in after.deployments}
    staying = {replica.id for each in after.deployments for replica in each.replicas if replica.state != "STOPPING"}
    return {
        replica.id
        for each in before.deployments
        if not any(word in triggers.get((each.app, each.name), "DELETING") for word in ("SCAL", "DELETING"))
        or each.trigger == triggers.get((each.app, each.name))
        for replica in each.replicas
        if replica.state != "STOPPING" and replica.id not in staying and not after.partial
    }
