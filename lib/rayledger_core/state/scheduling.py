"""Which batch scheduler a cluster's next pods get.

A gang cannot be joined or left one pod at a time: a lone pod would wait for ever for members that run elsewhere. So a
cluster keeps the scheduler of the pods that it has, and `--batch-scheduler` applies once it has none.
"""

from dataclasses import dataclass

from rayledger_core.kube import nested
from rayledger_core.ray import batch_schedulers as batch
from rayledger_core.ray.batch_schedulers import KAI, PLUGINS, VOLCANO, YUNIKORN, Scheduler
from rayledger_core.ray.validation import Problem
from rayledger_core.state.objects import KubeObject, Pod, RayCluster, RayCronJob, RayJob, RayObject
from rayledger_core.state.view import View
from rayledger_proto.base import Json
from rayledger_proto.policy import Policy


@dataclass(frozen=True)
class Scheduling:
    scheduler: Scheduler
    gang: bool
    application: str = ""
    """YuniKorn's application ID."""

    @property
    def pod_group_kind(self) -> str:
        return self.scheduler.pod_group_kind if self.gang else ""


def scheduling_of(view: View, cluster: RayCluster, policy: Policy) -> Scheduling | None:
    """None for Kubernetes' default scheduler, or whichever the templates name."""
    configured = batch.SCHEDULERS.get(policy.batch_scheduler)
    if pod := _leading_pod(view, cluster):
        found = scheduling_of_pod(pod, cluster)
        return found if found and (found.scheduler is configured or _is_inherited(view, cluster, pod, found)) else None
    if configured is None:
        return None
    gang = configured.always_gang or batch.asks_for_gang(cluster.body)
    return Scheduling(configured, gang, _application(view, cluster, gang=gang) if configured is YUNIKORN else "")


def recipe_params(view: View, owner: RayObject, cluster: RayCluster, policy: Policy) -> Json:
    """For the recipe of one of that cluster's pods, or of the submitter if `owner` is a job."""
    if isinstance(owner, RayJob) and owner.spec.selected_cluster:
        # The others would take the submitter for a gang of the cluster's size.
        alone = Scheduling(YUNIKORN, gang=False, application=owner.labels.get(batch.APP_ID, ""))
        found = alone if policy.batch_scheduler == YUNIKORN.name else None
    else:
        found = scheduling_of(view, cluster, policy)
    if found is None or (found.scheduler is KAI and owner is not cluster):
        return {}
    return {"scheduling": {"scheduler": found.scheduler.name, "gang": found.gang, "application": found.application}}


def scheduling_of_pod(pod: Pod, cluster: RayCluster) -> Scheduling | None:
    """Whoever made it."""
    if (scheduler := batch.BY_SCHEDULER_NAME.get(pod.scheduler)) is None:
        return None
    name = batch.pod_group_name(scheduler, cluster.body)
    gang = {
        VOLCANO: pod.annotations.get(batch.GROUP_NAME) == name,
        YUNIKORN: batch.TASK_GROUPS in pod.annotations,
        KAI: True,
        PLUGINS: pod.labels.get(batch.POD_GROUP) == name,
    }[scheduler]
    return Scheduling(scheduler, gang, pod.labels.get(batch.POD_APP_ID, "") if scheduler is YUNIKORN else "")


def pod_group_of(view: View, scheduler: Scheduler, owner: RayObject) -> KubeObject | None:
    """KubeRay does not make a cluster the controller of the PodGroup of scheduler-plugins, so any reference counts."""
    found = view.objects.named(scheduler.pod_group_kind, owner.namespace, batch.pod_group_name(scheduler, owner.body))
    if found is None:
        return None
    uids = (nested.string(each, "uid") for each in nested.sequence(found.body, "metadata", "ownerReferences"))
    return found if view.objects.is_made_for(found, owner) or owner.uid in uids else None


def pod_group_owner(view: View, scheduler: Scheduler, cluster: RayCluster) -> RayObject:
    job = view.objects.parent(cluster, RayJob)
    return job if job and scheduler is VOLCANO else cluster


def refusals(view: View, owner: RayObject, policy: Policy) -> list[Problem]:
    """Only of what has yet to start, so that a new setting stops nothing. A service's are found on its cluster."""
    if policy.batch_scheduler == "none" or not owner.usable:
        return []
    if isinstance(owner, RayJob):
        waits = owner.status.deployment_status in ("", "ValidationFailed", "Initializing")
        is_new = waits and not view.objects.children(owner, RayCluster)
    else:
        # A refused run would stay, and all of them would start at once if the setting changed.
        is_new = isinstance(owner, RayCronJob) or (isinstance(owner, RayCluster) and _leading_pod(view, owner) is None)
    return list(batch.refusals(owner, policy.batch_scheduler)) if is_new else []


def mismatch(view: View, cluster: RayCluster, policy: Policy) -> str:
    """How the cluster's scheduler differs from what its labels or the setting ask for. Empty if it does not."""
    found, asked = scheduling_of(view, cluster, policy), batch.scheduler_labels(cluster.body)
    used, configured = found.scheduler if found else None, batch.SCHEDULERS.get(policy.batch_scheduler)
    if used and used is not configured:
        return (
            f"its pods run under {used.title}, and so will their replacements, but --batch-scheduler is "
            f"{policy.batch_scheduler}; set it to {used.name}, or a cluster that starts anew will not"
        )
    if configured and not used:
        return (
            f"its pods were not made for {configured.title}, so their replacements are not either; "
            "that changes when the cluster starts anew"
        )
    unmet = [key for key, needs in asked.items() if used is None or needs not in (None, used)]
    if (
        not unmet
        or refusals(view, cluster, policy)
        or (used is None and cluster.spec.head.pod_spec.get("schedulerName"))
    ):
        return ""
    needed = next((each.name for key in unmet if (each := asked[key])), "a batch scheduler")
    effect = "has no effect" if used else "has no effect, and pods are scheduled one by one, outside any queue"
    return f"the label {unmet[0]} {effect}: --batch-scheduler is {policy.batch_scheduler}, and it needs {needed}"


def _leading_pod(view: View, cluster: RayCluster) -> Pod | None:
    live = (pod for pod in view.objects.pods(cluster) if not pod.deleted_at and not pod.dead)
    return min(live, key=lambda pod: (not pod.is_head, pod.created), default=None)


def _is_inherited(view: View, cluster: RayCluster, pod: Pod, found: Scheduling) -> bool:
    """Whether an operator gave the pod its scheduler, and not its template or a webhook, and that is still there."""
    group = cluster.spec.groups_by_name.get(pod.group, cluster.spec.head)
    asked = batch.scheduler_labels(cluster.body) or (found.scheduler is VOLCANO and found.gang)
    installed = not found.pod_group_kind or view.covers(found.pod_group_kind, cluster.namespace)
    return bool(asked) and installed and group.pod_spec.get("schedulerName") != pod.scheduler


def _application(view: View, cluster: RayCluster, *, gang: bool) -> str:
    """YuniKorn reserves room only when an application begins, so no two gangs may share one."""
    given, chain = cluster.labels.get(batch.APP_ID, ""), view.objects.owner_chain(cluster)
    in_template = nested.strings(cluster.spec.head, "template", "metadata", "labels").keys()
    if not gang or (not given and in_template & {batch.APP_ID, batch.POD_APP_ID}):
        return given
    top = chain[-1]
    is_only_cluster = top is cluster or (isinstance(top, RayJob) and not top.status.failed)
    return given if given and is_only_cluster else cluster.name
