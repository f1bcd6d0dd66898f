"""Gets the job to Ray. Ray refuses an id that it knows, so trying again on the same head cannot run it twice."""

from datetime import timedelta

from rayledger_core.planners.cluster.pods import trouble
from rayledger_core.planners.job.attempt import Attempt
from rayledger_core.planners.job.context import JobContext
from rayledger_core.planners.job.failing import fail, lose_head
from rayledger_core.planners.plan_builder import backoff, prober_timeout
from rayledger_core.state.reconcile_state import submit_lane
from rayledger_core.state.scheduling import recipe_params
from rayledger_proto.actions import SubmitJob
from rayledger_proto.base import Json

VISIBLE_WITHIN = timedelta(seconds=30)
"""Longer than the prober takes to notice a job that was submitted as the submitter ended, or that Ray is silent."""
INTERACTIVE_TIMEOUT = timedelta(minutes=5)


def reconcile(ctx: JobContext) -> Json:
    attempt, answer = ctx.attempt, ctx.answer
    if attempt is None:
        return {}
    if ctx.submitter and not attempt.has_submitter:
        ctx.record_attempt(attempt.model_copy(update={"has_submitter": True}), "a submitter is made only once")
    # Only Ray's own answer that it lacks the job leads any further.
    if answer is None or answer.state:
        return {}
    if ctx.spec.mode == "InteractiveMode":
        return _await_user(ctx, attempt)
    if ctx.has_sidecar or ctx.submitter:
        return _await_submitter(ctx)
    if not attempt.incarnation:
        return lose_head(ctx, "the head restarted, and may have run the job before that")
    return _submit_over_http(ctx, attempt) if ctx.spec.mode == "HTTPMode" else _create_submitter(ctx, attempt)


def _await_user(ctx: JobContext, attempt: Attempt) -> Json:
    ctx.plan.wait("JobNotFound", f"Ray does not know the job {ctx.status.job_id}")
    if ctx.plan.is_due(attempt.at + INTERACTIVE_TIMEOUT):
        return fail(ctx, "SubmissionFailed", f"Ray has not heard of the job {ctx.status.job_id} in 5 minutes")
    return {}


def _await_submitter(ctx: JobContext) -> Json:
    if (end := ctx.submitter_end()) and ctx.plan.is_due(end.at + VISIBLE_WITHIN):
        return fail(ctx, "SubmissionFailed", f"the submitter ended without submitting the job: {end.message}")
    if (pods := ctx.submitter_pods()) and (stuck := trouble(pods[-1])):
        ctx.plan.wait(stuck.reason, stuck.message)
    return {}


def _create_submitter(ctx: JobContext, attempt: Attempt) -> Json:
    plan, namespace = ctx.plan, ctx.job.namespace
    if attempt.has_submitter:
        return fail(ctx, "SubmissionFailed", "the submitter Job was deleted before it submitted the job")
    if not ctx.valid or ctx.cluster is None or ctx.stray_submitter:
        return {}
    if plan.view.covers("Job", namespace):
        params: Json = {"job_id": ctx.status.job_id, "incarnation": attempt.incarnation}
        params |= {"reused_for": attempt.reused_for} if attempt.reused_for else {}
        params |= recipe_params(plan.view, ctx.job, ctx.cluster, plan.policy)
        submitter = plan.build("submitter", params, using=ctx.cluster)
        plan.do(submitter.create(lane="submitter", noun="RayJobSubmitter", because="the cluster is ready"))
    else:
        plan.stall("MissingRight", f"cannot run a submitter: {plan.view.unseen_in(namespace).get('Job')}")
    return {}


def _submit_over_http(ctx: JobContext, attempt: Attempt) -> Json:
    plan = ctx.plan
    if last := plan.reconcile_state.job_submission(ctx.status.cluster_name):
        if last.outcome == "rejected":
            return fail(ctx, "SubmissionFailed", f"Ray refused the job: {last.message}")
        if last.message:
            plan.wait("SubmissionRetried", f"the job is not submitted yet: {last.message}")
        expires_at = last.expires_at or last.at + prober_timeout(None)
        if not plan.is_due(expires_at if last.outcome is None else last.at + backoff(last.count, 2, 60)):
            return {}
    if ctx.valid and ctx.cluster and ctx.head:
        submit = SubmitJob(
            lane=submit_lane(ctx.status.cluster_name),
            because="the cluster is ready, and Ray does not know the job",
            cluster=ctx.cluster.ref,
            head=ctx.head.ref,
            expires_at=plan.now + prober_timeout(last),
            job_id=ctx.status.job_id,
            incarnation=attempt.incarnation,
            generation=ctx.job.generation,
        )
        plan.do(submit)
    return {}
