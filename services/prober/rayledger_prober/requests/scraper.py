"""Reads the metrics port of each pod of one cluster. Nothing goes to Serve's own ports."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from rayledger_core.builders.command import METRICS_PORT
from rayledger_core.kube import nested
from rayledger_core.state import Pod, RayCluster
from rayledger_prober.context import ProberContext
from rayledger_prober.requests.activity import Activity
from rayledger_prober.requests.counters import Periods, PodCounters
from rayledger_prober.requests.exposition import Key, read_series
from rayledger_prober.targets import is_on_lost_node
from rayledger_prober.tokens import Token, find_token
from rayledger_prober.transport import Address, NoAnswer, Request
from rayledger_proto.requests import RequestPeriod
from rayledger_runtime.clock import now
from rayledger_runtime.kube import ApiError, Reply
from rayledger_runtime.secret_reader import may_read_secrets

REQUEST = Request("/metrics", {}, timeout=8.0)
PODS_A_ROUND = 32
"""The pods of a larger cluster take turns."""
FAILURES_TO_UNREAD = 4
UNREAD_NAMED = 5
WANTS_TOKEN = b"Unauthorized: Missing authentication token"
TOKEN_RETRY = timedelta(seconds=15)


@dataclass
class _Source:
    counters: PodCounters
    activity: Activity = field(default_factory=Activity)
    asked_at: datetime | None = None
    was_read: bool = False
    failures: int = 0
    problem: str = ""
    token: Token = field(default_factory=Token)
    token_read_at: datetime | None = None

    @property
    def readable(self) -> bool:
        return self.was_read and self.failures < FAILURES_TO_UNREAD


class Scraper:
    def __init__(self, context: ProberContext) -> None:
        self._context = context
        self._began = self._until = now().replace(microsecond=0)
        self._sources: dict[tuple[str, int], _Source] = {}
        """By the pod's UID and its restart count."""
        self._periods = Periods()

    async def sample(self, cluster: RayCluster) -> RequestPeriod:
        """The period since the last sample. What a failed scrape misses is counted by the next that succeeds."""
        pods = {(pod.uid, pod.restarts): pod for pod in self._context.view.objects.pods(cluster) if self._runs_ray(pod)}
        gone = [self._sources.pop(run) for run in self._sources.keys() - pods.keys()]
        lost = sum(n for each in gone for key, n in each.counters.gauges.items() if key.measure == "open")
        for run in pods.keys() - self._sources.keys():
            ray = pods[run].ray
            new = bool(ray and ray.running_since and ray.running_since > self._began)
            self._sources[run] = _Source(PodCounters(from_zero=new))
        turns = sorted(pods, key=lambda run: (not pods[run].is_head, self._sources[run].asked_at or self._began))
        values: Counter[Key] = Counter()
        scrapes = (self._scrape(cluster, pods[run], self._sources[run]) for run in turns[:PODS_A_ROUND])
        for risen in await asyncio.gather(*scrapes):
            values.update(risen)
        readable = [source for source in self._sources.values() if source.readable]
        running = any(key.measure == "running" for source in readable for key in source.counters.gauges)
        for source in readable:
            if not running and source.asked_at:
                source.counters.forget_old_gauges(source.asked_at)
            values.update(source.counters.gauges)
        failing = ((pods[run], it) for run, it in self._sources.items() if it.failures >= FAILURES_TO_UNREAD)
        unread = sorted((pod.name, source.problem) for pod, source in failing if not pod.deleted_at)
        since, self._until = self._until, max(self._until, now().replace(microsecond=0))
        found = {"lost": lost, "unread": dict(unread[:UNREAD_NAMED]), "pods": len(readable)}
        return self._periods.of(values, since, self._until).model_copy(update=found)

    def activities(self, cluster: RayCluster) -> dict[Pod, Activity]:
        """Of every pod that may have requests, including any that `sample` does not read."""
        view, found = self._context.view, {}
        for pod in view.objects.pods(cluster):
            runs = pod.phase == "Running" and pod.ray and pod.ray.running_since and (pod.is_head or pod.is_worker)
            if runs and not is_on_lost_node(view, pod):
                source = self._sources.get((pod.uid, pod.restarts))
                found[pod] = source.activity if source else Activity()
        return found

    def _runs_ray(self, pod: Pod) -> bool:
        """Otherwise its address may be another pod's by now. Every operator declares the port in the pods it makes."""
        running = pod.phase == "Running" and pod.ip and pod.ray and pod.ray.running_since and "metrics" in pod.ray.ports
        return bool(running and (pod.is_head or pod.is_worker)) and not is_on_lost_node(self._context.view, pod)

    async def _scrape(self, cluster: RayCluster, pod: Pod, source: _Source) -> Counter[Key]:
        source.asked_at = now()
        try:
            reply = await self._get(_address(cluster, pod), source)
            if reply.status != 200:
                raise NoAnswer("error", f"its metrics port answered {reply.status}")
            scraped = read_series(reply.body)
        except NoAnswer as error:
            # The address may have passed to another pod, so it has to ask for the token anew.
            source.token = Token(problem=source.token.problem)
            if error.failure in ("timeout", "unreachable"):
                source.token_read_at = None
            source.activity.problem = str(error)
            # A pod that is starting has no metrics yet.
            if source.was_read or pod.ready:
                source.failures, source.problem = source.failures + 1, str(error)
            return Counter()
        source.was_read, source.failures = True, 0
        risen = source.counters.advance(scraped, now())
        source.activity.add(scraped, risen, source.counters.gauges, now())
        # Serve always has something to show on the head, unless Ray's metrics are turned off.
        if pod.is_head and b"ray_serve_" not in reply.body:
            source.activity.problem = "its metrics say nothing of Serve"
        return risen

    async def _get(self, address: Address, source: _Source) -> Reply:
        """Ray 2.61 guards its metrics with its token. A pod is sent only its own, once Ray has asked for it."""
        if not source.token.value:
            reply = await self._context.transport.send(address, REQUEST)
            if (reply.status, reply.body) != (401, WANTS_TOKEN):
                return reply
            if source.token_read_at is None or now() - source.token_read_at >= TOKEN_RETRY:
                source.token, source.token_read_at = await self._token_of(address), now()
            if not source.token.value:
                problem = source.token.problem or "the last request with it failed"
                raise NoAnswer("unauthorized", f"Ray wants a token for its metrics, and {problem}")
        headers = {"x-ray-authorization": f"Bearer {source.token.value}"}
        return await self._context.transport.send(address, replace(REQUEST, headers=headers))

    async def _token_of(self, address: Address) -> Token:
        kube, settings = self._context.kube, self._context.settings
        if not may_read_secrets(settings):
            return await find_token(kube, settings, {})
        try:
            pod = await kube.get("Pod", address.pod.namespace, address.pod.name)
        except ApiError:
            return Token(problem="the pod could not be read from the API server")
        found = nested.string(pod, "metadata", "uid"), nested.string(pod, "status", "podIP")
        if pod is None or found != (address.pod.uid, address.ip):
            return Token(problem="the pod is gone")
        return await find_token(kube, settings, pod)


def _address(cluster: RayCluster, pod: Pod) -> Address:
    group = cluster.spec.head if pod.is_head else cluster.spec.groups_by_name.get(pod.group)
    declared = pod.ray.ports["metrics"] if pod.ray else METRICS_PORT
    port = group.port_param("metrics-export-port", METRICS_PORT) if group else declared
    for container in pod.containers:
        for name, number in container.ports.items():
            if number == port and (container is not pod.ray or name.startswith(("serve", "grpc"))):
                raise NoAnswer("error", f"port {port} is declared for something other than Ray's metrics")
    return Address(pod.ref, pod.ip, port)
