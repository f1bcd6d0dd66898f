"""Takes a RayService's workers out of its Service, and lets their requests end, before they are deleted.

A worker keeps its place in its group meanwhile. So a drain needs no spare pod, and ends if the worker is wanted again.
"""

from datetime import datetime, timedelta

from rayledger_core.kube.text import clock
from rayledger_core.kube.timestamps import format_time, parse_time
from rayledger_core.planners import draining
from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.ray import labels
from rayledger_core.state import Pod, RayCluster, RayService, drains
from rayledger_proto.actions import PatchMetadata

MARKED_AT_ONCE = 100
LOOK_AGAIN = timedelta(seconds=15)
"""An edit of the RayService's annotation does not make its cluster dirty."""


class WorkerDrain:
    def __init__(self, plan: PlanBuilder[RayCluster]) -> None:
        self._plan = plan
        service = plan.objects.parent(plan.owner, RayService)
        self._limit = draining.drain_deadline(service, draining.OF_WORKERS) if service else timedelta(0)
        self._unwanted: set[Pod] = set()
        self._waiting: dict[Pod, str] = {}
        """Each with the reason why it is to go."""

    def delete(self, replicas: list[list[Pod]], lane: str, because: str) -> None:
        """Those that are drained, or need not be. The pods of one replica go together."""
        due: list[Pod] = []
        for replica in replicas:
            self._unwanted.update(replica)
            held = [] if any(pod.dead for pod in replica) else [pod for pod in replica if self._may_have_requests(pod)]
            if all(self._is_overdue(pod) for pod in held):
                for pod in held:
                    seen = drains.of_worker(self._plan.view, self._plan.owner, pod)
                    draining.report_deadline(self._plan, pod, self._limit, seen)
                due += replica
            else:
                self._waiting |= dict.fromkeys(replica, because)
        self._plan.delete(due, lane=lane, noun="WorkerPod", because=because)

    def reconcile(self) -> None:
        """Call it after the last `delete`."""
        plan = self._plan
        staying = [pod for pod in plan.objects.pods(plan.owner) if not (pod.deleted_at or pod in self._unwanted)]
        for pod in staying:
            if drains.mark_of_worker(pod) and not pod.dead:
                self._patch(pod, None, serves=True, because="it is wanted again")
        if not self._waiting:
            return
        # Taking the last endpoints away would only begin the outage sooner.
        serves = not any(pod.ready and pod.labels.get(labels.SERVE) == "true" for pod in staying)
        unmarked = [pod for pod in self._waiting if not _since(pod) or _is_in_service(pod) != serves]
        for pod in unmarked[:MARKED_AT_ONCE]:
            self._patch(pod, _since(pod) or plan.now, serves=serves, because=self._waiting[pod])
        if not unmarked:
            self._await_requests(close=not serves)

    def _await_requests(self, *, close: bool) -> None:
        plan, pods = self._plan, sorted(self._waiting, key=drains.mark_of_worker)
        seen = [drains.of_worker(plan.view, plan.owner, pod) for pod in pods]
        if close:
            lane = f"close/{drains.mark_of_worker(pods[-1])}"
            draining.close_connections(plan, plan.owner, lane, seen, pods)
        for pod, drain in zip(pods, seen, strict=True):
            until = clock((_since(pod) or plan.now) + self._limit)
            plan.wait("DrainingWorkers", f"{pod.name} is kept until {until} at the latest: {drains.describe(drain)}")
        plan.is_due(plan.now + LOOK_AGAIN)

    def _may_have_requests(self, pod: Pod) -> bool:
        view, cluster = self._plan.view, self._plan.owner
        if not (self._limit and pod.ip and pod.ray and pod.ray.running_since):
            return False
        if (drain := drains.of_worker(view, cluster, pod)) and drain.state == "quiet":
            return False
        probe = view.probe(cluster)
        if probe is None or (serve := probe.answer.serve) is None:
            return pod.ready or bool(drains.mark_of_worker(pod))
        deployments = (each for app in serve.apps.values() for each in app.deployments.values())
        return pod.ip in serve.proxies or any(pod.ip in each.replica_ips for each in deployments)

    def _is_overdue(self, pod: Pod) -> bool:
        since = _since(pod)
        return since is not None and self._plan.is_due(since + self._limit)

    def _patch(self, pod: Pod, since: datetime | None, *, serves: bool, because: str) -> None:
        metadata = {
            "labels": {labels.SERVE: str(serves).lower()},
            "annotations": {labels.DRAINING_SINCE: format_time(since) if since else None},
        }
        self._plan.do(PatchMetadata(lane=f"drain/{pod.group}", because=because, target=pod.ref, metadata=metadata))


def _since(pod: Pod) -> datetime | None:
    return parse_time(drains.mark_of_worker(pod))


def _is_in_service(pod: Pod) -> bool:
    return pod.labels.get(labels.SERVE) == "true"
