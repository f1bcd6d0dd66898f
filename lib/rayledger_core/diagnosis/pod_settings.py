"""Which group of the manifest a pod comes from, and how an edit of that group reaches it."""

from rayledger_core.causes.pod_settings import Group, groups_of
from rayledger_core.diagnosis.context import ClusterContext
from rayledger_core.ray import labels
from rayledger_core.ray.model import GroupSpec
from rayledger_core.state import Pod, RayObject


def group_named(cluster: ClusterContext, name: str, *, head: bool) -> Group:
    """A group that has left the spec has an empty one."""
    first, *workers = groups_of(cluster.obj.spec, cluster.owner.ref.kind)
    missing = Group(GroupSpec(), "workerGroupSpecs[]", name or "of workers")
    return first if head else next((each for each in workers if each.worker_group == name), missing)


def group_of(cluster: ClusterContext, pod: Pod) -> Group:
    return group_named(cluster, pod.group, head=pod.is_head)


def after_editing(owner: RayObject, *, head: bool) -> str:
    """What it takes for an edit of a pod template to reach the pods."""
    if owner.ref.kind == "RayJob" and (cron_job := owner.labels.get(labels.CRON_JOB)):
        return f"Make the edit in the jobTemplate of raycronjob/{cron_job}, which its next run is built from."
    if owner.ref.kind == "RayJob":
        return "After an edit, delete the RayJob and create it again, which starts the job from the beginning."
    if owner.ref.kind == "RayService":
        return "An edit of the template rolls out a new cluster."
    lost = "Deleting the head ends the cluster's jobs and actors." if head else "Whatever runs in it is lost."
    return f"After an edit, delete the pod: it keeps its old template. {lost}"
