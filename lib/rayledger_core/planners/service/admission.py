"""A RayService under Kueue, which suspends `spec.rayClusterConfig` and writes placement into its templates.

The service has clusters only while it is admitted. Kueue's writes are no release: the revisions move with them.
"""

from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.planners.service import revisions
from rayledger_core.ray import kueue
from rayledger_core.ray.kinds import KUEUE_WORKLOAD
from rayledger_core.state import RayCluster, RayService, queues
from rayledger_core.state.revisions import Revisions
from rayledger_core.state.rollout import BuiltFrom


def is_suspended(plan: PlanBuilder[RayService]) -> bool:
    return queues.awaits_admission(plan.owner) and queues.is_under_kueue(plan.view, plan.owner)


def give_up_clusters(plan: PlanBuilder[RayService]) -> bool:
    """Deletes the clusters that have no quota. True if there is nothing else to do until they are gone or it has some.

    Kueue frees the quota only once the service is not `Ready`, and never resumes a cluster that it has suspended.
    """
    service, suspended = plan.owner, is_suspended(plan)
    if not (suspended or kueue.is_admitted(service.cluster_spec)):
        return False
    clusters = [each for each in plan.objects.children(service, RayCluster) if not each.deleted_at]
    evicted = suspended and not _keeps_quota(plan)
    lost = [each for each in clusters if each.spec.suspend or (evicted and kueue.is_admitted(each.spec))]
    plan.delete(lost, lane="evicted", noun="RayCluster", because="Kueue has not admitted it")
    if wait := queues.admission_wait(plan.view, service):
        plan.wait(queues.QUEUED, f"it waits in {wait.place}")
        record = Revisions.of(plan.objects, service)
        if record.latest:
            record = record.with_revision(record.latest.model_copy(update={"queued": True}))
            revisions.write(plan, record, "Kueue has suspended it", valid=False)
    return lost == clusters and (suspended or bool(lost))


def _keeps_quota(plan: PlanBuilder[RayService]) -> bool:
    """Applying a manifest again may set `suspend`, which Kueue then clears at once."""
    if not plan.view.covers(KUEUE_WORKLOAD, plan.owner.namespace):
        return kueue.is_admitted(plan.owner.cluster_spec)
    workload = queues.workload_of(plan.view, plan.owner)
    return workload is not None and workload.holds("Admitted") and not workload.holds("Evicted")


def as_admitted(service: RayService, record: Revisions) -> Revisions:
    """If only an admission has changed the latest revision's pods, those of all that share them change with it."""
    latest = record.latest
    if latest is None or service.cluster_spec.suspend or not kueue.is_admitted(service.cluster_spec):
        return record
    now, unadmitted = BuiltFrom.of(service), kueue.digest_without_admission(service.body)
    by_kueue = (latest.queued or service.manager == kueue.MANAGER) and latest.unadmitted == unadmitted
    if not (by_kueue or latest.cluster.same_but_for_size(now)):
        return record
    hashes = now.model_dump(include={"base", "groups", "soft"})
    for each in record.items:
        if each.cluster.same_but_for_size(latest.cluster):
            fields = {"cluster": each.cluster.model_copy(update=hashes), "unadmitted": unadmitted, "queued": False}
            record = record.with_revision(each.model_copy(update=fields))
    return record
