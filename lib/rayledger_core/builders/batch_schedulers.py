"""What a batch scheduler reads: PodGroups, and the marks on pods."""

import json

from rayledger_core.builders import metadata, submitter
from rayledger_core.kube import nested, quantities
from rayledger_core.ray import batch_schedulers as batch
from rayledger_core.ray.batch_schedulers import PLUGINS, VOLCANO, YUNIKORN, Members, Scheduler
from rayledger_core.ray.model import ClusterSpec, JobSpec
from rayledger_core.ray.model.cluster import MAX_REPLICAS
from rayledger_proto.base import Json
from rayledger_proto.policy import Policy

_SIZE = ("minMember", "minResources")
_PLACE_IN_QUEUE = ("queue", "priorityClassName", "networkTopology")


def pod_group(owner: Json, cluster: Json, *, scheduler: str, empty: bool = False, with_submitter: bool = False) -> Json:
    """`owner` is the cluster itself, or under Volcano its RayJob. An empty PodGroup holds no quota."""
    chosen = batch.SCHEDULERS[scheduler]
    gang = [] if empty else batch.gang_of(ClusterSpec.at(cluster, "spec"))
    # The submitter is made only once the cluster runs, so the gang must not wait for it.
    reserved = [*gang, _submitter(owner, cluster)] if with_submitter else gang
    spec: Json = {
        "minMember": min(sum(each.size for each in gang), MAX_REPLICAS),
        "minResources": batch.requests_of(reserved),
    }
    own_labels = metadata.origin_labels(owner) if owner.get("kind") == "RayJob" else metadata.cluster_labels(owner)
    annotations = metadata.inheritable(owner, "annotations") if chosen is VOLCANO else {}
    group = metadata.child(owner, chosen.pod_group_kind, batch.pod_group_name(chosen, owner), own_labels, annotations)
    return group | {"spec": spec | (_place_in_queue(owner) if chosen is VOLCANO else {})}


def _place_in_queue(owner: Json) -> Json:
    own = nested.strings(owner, "metadata", "labels")
    spec: Json = {"queue": own.get(VOLCANO.queue_label), "priorityClassName": own.get(batch.PRIORITY_CLASS)}
    if batch.TOPOLOGY_MODE in own and not any(batch.topology_problems(own)):
        tier = {"highestTierAllowed": int(own[batch.TOPOLOGY_TIER])} if batch.TOPOLOGY_TIER in own else {}
        spec["networkTopology"] = {"mode": own[batch.TOPOLOGY_MODE]} | tier
    return {key: value for key, value in spec.items() if value}


def updated_pod_group_spec(live: Json, built: Json) -> Json:
    """The size follows the cluster. A gang changes its queue only while it holds nothing of it."""
    spec, wanted = nested.mapping(live, "spec"), built["spec"]
    if _size(spec) != _size(wanted):
        spec = spec | nested.only(wanted, *_SIZE)
    enqueued = nested.string(live, "status", "phase") not in ("", "Pending")
    holds_quota = enqueued and nested.integer(live, "spec", "minMember") > 0
    for key, value in () if holds_quota else nested.only(wanted, *_PLACE_IN_QUEUE).items():
        spec = spec | {key: nested.mapping(spec, key) | value if isinstance(value, dict) else value}
    return spec


def _size(spec: Json) -> tuple[int, Json]:
    """The scheduler writes the whole object back, without zeros and with quantities in its own form."""
    amounts = {name: quantities.parse(amount) for name, amount in nested.mapping(spec, "minResources").items()}
    return nested.integer(spec, "minMember"), {name: amount for name, amount in amounts.items() if amount}


def schedule(pod: Json, source: Json, cluster: Json, group: str, scheduling: Json | None) -> None:
    """Gives a pod, or a template, to the scheduler. `source` is the cluster, or for a submitter the RayJob."""
    if not scheduling:
        return
    scheduler = batch.SCHEDULERS[scheduling["scheduler"]]
    own = nested.strings(source, "metadata", "labels")
    marks = {
        scheduler.pod_queue_label: own.get(scheduler.queue_label),
        batch.PRIORITY_CLASS: own.get(batch.PRIORITY_CLASS) if scheduler is VOLCANO else "",
        batch.POD_APP_ID: scheduling["application"],
    }
    if scheduler is PLUGINS and scheduling["gang"] and group != batch.SUBMITTER_GROUP:
        marks[batch.POD_GROUP] = batch.pod_group_name(scheduler, cluster)
    pod["spec"]["schedulerName"] = scheduler.scheduler_name
    pod["metadata"]["labels"] |= {key: value for key, value in marks.items() if value}
    if scheduling["gang"] and (annotations := _gang_annotations(scheduler, cluster, group)):
        pod["metadata"]["annotations"] = nested.mapping(pod, "metadata", "annotations") | annotations


def _gang_annotations(scheduler: Scheduler, cluster: Json, group: str) -> dict[str, str]:
    if scheduler is VOLCANO:
        return {batch.GROUP_NAME: batch.pod_group_name(scheduler, cluster), batch.TASK_SPEC: group}
    if scheduler is not YUNIKORN:
        return {}
    given = nested.annotation(cluster, batch.TASK_GROUPS)
    return {
        batch.TASK_GROUPS: given or _task_groups(batch.gang_of(ClusterSpec.at(cluster, "spec"))),
        batch.TASK_GROUP_NAME: group,
    }


def with_submitter_in_gang(job: Json, cluster: Json, policy: Policy) -> Json:
    """YuniKorn reads the whole gang from its first pod, so a job's cluster must know of the submitter."""
    wanted = policy.batch_scheduler == YUNIKORN.name and batch.asks_for_gang(job)
    if wanted and JobSpec.at(job, "spec").mode == "K8sJobMode" and not nested.annotation(job, batch.TASK_GROUPS):
        gang = [*batch.gang_of(ClusterSpec.at(cluster, "spec")), _submitter(job, cluster)]
        cluster["metadata"]["annotations"][batch.TASK_GROUPS] = _task_groups(gang)
    return cluster


def _submitter(job: Json, cluster: Json) -> Members:
    pod_spec = nested.mapping(job, "spec", "submitterPodTemplate", "spec") or submitter.default_pod(cluster)
    return Members(batch.SUBMITTER_GROUP, 1, pod_spec)


def _task_groups(gang: list[Members]) -> str:
    """YuniKorn ignores the whole list if a group in it has no member."""
    groups = []
    for each in gang:
        placement = nested.only(each.pod_spec, "nodeSelector", "affinity", "tolerations")
        resources = batch.requests_of([each._replace(size=1)])
        groups.append(
            {"name": each.group, "minMember": each.size, "minResource": resources}
            | {key: value for key, value in placement.items() if value}
        )
    return json.dumps(groups, separators=(",", ":"), sort_keys=True)
