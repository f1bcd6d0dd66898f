"""From a new RayJob to one that may be submitted."""

from rayledger_core.builders.submitter import dashboard_address
from rayledger_core.planners.job.context import JobContext
from rayledger_core.ray import labels, specs
from rayledger_core.state import KubeObject
from rayledger_core.state.objects import format_time
from rayledger_proto.actions import Create
from rayledger_proto.base import Json

SUSPENDING = {"jobDeploymentStatus": "Suspending", "message": None}


def begin(run: JobContext) -> Json:
    """The names are stored before anything is made, so that a crash cannot make it twice."""
    draft, spec = run.draft, run.spec
    if not run.valid:
        return {"jobDeploymentStatus": "ValidationFailed", "reason": "ValidationFailed"}
    generated = f"{run.job.name}-{draft.suffix('job')}"
    return {
        "jobDeploymentStatus": "Initializing",
        "jobId": None if spec.mode == "InteractiveMode" else spec.job_id or generated,
        "rayClusterName": spec.selected_cluster or f"{run.job.name}-{draft.suffix('cluster')}",
        "startTime": format_time(draft.now),
        "succeeded": specs.integer(run.job.status, "succeeded"),
        "failed": specs.integer(run.job.status, "failed"),
        "reason": None,
        "message": None,
    }


def await_resume(run: JobContext) -> Json:
    return {"message": None} if run.spec.suspend or not run.valid else {"jobDeploymentStatus": None}


def interruption(run: JobContext) -> Json | None:
    """What, if anything, ends the wait of a job that has not started."""
    spec = run.spec
    if spec.suspend:
        return SUSPENDING
    why = "".join(f": {each.message}" for each in run.draft.waits[:1])
    if run.passed(spec.active_deadline):
        return run.fail(
            "DeadlineExceeded", f"it had not started after activeDeadlineSeconds ({spec.active_deadline}){why}"
        )
    if run.passed(spec.pre_running_deadline):
        message = f"it had not started after preRunningDeadlineSeconds ({spec.pre_running_deadline}){why}"
        return run.fail("PreRunningDeadlineExceeded", message)
    return None


def initialize(run: JobContext) -> Json:
    draft, cluster, head = run.draft, run.cluster, run.head
    incarnation = _incarnation(run, cluster) if cluster else None
    # A sidecar does not wait for us, so its job may be running or over by now.
    started = run.spec.mode == "SidecarMode" and head is not None
    if cluster and head is None and labels.HAD_HEAD in cluster.annotations:
        return run.fail("HeadLost", "the head is gone, and its sidecar may have run the job")
    if cluster is None and run.spec.selected_cluster:
        draft.announce("RayClusterNotFound", f"there is no RayCluster {run.cluster_name} yet", key=run.cluster_name)
        draft.wait("RayClusterNotFound", f"there is no RayCluster {run.cluster_name}")
    create = _creation(run) if cluster is None else None
    if create:
        draft.note_setback(create)
    if not started and (stop := interruption(run)):
        return stop
    if create:
        draft.do(create)
    if cluster is None or head is None or not (started or incarnation):
        return {"message": None}
    state = "Waiting" if run.spec.mode == "InteractiveMode" else "Running"
    if state == "Running" and not (
        run.attempt and (run.attempt.head_uid, run.attempt.restarts) == (head.uid, head.restarts)
    ):
        run.bind(cluster, head, incarnation or "")
    fields = {
        "jobDeploymentStatus": state,
        "dashboardURL": dashboard_address(cluster.body, draft.policy),
        "message": None,
    }
    # The state must not get ahead of the record, which a backoff may be holding up.
    return fields if state == "Waiting" or (run.attempt and run.attempt.head_uid == head.uid) else {}


def _creation(run: JobContext) -> Create | None:
    if run.spec.selected_cluster or not run.valid or any(each.name == run.cluster_name for each in run.own_clusters):
        return None
    recipe, cluster = run.draft.recipe("job-cluster", {"name": run.cluster_name, "job_id": run.job_id})
    because = f"attempt {specs.integer(run.job.status, 'failed') + 1} needs a cluster"
    return Create(lane="cluster", noun="RayCluster", because=because, target=run.draft.ref(cluster), recipe=recipe)


def _incarnation(run: JobContext, cluster: KubeObject) -> str | None:
    """The head's, once the cluster is ready for a job. Until then, says what it waits for."""
    draft, probe = run.draft, run.draft.view.probe(cluster)
    if cluster.status.get("state") != "ready" or run.head is None:
        held = cluster.condition("Stalled") or cluster.condition("Reconciling")
        draft.wait("ClusterNotReady", f"waiting for {cluster.name}: {held.get('message') or 'it is not ready'}")
    elif probe is None or not probe.answer.incarnation:
        draft.wait(
            "DashboardUnreachable", f"waiting for Ray's dashboard: {probe.answer.message if probe else 'not asked yet'}"
        )
    else:
        return probe.answer.incarnation
    return None


def await_submission(run: JobContext) -> Json:
    if run.spec.job_id and not run.spec.suspend:
        return {"jobDeploymentStatus": "Running", "jobId": run.spec.job_id, "message": None}
    run.draft.wait("Waiting", "submit the job, then write its id to spec.jobId")
    if stop := interruption(run):
        return stop
    if run.cluster is None:
        return run.fail("HeadLost", f"the cluster {run.cluster_name} was deleted")
    return {}
