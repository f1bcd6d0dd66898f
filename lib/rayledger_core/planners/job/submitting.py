"""Gets the job to Ray. Ray refuses an id that it knows, so trying again on the same head cannot run it twice."""

from datetime import timedelta

from rayledger_core.planners.cluster.pods import trouble
from rayledger_core.planners.job.attempt import Attempt
from rayledger_core.planners.job.context import JobContext
from rayledger_core.planners.plan_builder import backoff, expiry
from rayledger_proto.actions import Create, SubmitJob
from rayledger_proto.base import Json

SETTLE = timedelta(seconds=30)
"""Longer than the prober takes to notice a job that the submitter handed in last thing, or that Ray is silent."""
UNHEARD_OF = timedelta(minutes=5)


def plan(run: JobContext) -> Json:
    attempt, answer = run.attempt, run.answer
    if attempt is None:
        return {}
    if run.submitter and not attempt.has_submitter:
        run.record(attempt.model_copy(update={"has_submitter": True}), "a submitter is made only once")
    if answer is None or answer.state:
        return {}
    if run.spec.mode == "InteractiveMode":
        run.draft.wait("JobNotFound", f"Ray does not know the job {run.job_id}")
        late = run.draft.due(attempt.at + UNHEARD_OF)
        return run.fail("SubmissionFailed", f"Ray has not heard of the job {run.job_id} in 5 minutes") if late else {}
    if run.spec.mode == "SidecarMode" or run.submitter:
        return _await_submitter(run)
    if not attempt.incarnation:
        return run.fail("HeadLost", "the head restarted, and may have run the job before that")
    return _post(run, attempt) if run.spec.mode == "HTTPMode" else _create_submitter(run, attempt)


def _await_submitter(run: JobContext) -> Json:
    if (ended := run.submitter_ended()) and run.draft.due(ended.at + SETTLE):
        return run.fail("SubmissionFailed", f"the submitter ended without submitting the job: {ended.message}")
    for stuck in filter(None, map(trouble, run.submitter_pods()[-1:])):
        run.draft.wait(stuck.reason, stuck.message)
    return {}


def _create_submitter(run: JobContext, attempt: Attempt) -> Json:
    draft = run.draft
    if attempt.has_submitter:
        return run.fail("SubmissionFailed", "the submitter Job was deleted before it submitted the job")
    if run.valid and run.cluster and not run.stray_submitter:
        recipe, job = draft.recipe(
            "submitter", {"job_id": run.job_id, "incarnation": attempt.incarnation}, using=run.cluster
        )
        namespace = draft.owner.ref.namespace
        if not draft.view.covers("Job", namespace):
            draft.stall("MissingRight", f"cannot run a submitter: {draft.view.unseen_in(namespace).get('Job')}")
        else:
            because = "the cluster is ready"
            draft.do(
                Create(lane="submitter", noun="RayJobSubmitter", because=because, target=draft.ref(job), recipe=recipe)
            )
    return {}


def _post(run: JobContext, attempt: Attempt) -> Json:
    draft, lane = run.draft, f"submit/{run.cluster_name}"
    if last := draft.memory.ray_actions.get(lane):
        if last.outcome == "rejected":
            return run.fail("SubmissionFailed", f"Ray refused the job: {last.message}")
        if last.message:
            draft.wait("SubmissionRetried", f"the job is not submitted yet: {last.message}")
        unanswered = last.expires_at or last.at + expiry(None)
        if not draft.due(unanswered if last.outcome is None else last.at + backoff(last.count, 2, 60)):
            return {}
    if run.valid and run.cluster and run.head:
        action = SubmitJob(
            lane=lane,
            because="the cluster is ready, and Ray does not know the job",
            cluster=run.cluster.ref,
            head=run.head.ref,
            expires_at=draft.now + expiry(last),
            job_id=run.job_id,
            incarnation=attempt.incarnation,
            generation=run.job.generation,
        )
        draft.do(action)
    return {}
