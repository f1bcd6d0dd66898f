"""Judges whether a retiring cluster, or a worker that is to be deleted, has requests left.

A gauge misses short requests, and every figure is up to an export old. So quiet is proved only by readings of every pod
that show no request, open or finished, for more than two exports after the drain began.
"""

from collections.abc import Mapping
from datetime import datetime, timedelta

from rayledger_core.ray import labels
from rayledger_core.state import Pod, RayCluster, View, drains
from rayledger_prober.requests.activity import Activity
from rayledger_proto.drains import Drain, DrainProbed

QUIET_FOR = timedelta(seconds=24)
FIGURES_EVERY = timedelta(seconds=30)
MAX_WORKERS = 1000
"""In one event. Any others wait for their turn, or for their deadline."""


class DrainWatch:
    def __init__(self) -> None:
        self._began: dict[tuple[str, ...], datetime] = {}
        self._published: tuple[DrainProbed, datetime] | None = None

    @property
    def active(self) -> bool:
        return bool(self._began)

    def republish(self) -> None:
        self._published = None

    def news(self, view: View, cluster: RayCluster, pods: Mapping[Pod, Activity], now: datetime) -> DrainProbed | None:
        """What is to be published, if anything. `pods` are those in which Ray runs."""
        before, self._began = self._began, {}

        def began(*key: str) -> datetime:
            return self._began.setdefault(key, before.get(key, now))

        whole = None
        if mark := drains.mark_of_cluster(view.objects, cluster):
            whole = judge(mark, began(mark), pods, now, whole=True)
        workers: dict[str, Drain] = {}
        for pod in view.objects.pods(cluster):
            if (mark := drains.mark_of_worker(pod)) and len(workers) < MAX_WORKERS:
                since = began(mark, pod.uid, pod.labels.get(labels.SERVE, ""))
                own = {pod: pods[pod]} if pod in pods else {}
                workers[pod.name] = judge(mark, since, own, now, whole=False)
        found = DrainProbed(cluster=cluster.ref, whole=whole, workers=workers)
        if self._published is None:
            due = self.active
        else:
            last, at = self._published
            due = _states(found) != _states(last) or (found != last and now - at >= FIGURES_EVERY)
        if due:
            self._published = found, now
        return found if due else None


def judge(mark: str, began: datetime, pods: Mapping[Pod, Activity], now: datetime, *, whole: bool) -> Drain:
    """Other proxies go on calling a worker's replicas, so for a worker it is enough that they run nothing just now."""
    activities = pods.values()
    left = max(sum(each.in_proxy for each in activities), sum(each.in_replicas for each in activities))
    arriving = any(each.ended_at and now - each.ended_at < QUIET_FOR for each in activities)
    if left or arriving:
        return Drain(mark=mark, state="busy", open=left, arriving=arriving)
    for pod, activity in sorted(pods.items(), key=lambda pair: pair[0].name):
        if activity.problem and not pod.deleted_at:
            return Drain(mark=mark, state="unread", unread=f"{pod.name}: {activity.problem}")
    for each in (each for each in activities if not each.problem):
        times = began, each.first_read_at, each.proxy_busy_at, each.replicas_busy_at if whole else None
        if each.read_at is None or each.read_at - max(filter(None, times)) < QUIET_FOR:
            return Drain(mark=mark, state="settling")
    return Drain(mark=mark, state="quiet")


def _states(probed: DrainProbed) -> object:
    found = {"": probed.whole, **probed.workers}
    return {name: (each.mark, each.state) for name, each in found.items() if each}
