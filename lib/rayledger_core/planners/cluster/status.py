"""A RayCluster's status."""

from rayledger_core.kube.timestamps import format_time
from rayledger_core.planners import gangs, status_writer
from rayledger_core.planners.cluster import idle_termination
from rayledger_core.planners.cluster.desired_spec import DesiredSpec
from rayledger_core.planners.cluster.pods import report_pending_edit, trouble
from rayledger_core.planners.plan_builder import PlanBuilder, Reason
from rayledger_core.planners.status_writer import Condition, Conditions
from rayledger_core.ray import labels, names, resources
from rayledger_core.ray.model.cluster import MAX_REPLICAS
from rayledger_core.state import Pod, RayCluster, Service, idleness
from rayledger_proto.base import Json

SUSPENDING = "RayClusterSuspending"
SUSPENDED = "RayClusterSuspended"
_NORMAL_WHILE_STARTING = ("HeadPodNotReady", "WorkersNotReady")
_REPLICA_FAILURES = {
    "FailedCreateHeadPod": "FailedCreateHeadPod",
    "FailedCreateWorkerPod": "FailedCreateWorkerPod",
    "FailedDeleteHeadPod": "FailedDeleteHeadPod",
    "FailedDeleteWorkerPod": "FailedDeleteWorkerPod",
    "FailedDeletePod": "FailedDeleteAllPods",
}
"""KubeRay's reasons for the `ReplicaFailure` condition, by the reason of our failed action."""


def should_suspend(plan: PlanBuilder[RayCluster]) -> bool:
    cluster = plan.owner
    return cluster.spec.suspend or cluster.holds(SUSPENDING) or idleness.suspension(plan.objects, cluster) is not None


def write(plan: PlanBuilder[RayCluster], desired: DesiredSpec | None) -> None:
    cluster = plan.owner
    pods, head = plan.objects.pods(cluster), plan.objects.head(cluster)
    workers = [pod for pod in pods if pod.is_worker and not pod.deleted_at]
    if desired:
        report_pending_edit(plan, desired, pods)
    suspend = should_suspend(plan)
    suspending, suspended = suspend and bool(pods), suspend and not pods
    unready = Reason("Suspending") if suspend else _why_unready(plan, desired, head, workers)
    if suspending:
        plan.wait("Suspending", f"{len(pods)} pods are still there")
    elif unready and not suspend and not _only_idle_workers(cluster, workers, unready):
        plan.wait(unready.reason, unready.message)
    provisioned = not unready or (cluster.provisioned and not suspended)
    healthy = not plan.stalls and all(each.reason in _NORMAL_WHILE_STARTING for each in plan.waits)
    plan.starting = healthy and not provisioned and not suspend

    fields = {
        **_state_fields(plan, "suspended" if suspended else None if unready else "ready"),
        **_head_fields(plan, desired, head),
        "availableWorkerReplicas": sum(pod.phase == "Running" for pod in workers) or None,
        "readyWorkerReplicas": sum(pod.ready for pod in workers) or None,
        **(_size_fields(desired) if desired else {}),
    }
    ready = Condition(False, unready.reason, unready.message) if unready else Condition(True, "AllPodsReady")
    conditions: Conditions = {
        "HeadPodReady": _head_pod_ready(head),
        "RayClusterProvisioned": Condition(
            provisioned, "AllPodRunningAndReadyFirstTime" if provisioned else "RayClusterPodsProvisioning"
        ),
        SUSPENDING: Condition(suspending, SUSPENDING),
        SUSPENDED: Condition(suspended, SUSPENDED),
        "ReplicaFailure": _replica_failure(plan.waits),
        "Ready": None if suspended else ready,
        gangs.MISMATCH: gangs.mismatch_condition(plan),
        "PodsOutdated": _pods_outdated(desired, pods) if desired else None,
    }
    status_writer.write(plan, fields, conditions | idle_termination.conditions(plan))


