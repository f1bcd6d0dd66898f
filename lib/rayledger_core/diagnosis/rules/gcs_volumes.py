"""Heads that cannot have the volume that holds GCS's state."""

from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import ClusterContext, changed_at
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind
from rayledger_core.diagnosis.gcs_volumes import storage_field, taken_store, volume_wait
from rayledger_core.diagnosis.termination_text import impact_of_missing_pods, unready_workers
from rayledger_core.diagnosis.text import kubectl
from rayledger_core.kube.text import brief, sentence
from rayledger_core.planners.cluster.gcs_volume import CLAIM_FAULT
from rayledger_core.state import RayCluster

GCS_VOLUME_UNAVAILABLE = IncidentKind("GcsVolumeUnavailable", explains=("GcsStoreFault",), may_quote_logs=False)


IN_USE_SECONDS = 10
LEAVING_SECONDS = 60
"""For a head that is being deleted, from the end of its grace period."""
STALLED_SECONDS = 30


@GCS_VOLUME_UNAVAILABLE.cluster_rule(priority=85)
def unavailable(cluster: ClusterContext) -> Findings:
    if cluster.obj.spec.gcs_volume is not None:
        yield from list(_in_use(cluster)) or list(_head_waits(cluster)) or _refused_by_the_operator(cluster)


def _in_use(cluster: ClusterContext) -> Findings:
    objects, head = cluster.view.objects, cluster.head
    if (taken := taken_store(cluster)) is None:
        return
    store, user = taken
    other = user if isinstance(user, RayCluster) else objects.parent(user, RayCluster)
    since = max(cluster.obj.created, user.created, user.deleted_at or user.created)
    leaving = other is None or other.deleted_at or other.spec.suspend
    if not cluster.timer.passed(since, LEAVING_SECONDS if leaving else IN_USE_SECONDS):
        return
    if other and not leaving:
        remedy = (
            f"Remove {storage_field(cluster)}.claimName, so that each cluster gets a claim of its own. "
            f"Or delete {other.ref} to hand its state over: nothing runs until this head is up."
        )
    else:
        remedy = f"Delete {user.name}. If its node is lost, make sure that the node is off, and force-delete it."
    yield Finding(
        kind=GCS_VOLUME_UNAVAILABLE,
        detail="in-use",
        role=cluster.role,
        since=since,
        summary=f"The store on claim {store.claim} is in use by {other.name if other else user.name}.",
        impact=(inferred(f"Cluster {cluster.name} can have no working head meanwhile.", cluster.obj),),
        cause=(
            seen(f"{user.ref} and {cluster.ref} both keep GCS's state on {store.claim}.", user, cluster.obj),
            inferred("RocksDB allows one writer."),
        ),
        remedy=remedy,
        command=kubectl("describe", user.ref) if leaving else kubectl("edit", cluster.owner.ref),
        prevention="Use claimName only for a cluster that never runs beside its successor.",
        affected=(cluster.ref, *([head.ref] if head else [])),
    )


def _head_waits(cluster: ClusterContext) -> Findings:
    head, wait = cluster.head, volume_wait(cluster, cluster.head)
    if head and wait and cluster.timer.passed(wait.since, wait.patience):
        yield Finding(
            kind=GCS_VOLUME_UNAVAILABLE,
            role=cluster.role,
            since=wait.since,
            summary=f"The head waits for GCS's volume: the claim {wait.claim} {wait.what}.",
            impact=impact_of_missing_pods(cluster, [head]),
            cause=(wait.cause,),
            effects=unready_workers(cluster.not_ready_workers, "because there is no working head"),
            remedy=wait.remedy,
            command=f"kubectl -n {head.namespace} describe pvc/{wait.claim} pod/{head.name}",
            affected=(cluster.ref, head.ref),
        )


def _refused_by_the_operator(cluster: ClusterContext) -> Findings:
    """The claim is another's, or an edit cannot be applied to it."""
    stalled, since = cluster.obj.condition("Stalled"), changed_at(cluster.obj, "Stalled")
    if stalled.reason != CLAIM_FAULT or not cluster.owner.managed or volume_wait(cluster, cluster.head):
        return
    if cluster.timer.passed(since, STALLED_SECONDS):
        harm = "The head goes on with the claim as it is." if cluster.head else "No head is created."
        yield Finding(
            kind=GCS_VOLUME_UNAVAILABLE,
            detail="spec",
            since=since,
            summary="The claim for GCS's volume is not what the spec asks for.",
            impact=(seen(harm, cluster.obj),),
            cause=(seen(sentence(brief(stalled.message, 400)), cluster.obj),),
            remedy=f"Make {storage_field(cluster)} and the claim agree. Deleting the claim loses GCS's state.",
            command=kubectl("edit", cluster.owner.ref),
            affected=(cluster.ref,),
        )
