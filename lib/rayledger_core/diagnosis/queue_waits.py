"""What `why` says of a wait in a queue, and whether anything is wrong with it."""

from collections.abc import Iterator
from datetime import datetime

from rayledger_core.diagnosis.claims import seen
from rayledger_core.diagnosis.context import ClusterContext, OwnerContext
from rayledger_core.kube.text import brief, clock, counted, sentence
from rayledger_core.ray.batch_schedulers import requests_of
from rayledger_core.ray.kinds import KUEUE_WORKLOAD
from rayledger_core.state import RayObject, add_ons, queues, scheduling
from rayledger_core.state.queues import Wait
from rayledger_proto.incidents import Claim

REPORTS_SHOWN = 3


def waits_of(owner: OwnerContext) -> list[tuple[RayObject, Wait]]:
    """Each with what waits: the owner itself, or one of its clusters."""
    if wait := queues.admission_wait(owner.view, owner.obj):
        return [(owner.obj, wait)]
    clusters = owner.rollout.in_use if owner.rollout else owner.all_clusters
    found = ((each, queues.cluster_wait(owner.view, each)) for each in clusters if owner.wanted and not each.deleted_at)
    return [(cluster, wait) for cluster, wait in found if wait]


def wait_of(cluster: ClusterContext) -> Wait | None:
    return queues.cluster_wait(cluster.view, cluster.obj)


def after_queue(owner: OwnerContext, since: datetime) -> datetime:
    """Time in a queue counts towards no limit."""
    ends = (queues.left_queue_at(owner.view, each) for each in (owner.obj, *owner.all_clusters))
    return max(filter(None, (since, *ends)))


def queue_facts(owner: OwnerContext) -> Iterator[Claim]:
    for obj, wait in waits_of(owner):
        yield from wait_claims(owner, obj, wait)
    for cluster in owner.clusters if owner.managed else ():
        if found := scheduling.mismatch(owner.view, cluster.obj, owner.policy):
            yield seen(sentence(f"Cluster {cluster.name}: {found}"), cluster.obj)


def wait_claims(owner: OwnerContext, obj: RayObject, wait: Wait) -> Iterator[Claim]:
    subject = "It" if obj is owner.obj else f"Cluster {obj.name}"
    asked = ", ".join(f"{name} {amount}" for name, amount in requests_of(wait.needs).items())
    pods = counted(sum(each.size for each in wait.needs), "pod") + (f" ({asked} in all)" if asked else "")
    yield seen(f"{subject} has waited in {wait.place} since {clock(wait.since)}, for {pods}.", obj)
    for report in wait.reports[:REPORTS_SHOWN]:
        yield seen(sentence(f"{wait.scheduler} says: {brief(report.text, 300)}"), report.source)
    if wait.scheduler == queues.KUEUE and (why := add_ons.why_unseen(owner.view, obj.namespace, KUEUE_WORKLOAD)):
        yield seen(sentence(f"Kueue's Workload, which says why, cannot be seen: {why}"), obj)