def _why_unready(
    plan: PlanBuilder[RayCluster], desired: DesiredSpec | None, head: Pod | None, workers: list[Pod]
) -> Reason | None:
    for pod in filter(None, (head, *workers)):
        if not pod.ready and (found := trouble(pod)):
            plan.record_event(found.reason, found.message, key=pod.group)
            return found
    if head is None:
        return Reason("HeadPodNotFound", "the cluster has no head")
    if not head.ready:
        return Reason("HeadPodNotReady", f"{head.name} is not ready")
    for group in desired.groups if desired else ():
        if sum(pod.group == group.name for pod in workers) < group.wanted_pods:
            return Reason("WorkersMissing", f"group {group.name} has fewer pods than it should")
    if waiting := [pod for pod in workers if not pod.ready]:
        return Reason("WorkersNotReady", f"{len(waiting)} of {len(workers)} workers are not ready")
    return None


def _only_idle_workers(cluster: RayCluster, workers: list[Pod], unready: Reason) -> bool:
    """A RayService's worker stays unready until it gets a Serve replica. That is not work in progress."""
    serves = cluster.creator_kind == "RayService"
    return serves and unready.reason == "WorkersNotReady" and all(pod.phase == "Running" for pod in workers)


def _state_fields(plan: PlanBuilder[RayCluster], state: str | None) -> Json:
    """`state` keeps its last value when pods fail, because Kueue would evict a cluster that left `ready`."""
    status = plan.owner.status
    if state is None or state == status.state:
        return {}
    return {"state": state, "stateTransitionTimes": status.state_transition_times | {state: format_time(plan.now)}}


def _head_fields(plan: PlanBuilder[RayCluster], desired: DesiredSpec | None, head: Pod | None) -> Json:
    name = names.head_service(desired.body if desired else plan.owner.body)
    service = plan.objects.named(Service, plan.owner.namespace, name)
    pod_ip = (head and head.ip) or None
    fields: Json = {"podName": head and head.name, "podIP": pod_ip}
    if service is None or plan.objects.parent(service) is not plan.owner:
        return {"head": fields, "endpoints": None}
    address = service.spec.get("clusterIP")
    fields |= {"serviceName": name, "serviceIP": pod_ip if address == "None" else address}
    ports = service.spec.get("ports") or ()
    endpoints = {port["name"]: str(port.get("nodePort") or port["targetPort"]) for port in ports if "name" in port}
    return {"head": fields, "endpoints": endpoints}


def _size_fields(desired: DesiredSpec) -> Json:
    groups = [group for group in desired.groups if not group.suspended]
    counts = {
        "desiredWorkerReplicas": sum(group.wanted_pods for group in groups),
        "minWorkerReplicas": sum(group.min_replicas * group.hosts for group in groups),
        "maxWorkerReplicas": sum(group.max_replicas * group.hosts for group in groups),
    }
    sizes: Json = {field: min(number, MAX_REPLICAS) or None for field, number in counts.items()}
    return sizes | resources.desired_resources(desired.spec)


def _head_pod_ready(head: Pod | None) -> Condition:
    if head is None:
        return Condition(False, "HeadPodNotFound", "the cluster has no head")
    if head.ready:
        return Condition(True, "HeadPodRunningAndReady")
    if found := trouble(head):
        return Condition(False, found.reason, found.message)
    doing = "has run its job" if any(each.terminated for each in head.containers) else "is starting"
    return Condition(False, "ContainersNotReady", f"{head.name} {doing}")


def _replica_failure(waits: list[Reason]) -> Condition | None:
    failure = next((each for each in waits if each.reason in _REPLICA_FAILURES), None)
    return Condition(True, _REPLICA_FAILURES[failure.reason], failure.message) if failure else None


def _pods_outdated(desired: DesiredSpec, pods: list[Pod]) -> Condition | None:
    groups = sorted({pod.group for pod in pods if not pod.deleted_at and desired.is_outdated(pod)})
    if not groups:
        return None
    message = (
        f"pods of {', '.join(groups)} run an earlier template. Delete them, "
        f"or have workers replaced with the annotation {labels.ROLLING_UPDATE}."
    )
    return Condition(True, "TemplateChanged", message)
