"""The RayCluster planner."""

from rayledger_core.builders.metadata import head_labels
from rayledger_core.planners import relabelling
from rayledger_core.planners.cluster import children, finalize, head, status, workers
from rayledger_core.planners.cluster.desired_spec import wanted_of
from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.ray import labels, specs


def plan(draft: PlanBuilder) -> None:
    cluster = draft.owner
    if paused := draft.paused_by():
        draft.report_pause(paused)
        status.write(draft, wanted_of(draft, valid=not draft.check_spec()))
        return
    if cluster.deleted_at:
        finalize.plan(draft)
        return
    wanted = wanted_of(draft, valid=not draft.check_spec())
    cleans_up = wanted is not None and draft.policy.redis_cleanup and specs.fault_tolerant(wanted.body)
    if cleans_up and labels.REDIS_CLEANUP_FINALIZER not in cluster.finalizers:
        draft.set_finalizer(
            labels.REDIS_CLEANUP_FINALIZER, present=True, because="its data in Redis must not outlive it"
        )
        status.write(draft, wanted)
        return
    if wanted:
        children.plan(draft, wanted)
    if status.suspending(cluster):
        # The condition comes first: it makes a suspension finish even if the flag is flipped back.
        if cluster.holds(status.SUSPENDING) or cluster.holds(status.SUSPENDED) or "conditions" in draft.memory.pruned:
            draft.delete("suspend", "Pod", "the cluster is suspended", list(draft.view.objects.pods(cluster)))
    elif wanted:
        head.plan(draft, wanted)
        workers.plan(draft, wanted)
        if pod := draft.view.objects.head(cluster):
            relabelling.restore(draft, pod, head_labels(wanted.body, draft.policy))
    status.write(draft, wanted)
