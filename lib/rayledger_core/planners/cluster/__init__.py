"""The RayCluster planner."""

from rayledger_core import labels, specs
from rayledger_core.builders.metadata import head_labels
from rayledger_core.planners import relabelling
from rayledger_core.planners.cluster import companions, head, report, teardown, workers
from rayledger_core.planners.cluster.wanted import wanted_of
from rayledger_core.planners.draft import Draft


def plan(draft: Draft) -> None:
    cluster = draft.owner
    if paused := draft.paused_by():
        draft.report_pause(paused)
        report.write(draft, wanted_of(draft, valid=not draft.check_spec()))
        return
    if cluster.deleted_at:
        teardown.plan(draft)
        return
    wanted = wanted_of(draft, valid=not draft.check_spec())
    cleans_up = wanted is not None and draft.policy.redis_cleanup and specs.fault_tolerant(wanted.body)
    if cleans_up and labels.REDIS_CLEANUP_FINALIZER not in cluster.finalizers:
        draft.set_finalizer(
            labels.REDIS_CLEANUP_FINALIZER, present=True, because="its data in Redis must not outlive it"
        )
        report.write(draft, wanted)
        return
    if wanted:
        companions.plan(draft, wanted)
    if report.suspending(cluster):
        # The condition comes first: it makes a suspension finish even if the flag is flipped back.
        if cluster.holds(report.SUSPENDING) or cluster.holds(report.SUSPENDED) or "conditions" in draft.memory.pruned:
            draft.delete("suspend", "Pod", "the cluster is suspended", list(draft.view.objects.pods(cluster)))
    elif wanted:
        head.plan(draft, wanted)
        workers.plan(draft, wanted)
        if pod := draft.view.objects.head(cluster):
            relabelling.restore(draft, pod, head_labels(wanted.body, draft.policy))
    report.write(draft, wanted)
