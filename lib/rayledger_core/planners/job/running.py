"""Follows a job to its end. Ray is the authority on its state, and silence from Ray decides nothing."""

from datetime import timedelta

from rayledger_core.builders.metadata import origin_labels
from rayledger_core.builders.submitter_script import RESULT_PREFIX
from rayledger_core.planners import relabelling
from rayledger_core.planners.cluster.pods import trouble
from rayledger_core.planners.job import submitting
from rayledger_core.planners.job.context import JobContext
from rayledger_core.planners.job.initializing import SUSPENDING, interruption
from rayledger_core.ray import labels, specs
from rayledger_core.state import Pod
from rayledger_core.state.objects import format_time, parse_time
from rayledger_core.state.view import usable
from rayledger_proto.base import Json
from rayledger_proto.jobs import ENDED, JobState

LOG_GRACE = timedelta(seconds=30)
"""How long a submitter may take to copy the rest of the driver's log."""
FIRST_ANSWER = timedelta(seconds=20)
"""How long Ray is given to answer after a restart, before a deadline is enforced without it."""
FIRST_HEAD = timedelta(seconds=10)


def follow(run: JobContext) -> Json:
    state = run.last_probe.answer.state if run.last_probe else None
    fields = _reported(state) if state else {}
    if result := _result(run, state):
        return fields | _conclude(run, result, fields.get("message") or specs.string(run.job.status, "message"))
    if loss := _loss(run):
        return fields | run.fail("HeadLost", loss)
    if run.spec.mode == "SidecarMode" and run.head and run.head.phase == "Pending":
        stuck = trouble(run.head)
        run.draft.wait("HeadStarting", stuck.message if stuck else f"waiting for {run.head.name} to start")
        return fields | (interruption(run) or {"message": None})
    if _may_interrupt(run):
        if run.spec.suspend:
            return SUSPENDING
        if run.passed(run.spec.active_deadline):
            return fields | run.fail(
                "DeadlineExceeded", f"it ran past activeDeadlineSeconds ({run.spec.active_deadline})"
            )
    _keep_service(run)
    _bind_adopted(run)
    return fields | _silence(run) | submitting.plan(run)


def _reported(state: JobState) -> Json:
    times = {"startTime": state.started_at, "endTime": state.ended_at}
    info = {key: format_time(time) for key, time in times.items() if time}
    return {"jobStatus": state.status, "message": state.message or None, "rayJobInfo": info}


def _result(run: JobContext, state: JobState | None) -> str | None:
    """Ray's final word: as it says now, as stored, or as the submitter heard it."""
    unheard = state is None or _loss(run)
    relayed = [each.message.removeprefix(RESULT_PREFIX) for each in run.submitter_exits()] if unheard else []
    return next((each for each in (state.status if state else "", run.job_status, *relayed) if each in ENDED), None)


def _conclude(run: JobContext, result: str, message: str) -> Json:
    draft, probe = run.draft, run.last_probe
    ended_at = probe.answer.state.ended_at if probe and probe.answer.state else None
    ended_at = ended_at or parse_time(specs.at(run.job.status, "rayJobInfo", "endTime"))
    copying = (run.submitter or run.spec.mode == "SidecarMode") and not run.submitter_ended() and run.head
    # Clean-up may follow at once, and would cut the log short. The head's clock may be ahead of ours.
    if copying and ended_at and ended_at < draft.now + LOG_GRACE and not draft.due(ended_at + LOG_GRACE):
        return {"jobStatus": result}
    done = {"jobStatus": result, "jobStatusCheckFailureStartTime": None}
    if result == "FAILED":
        return done | run.fail("AppFailed", message)
    succeeded = specs.integer(run.job.status, "succeeded") + (result == "SUCCEEDED")
    return done | {"jobDeploymentStatus": "Complete", "succeeded": succeeded, "endTime": format_time(draft.now)}


def _loss(run: JobContext) -> str | None:
    """Why nothing more will be heard of the job."""
    attempt, cluster, answer = run.attempt, run.cluster, run.answer
    if cluster is None or (attempt and attempt.cluster_uid != cluster.uid):
        return f"the cluster {run.cluster_name} was deleted while the job was on it"
    if answer and answer.state is None:
        if run.job_status:
            return "Ray no longer knows the job: its head has lost its state"
        if attempt and attempt.incarnation not in ("", answer.incarnation):
            return "the head restarted, and may have run the job before that"
    # With fault tolerance the next head can tell. Without, none ever will.
    if attempt and not answer and (not specs.fault_tolerant(cluster.body) or run.spec.mode == "SidecarMode"):
        pod = next((each for each in run.draft.view.objects.pods(cluster) if each.uid == attempt.head_uid), None)
        if pod is None or pod.dead or pod.restarts != attempt.restarts or (pod.ray and pod.ray.terminated):
            return _how_it_died(pod)
    return None


def _how_it_died(head: Pod | None) -> str:
    end = head.ray and (head.ray.terminated or head.ray.last_terminated) if head else None
    how = f"exited with {end.exit_code} ({end.reason})" if end else "is gone"
    return f"the head {how}, and the job went with it"


def _may_interrupt(run: JobContext) -> bool:
    """A job that ended while nobody looked must get its true result, so Ray is heard first."""
    if run.last_probe or run.head is None:
        return True
    return run.draft.due(run.draft.view.complete_since + FIRST_ANSWER)


def _keep_service(run: JobContext) -> None:
    draft, cluster = run.draft, run.cluster
    if cluster and labels.ORIGIN_KIND not in cluster.labels:
        relabelling.restore(draft, cluster, origin_labels(run.job.body) | {labels.SUBMISSION_MODE: run.spec.mode})
    if cluster in run.own_clusters and cluster and usable(cluster):
        because = f"it must select {cluster.name}"
        if action := draft.converge(*draft.recipe("head-service", using=cluster), because):
            draft.do(action)


def _bind_adopted(run: JobContext) -> None:
    """For a job that the user or another operator has submitted. This may not be the head it went to."""
    answer, cluster, head = run.answer, run.cluster, run.head
    if run.attempt or not (answer and cluster and head):
        return
    start = parse_time(run.job.status.get("startTime")) or run.job.created
    first = head.restarts == 0 and head.created <= cluster.created + FIRST_HEAD
    older = head.ray is not None and head.ray.running_since is not None and head.ray.running_since <= start
    run.bind(cluster, head, answer.incarnation if answer.state or first or older else "")


def _silence(run: JobContext) -> Json:
    probe = run.last_probe
    if probe is None:
        return {}
    if not probe.answer.failure:
        return {"jobStatusCheckFailureStartTime": None} | ({} if probe.answer.state else {"message": None})
    run.draft.wait("DashboardUnreachable", f"the job's state is unknown: {probe.answer.failure}")
    since = run.job.status.get("jobStatusCheckFailureStartTime") or format_time(probe.at)
    return {"jobStatusCheckFailureStartTime": since}
