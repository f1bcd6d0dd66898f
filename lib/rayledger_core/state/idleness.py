"""Whether a cluster is idle, what keeps it, and whether it is suspended for having been idle."""

from datetime import datetime

from rayledger_core.kube.text import duration, utc
from rayledger_core.ray import labels
from rayledger_core.ray.idle_termination import OPTIONS, SUSPEND, IdleOptions, IdlePeriod, has_opted_in
from rayledger_core.state.cache import Cache
from rayledger_core.state.current import CurrentState, Probe
from rayledger_core.state.objects import KubeObject, RayCluster, RayCronJob, RayJob, RayObject
from rayledger_proto.activity import ActivityProbed, Work

LANE = "idle"
"""Of the actions that suspend or delete an idle cluster."""
_WORK: dict[Work, str] = {
    "serve": "Serve has an application",
    "job": "a submitted job has not finished",
    "driver": "a driver or a Ray Client session is connected",
    "actor": "an actor is alive (see `ray list actors`)",
    "hook": "RAY_CLUSTER_ACTIVITY_HOOK reports activity",
    "recent": "a job or a driver has just ended",
}


def options_of(cluster: RayCluster) -> IdleOptions | None:
    """None unless its idle time is to be counted."""
    options = IdleOptions.of(cluster)
    stopped = cluster.deleted_at or cluster.spec.suspend or cluster.spec.managed_elsewhere
    return None if stopped else options


def why_held(objects: Cache, cluster: RayCluster, options: IdleOptions) -> str:
    """A clause that says what keeps the cluster whatever Ray says. Empty if nothing does."""
    if paused := objects.paused_by(cluster):
        return f"{paused.ref} is paused"
    if not cluster.usable:
        return "its spec is invalid"
    if not cluster.provisioned:
        return "it is starting"
    # A RayCronJob's next RayJob resumes a suspended cluster, but cannot bring back a deleted one.
    user = _waiting_job(objects, cluster) or (_scheduled_job(objects, cluster) if options.deletes else None)
    return f"{user.ref} selects it" if user else ""


def _selects(obj: RayObject, cluster: RayCluster) -> bool:
    return (obj.namespace, obj.job_spec.selected_cluster) == (cluster.namespace, cluster.name)


def _waiting_job(objects: Cache, cluster: RayCluster) -> RayJob | None:
    jobs = (job for job in objects.of_kind(RayJob) if _selects(job, cluster) and not job.spec.managed_elsewhere)
    unfinished = (job for job in jobs if not job.status.finished)
    return next((job for job in unfinished if job.status.deployment_status != "ValidationFailed"), None)


def _scheduled_job(objects: Cache, cluster: RayCluster) -> RayCronJob | None:
    return next((each for each in objects.of_kind(RayCronJob) if _selects(each, cluster)), None)


def latest(state: CurrentState, cluster: RayCluster) -> Probe[ActivityProbed] | None:
    """The last probe, if it was of the head container that runs now."""
    probe, head = state.latest(ActivityProbed).get(cluster.uid), state.objects.head(cluster)
    current = probe and head and (probe.answer.head.uid, probe.answer.restarts) == (head.uid, head.restarts)
    return probe if current else None


def recorded_period(obj: KubeObject) -> IdlePeriod | None:
    return IdlePeriod.parse(obj.annotations.get(labels.IDLE_SUSPENDED, "")) if isinstance(obj, RayCluster) else None


def suspension(objects: Cache, cluster: RayCluster) -> IdlePeriod | None:
    """The idle time for which the cluster is suspended. None if it is not, or is to be resumed."""
    period = recorded_period(cluster)
    return period if period and not why_not_suspended(objects, cluster) else None


def why_not_suspended(objects: Cache, cluster: RayCluster) -> str:
    """Why the annotation that suspends an idle cluster does not count. Empty if it does.

    It never takes a head away, since it may be old: the reconciler can have stopped between writing it and deleting
    the head, or KubeRay can have run the cluster since.
    """
    if not has_opted_in(cluster):
        return "idle termination is turned off"
    if cluster.spec.suspend:
        return "spec.suspend now says when the cluster runs"
    if OPTIONS in cluster.spec and cluster.spec.get(SUSPEND) is not True:
        return f"spec.{SUSPEND} is no longer true"
    if any(pod.is_head and not pod.deleted_at for pod in objects.pods(cluster)):
        return "the cluster has a head, which may be in use"
    job = _waiting_job(objects, cluster)
    return f"{job.ref} selects the cluster" if job else ""


def describe(activity: ActivityProbed) -> str:
    """A clause."""
    if activity.idle_since:
        return f"it has been idle since {utc(activity.idle_since)}"
    if activity.unknown:
        return f"its activity cannot be seen: {activity.unknown}"
    return activity.held or ", and ".join(_WORK[each] for each in activity.work)


def describe_deadline(since: datetime, options: IdleOptions) -> str:
    fate = "deleted" if options.deletes else "suspended"
    return f"it has been idle since {utc(since)}, and is {fate} at {utc(since + options.timeout)} unless it is used"


def describe_period(period: IdlePeriod) -> str:
    return (
        f"it was idle for {duration(period.until - period.since)}, until {utc(period.until)}: "
        "Ray answered every probe, and had no Serve application, job, driver or actor"
    )


def resume_command(cluster: KubeObject) -> str:
    return f"kubectl annotate -n {cluster.namespace} {cluster.ref} {labels.IDLE_SUSPENDED}-"
