"""A RayCluster's status."""

import re

from rayledger_core.planners import status_writer
from rayledger_core.planners.cluster.desired_spec import DesiredSpec
from rayledger_core.planners.cluster.pods import report_pending_edit, trouble
from rayledger_core.planners.plan_builder import PlanBuilder, Reason
from rayledger_core.planners.status_writer import Condition, Conditions
from rayledger_core.ray import labels, names, resources, specs
from rayledger_core.state import KubeObject, Pod
from rayledger_core.state.objects import format_time, mapping
from rayledger_proto.base import Json

PROVISIONED = "RayClusterProvisioned"
SUSPENDING = "RayClusterSuspending"
SUSPENDED = "RayClusterSuspended"
_ON_THE_WAY = ("HeadPodNotReady", "WorkersNotReady")
_POD_FAILURE = re.compile(r"Failed(Create|Delete)(Head|Worker|)Pod")


def suspending(cluster: KubeObject) -> bool:
    return cluster.spec.get("suspend") is True or cluster.holds(SUSPENDING)


def provisioned(cluster: KubeObject) -> bool:
    """Whether all its pods have been ready together since it was created or resumed."""
    return cluster.holds(PROVISIONED) or cluster.status.get("state") == "ready"


def write(draft: PlanBuilder, wanted: DesiredSpec | None) -> None:
    cluster = draft.owner
    everyone = draft.view.objects.pods(cluster)
    head = draft.view.objects.head(cluster)
    workers = [pod for pod in everyone if pod.is_worker and not pod.deleted_at]
    if wanted:
        report_pending_edit(draft, wanted, everyone)
    stopping = suspending(cluster)
    suspended = stopping and not everyone
    if stopping and not suspended:
        draft.wait("Suspending", f"{len(everyone)} pods are still there")
    unready = None if stopping else _unready(draft, wanted, head, workers)
    ready = not stopping and unready is None
    if unready and not _only_idle_workers(cluster, workers, unready):
        draft.wait(unready.reason, unready.message)

    fields = _state(draft, "suspended" if suspended else "ready" if ready else None) | _head(draft, wanted, head)
    fields["availableWorkerReplicas"] = sum(pod.phase == "Running" for pod in workers) or None
    fields["readyWorkerReplicas"] = sum(pod.ready for pod in workers) or None
    if wanted:
        fields |= _sizes(wanted)
    has_been_ready = ready or (provisioned(cluster) and not suspended)
    healthy = not draft.stalls and all(each.reason in _ON_THE_WAY for each in draft.waits)
    draft.starting = healthy and not has_been_ready and not stopping
    failure = next((each for each in draft.waits if _POD_FAILURE.fullmatch(each.reason)), None)
    conditions: Conditions = {
        "HeadPodReady": _head_ready(head),
        PROVISIONED: Condition(
            has_been_ready, "AllPodRunningAndReadyFirstTime" if has_been_ready else "RayClusterPodsProvisioning"
        ),
        SUSPENDING: Condition(stopping and not suspended, SUSPENDING),
        SUSPENDED: Condition(suspended, SUSPENDED),
        "ReplicaFailure": Condition(True, _kuberay_reason(failure.reason), failure.message) if failure else None,
        "Ready": None if suspended else _ready(ready, unready),
        "PodsOutdated": _outdated(wanted, everyone),
    }
    status_writer.write(draft, fields, conditions | status_writer.progress(draft))


def _unready(draft: PlanBuilder, wanted: DesiredSpec | None, head: Pod | None, workers: list[Pod]) -> Reason | None:
    for pod in filter(None, (head, *workers)):
        if not pod.ready and (found := trouble(pod)):
            draft.announce(found.reason, found.message, key=pod.group)
            return found
    if head is None:
        return Reason("HeadPodNotFound", "the cluster has no head")
    if not head.ready:
        return Reason("HeadPodNotReady", f"{head.name} is not ready")
    for group in wanted.groups if wanted else ():
        if sum(pod.group == group.name for pod in workers) < group.wanted_replicas * group.hosts:
            return Reason("WorkersMissing", f"group {group.name} has fewer pods than it should")
    if waiting := [pod for pod in workers if not pod.ready]:
        return Reason("WorkersNotReady", f"{len(waiting)} of {len(workers)} workers are not ready")
    return None


