"""Idle workers that the autoscaler keeps. Ray means to do that, so it is only of note."""

from rayledger_core.causes.error_classes import Cause
from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import ClusterContext
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind
from rayledger_core.diagnosis.text import kubectl, name_workers
from rayledger_core.kube import nested
from rayledger_core.kube.text import clock, sentence, some
from rayledger_core.ray.model import WorkerGroup
from rayledger_proto.inspections import NodeHolder

SCALE_DOWN_BLOCKED = IncidentKind("ScaleDownBlocked", severities=("info",), may_quote_logs=False)


IDLE_TIMEOUT_SECONDS = 60
"""The autoscaler's default."""
SLACK_SECONDS = 30
_OF_SERVE = ("ServeReplica", "ProxyActor", "HTTPProxyActor", "ServeController")


@SCALE_DOWN_BLOCKED.cluster_rule(priority=315)
def scale_down_blocked(cluster: ClusterContext) -> Findings:
    spec = cluster.obj.spec
    if not spec.autoscaling or cluster.history.demand_since:
        return
    default = nested.integer(spec.autoscaler_options, "idleTimeoutSeconds", default=IDLE_TIMEOUT_SECONDS)
    kept = []
    for holder in cluster.inspection.node_holders:
        pod = next((pod for pod in cluster.workers if pod.ip == holder.item.ip), None)
        group = spec.groups_by_name.get(pod.group) if pod else None
        if not (pod and group and (cause := _what_keeps(cluster, group, holder.item))):
            continue
        timeout = nested.integer(group, "idleTimeoutSeconds", default=default)
        if cluster.timer.observed_for(max(holder.at, pod.created), timeout + SLACK_SECONDS):
            kept.append((holder, pod, cause, timeout))
    if not kept:
        return
    (holder, pod, cause, timeout), pods = kept[0], [each[1] for each in kept]
    yield Finding(
        kind=SCALE_DOWN_BLOCKED,
        severity="info",
        since=holder.at,
        summary=sentence(f"worker {pod.name} is idle, and is not scaled down because {cause.why}"),
        impact=(seen(sentence(f"No work is harmed, but the cluster keeps {name_workers(pods)}"), *pods[:3]),),
        cause=(
            seen(
                f"{pod.name} has been idle whenever asked since {clock(holder.at)}. The idle timeout is {timeout}s.",
                holder,
            ),
            (seen if cause.exact else inferred)(f"It stays because {cause.why}.", holder, cluster.obj),
        ),
        remedy=cause.remedy,
        command=kubectl("exec", cluster.head.ref, "-- ray status -v") if cluster.head else "",
        affected=(cluster.ref, *(each.ref for each in pods)),
    )


def _what_keeps(cluster: ClusterContext, group: WorkerGroup, holder: NodeHolder) -> Cause | None:
    """None if the worker is at work, or its group may not shrink."""
    if holder.tasks or any(each.startswith(_OF_SERVE) for each in holder.actors):
        return None
    if group.replicas <= group.min_replicas:
        return None
    if holder.placement_groups:
        why = f"it holds bundles of placement group {some(holder.placement_groups, 2)}"
        return Cause(why, "Call remove_placement_group once the group is not needed. That kills its actors and tasks.")
    if holder.actors:
        why = f"actor {some(holder.actors, 3)} lives there"
        return Cause(
            why, "Let go of those actors or ray.kill them, which loses their state, or place them on the head."
        )
    if holder.object_bytes:
        driver = any(each.startswith("DRIVER") for each in holder.object_references)
        size = f"{holder.object_bytes / 2**20:.3g} MiB" if holder.object_bytes >= 2**20 else "under 1 MiB"
        why = f"it holds {size} of objects that {'the driver' if driver else 'something'} still refers to"
        return Cause(why, "Drop the references once the results are read, or return results by way of storage.")
    if (capacity := cluster.inspection.capacity) and capacity.item.requested:
        why = "a call of request_resources holds the cluster to its size"
        return Cause(why, "Call ray.autoscaler.sdk.request_resources(num_cpus=0) to take that back.", exact=False)
    remedy = "Read the autoscaler's log. Short tasks that run now and then also keep a worker."
    return Cause("of something that Ray does not list", remedy, exact=False)
