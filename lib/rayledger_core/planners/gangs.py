"""Keeps the PodGroup of a cluster or a job, and holds pods back until it has the size of their gang."""

from rayledger_core.builders.batch_schedulers import pod_group, updated_pod_group_spec
from rayledger_core.kube import nested
from rayledger_core.planners.plan_builder import DesiredObject, PlanBuilder
from rayledger_core.planners.status_writer import Condition
from rayledger_core.ray import kueue
from rayledger_core.ray.batch_schedulers import PLUGINS, VOLCANO, Scheduler, pod_group_name
from rayledger_core.state import RayCluster, RayJob, RayObject, add_ons, idleness, queues, scheduling
from rayledger_proto.base import Json
from rayledger_proto.jobs import ENDED

MISMATCH = "BatchSchedulerMismatch"


def reconcile_cluster(plan: PlanBuilder[RayCluster], *, restarts: bool) -> None:
    """`restarts` says whether an edit is about to replace all its pods."""
    cluster = plan.owner
    if refused := scheduling.refusals(plan.view, cluster, plan.policy):
        plan.hold_pods("InvalidRayClusterSpec", str(refused[0]))
        return
    for scheduler in (VOLCANO, PLUGINS):
        owner = scheduling.pod_group_owner(plan.view, scheduler, cluster)
        if not _needs_pod_group(plan, scheduler, cluster):
            if owner is cluster:
                _delete_unused(plan, scheduler, [cluster])
            continue
        if owner is cluster and cluster.usable:
            _keep(plan, scheduler, plan.build("pod-group", _params(plan, scheduler, cluster)))
        _hold_pods(plan, scheduler, owner, starts=restarts or not cluster.provisioned)


def reconcile_job(plan: PlanBuilder[RayJob]) -> None:
    """Under Volcano the job's PodGroup follows whichever cluster the job has, and is empty while it has none."""
    job, clusters = plan.owner, plan.objects.children(plan.owner, RayCluster)
    cluster = next((each for each in clusters if each.name == job.status.cluster_name and not each.deleted_at), None)
    report_mismatch(plan, cluster)
    if cluster and _needs_pod_group(plan, VOLCANO, cluster):
        params = _params(plan, VOLCANO, cluster)
        params["with_submitter"] = job.spec.mode == "K8sJobMode" and not (job.status.finished or params["empty"])
        if cluster.usable:
            _keep(plan, VOLCANO, plan.build("pod-group", params, using=cluster))
    elif cluster or plan.policy.batch_scheduler != VOLCANO.name:
        _delete_unused(plan, VOLCANO, clusters)
    elif scheduling.pod_group_of(plan.view, VOLCANO, job):
        _keep(plan, VOLCANO, plan.build("pod-group", {"scheduler": VOLCANO.name, "empty": True}))


def was_evicted(plan: PlanBuilder[RayJob], cluster: RayCluster | None) -> bool:
    """Kueue may suspend a job's cluster before the job, and never resumes it. That is no failed attempt."""
    job, phase = plan.owner, plan.owner.status.deployment_status
    if not (cluster and cluster.spec.suspend and queues.is_under_kueue(plan.view, job)):
        return False
    if phase == "Initializing":
        # Any other cluster began suspended, as where Kueue manages clusters and not jobs. So would the next, for ever.
        admitted = kueue.is_admitted(job.cluster_spec) or queues.workload_of(plan.view, job) is not None
        return admitted and not job.cluster_spec.suspend
    return phase in ("Waiting", "Running") and job.status.job_status not in ENDED


def report_mismatch(plan: PlanBuilder[RayObject], cluster: RayCluster | None) -> None:
    """On the cluster's RayJob or RayService, which is where its user looks."""
    if cluster and (found := scheduling.mismatch(plan.view, cluster, plan.policy)):
        plan.record_event(MISMATCH, f"{cluster.name}: {found}", key=found)


def mismatch_condition(plan: PlanBuilder[RayCluster]) -> Condition | None:
    if not (found := scheduling.mismatch(plan.view, plan.owner, plan.policy)):
        return None
    plan.record_event(MISMATCH, found, key=found)
    return Condition(True, MISMATCH, found)


def _needs_pod_group(plan: PlanBuilder[RayObject], scheduler: Scheduler, cluster: RayCluster) -> bool:
    found = scheduling.scheduling_of(plan.view, cluster, plan.policy)
    return found is not None and found.pod_group_kind == scheduler.pod_group_kind


def _params(plan: PlanBuilder[RayObject], scheduler: Scheduler, cluster: RayCluster) -> Json:
    """Volcano would go on reserving a suspended cluster's quota. scheduler-plugins reserves none."""
    suspended = cluster.spec.suspend or idleness.suspension(plan.objects, cluster) is not None
    empty = scheduler is VOLCANO and suspended and not plan.objects.pods(cluster)
    return {"scheduler": scheduler.name, "empty": empty}


def _keep(plan: PlanBuilder[RayObject], scheduler: Scheduler, desired: DesiredObject) -> None:
    lane, live = str(desired.ref), scheduling.pod_group_of(plan.view, scheduler, plan.owner)
    if live is None:
        if not desired.recipe.params["empty"]:
            plan.create_or_update(desired)
        return
    matches = plan.objects.parent(live) is plan.owner and updated_pod_group_spec(live.body, desired.body) == live.spec
    if not (matches or plan.already_updated(lane, desired, live)):
        update = desired.update(live, lane=lane, because=f"the gang has {desired.body['spec']['minMember']} pods")
        cleans_up = isinstance(plan.owner, RayJob) and (plan.owner.status.finished or desired.recipe.params["empty"])
        plan.do(update.model_copy(update={"noun": "PodGroupCleanup"}) if cleans_up else update)


def _hold_pods(plan: PlanBuilder[RayCluster], scheduler: Scheduler, owner: RayObject, *, starts: bool) -> None:
    """A PodGroup that is still empty, or too small, would let the pods start one by one."""
    cluster, name = plan.owner, pod_group_name(scheduler, owner.body)
    live = scheduling.pod_group_of(plan.view, scheduler, owner)
    if why := add_ons.why_unseen(plan.view, cluster.namespace, scheduler.pod_group_kind):
        # A gang that runs has its PodGroup, which the scheduler can still see.
        if starts:
            plan.hold_pods("WaitingForPodGroup", f"{scheduler.title} needs the PodGroup {name}: {why}")
    elif live is None or live.deleted_at:
        plan.hold_pods("WaitingForPodGroup", f"pods are created once the PodGroup {name} exists")
    elif cluster.usable:
        size = pod_group(cluster.body, cluster.body, scheduler=scheduler.name)["spec"]["minMember"]
        if nested.integer(live.spec, "minMember") < size:
            message = f"pods are created once the PodGroup {name} has minMember {size}"
            # A gang that runs grows only by workers.
            for group in [None] if starts else [*cluster.spec.groups_by_name]:
                plan.hold_pods("WaitingForPodGroup", message, group)


def _delete_unused(plan: PlanBuilder[RayObject], scheduler: Scheduler, clusters: list[RayCluster]) -> None:
    live = scheduling.pod_group_of(plan.view, scheduler, plan.owner)
    pods = (pod for cluster in clusters for pod in plan.objects.pods(cluster))
    if live and all(pod.scheduler != scheduler.scheduler_name for pod in pods):
        plan.delete([live], lane=f"unwanted/{live.kind}", noun="PodGroup", because="no pod belongs to it any more")