def _only_idle_workers(cluster: KubeObject, workers: list[Pod], unready: Reason) -> bool:
    """A RayService's worker stays unready until it gets a Serve replica. That is not work in progress."""
    serves = cluster.labels.get(labels.ORIGIN_KIND) == "RayService"
    return serves and unready.reason == "WorkersNotReady" and all(pod.phase == "Running" for pod in workers)


def _ready(ready: bool, unready: Reason | None) -> Condition:
    if ready:
        return Condition(True, "AllPodsReady")
    return Condition(False, unready.reason, unready.message) if unready else Condition(False, "Suspending")


def _state(draft: PlanBuilder, state: str | None) -> Json:
    """`state` keeps its last value when pods fail: Kueue would evict a cluster that left `ready`."""
    seen = draft.owner.status
    if state is None or state == seen.get("state"):
        return {}
    times = mapping(seen.get("stateTransitionTimes")) | {state: format_time(draft.now)}
    return {"state": state, "stateTransitionTimes": times}


def _head(draft: PlanBuilder, wanted: DesiredSpec | None, head: Pod | None) -> Json:
    name = names.head_service(wanted.body if wanted else draft.owner.body)
    service = draft.view.objects.named("Service", draft.owner.ref.namespace, name)
    pod_ip = (head and head.ip) or None
    fields: Json = {"podName": head and head.name, "podIP": pod_ip}
    if service is None or draft.view.objects.parent(service) is not draft.owner:
        return {"head": fields, "endpoints": None}
    address = service.spec.get("clusterIP")
    fields |= {"serviceName": name, "serviceIP": pod_ip if address == "None" else address}
    ports = service.spec.get("ports") or ()
    endpoints = {port["name"]: str(port.get("nodePort") or port["targetPort"]) for port in ports if "name" in port}
    return {"head": fields, "endpoints": endpoints}


def _sizes(wanted: DesiredSpec) -> Json:
    groups = [group for group in wanted.groups if not group.suspended]
    counts = {
        "desiredWorkerReplicas": sum(group.wanted_replicas * group.hosts for group in groups),
        "minWorkerReplicas": sum(group.min_replicas * group.hosts for group in groups),
        "maxWorkerReplicas": sum(group.max_replicas * group.hosts for group in groups),
    }
    sizes: Json = {field: min(number, specs.MAX_REPLICAS) or None for field, number in counts.items()}
    return sizes | resources.desired_resources(wanted.spec)


def _head_ready(head: Pod | None) -> Condition:
    if head is None:
        return Condition(False, "HeadPodNotFound", "the cluster has no head")
    if head.ready:
        return Condition(True, "HeadPodRunningAndReady")
    if found := trouble(head):
        return Condition(False, found.reason, found.message)
    doing = "has run its job" if any(each.terminated for each in head.containers) else "is starting"
    return Condition(False, "ContainersNotReady", f"{head.name} {doing}")


def _kuberay_reason(reason: str) -> str:
    return "FailedDeleteAllPods" if reason == "FailedDeletePod" else reason


def _outdated(wanted: DesiredSpec | None, everyone: list[Pod]) -> Condition | None:
    groups = sorted({pod.group for pod in everyone if wanted and not pod.deleted_at and wanted.outdated(pod)})
    if not groups:
        return None
    message = (
        f"pods of {', '.join(groups)} run an earlier template. Delete them, "
        f"or have workers replaced with the annotation {labels.ROLLING_UPDATE}."
    )
    return Condition(True, "TemplateChanged", message)
