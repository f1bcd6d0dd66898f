"""RayJobs that fail, are failed by mistake, or run the wrong command."""

from rayledger_core.causes import submitters
from rayledger_core.causes.blame import attribute_failure
from rayledger_core.causes.failed_attempt import FailedAttempt
from rayledger_core.diagnosis.claims import from_status, inferred, quoted, seen
from rayledger_core.diagnosis.context import OwnerContext
from rayledger_core.diagnosis.cron_runs import later_run
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind
from rayledger_core.diagnosis.retried_jobs import failed_attempts
from rayledger_core.diagnosis.submitters import failure_claims
from rayledger_core.diagnosis.termination_text import job_termination_claim, why_no_log
from rayledger_core.diagnosis.text import kubectl, timeline_command
from rayledger_core.kube.text import brief, clock
from rayledger_core.masking.outlines import outline, outline_of_command
from rayledger_core.masking.output import rewrite_output
from rayledger_core.ray.errors import LONGEST_ERROR, innermost_error
from rayledger_core.ray.model.retries import BACKOFF_LIMITS
from rayledger_core.state import RayCronJob
from rayledger_core.state.failed_attempts import CountedFailure
from rayledger_core.state.history.records import MESSAGE_KEPT, JobFailure, LastJobState
from rayledger_proto.incidents import Claim
from rayledger_proto.inspections import DeadActor

JOB_FAILED = IncidentKind("JobFailed", severities=("info", "warning"))
SUBMITTER_MISREAD = IncidentKind("SubmitterMisread", severities=("warning",))
ENTRYPOINT_MANGLED = IncidentKind("EntrypointMangled", severities=("warning",))


PROBE_DELAY_SECONDS = 5
"""The prober may hear of a job's end a little after the operator."""
_BY_THE_SUBMITTER = ("SubmissionFailed", "JobDeploymentStatusTransitionGracePeriodExceeded")
_WHOSE = {"user": "the job's own code or settings", "platform": "the platform"}


@JOB_FAILED.owner_rule(priority=10)
def job_failed(owner: OwnerContext) -> Findings:
    """Open for as long as a failed job exists, or until a retry completes or another run of its RayCronJob ends."""
    failure, last = owner.history.job_failure, owner.history.job
    if failure is None or owner.job_stage == "Complete" or owner.obj.deleted_at or later_run(owner):
        return
    last = last if last and (last.job_id, last.cluster) == (failure.job_id, failure.cluster) else None
    if last and failure.reason in _BY_THE_SUBMITTER and last.state.status != "FAILED" and not _lost_head(failure):
        if owner.timer.observed_for(failure.at, PROBE_DELAY_SECONDS):
            yield _misread(owner, failure, last)
        return
    attempt = FailedAttempt.of(owner.view, owner.obj, failure)
    cause = attribute_failure(attempt)
    outcome = "The job failed" if failure.final else f"Attempt {failure.attempt} failed, and is being retried"
    unsubmitted = failure.reason == "SubmissionFailed" and attempt.never_ran
    of_submitter = failure_claims(owner) if unsubmitted else ()
    whose = cause.whose or _WHOSE.get(cause.blame)
    again = (
        "The job never started, so it is safe to create the RayJob again."
        if attempt.never_ran
        else "Then create the RayJob again, if it is safe to run twice: it may have done part of its work."
    )
    if cron_job := owner.view.objects.parent(owner.obj, RayCronJob):
        again = f"Make any edit in the jobTemplate of {cron_job.ref}, which its next run is built from."
    yield Finding(
        kind=JOB_FAILED,
        detail=f"attempt {failure.attempt}",
        severity="warning" if failure.final else "info",
        blame=cause.blame,
        error_read=cause.exact,
        since=failure.at,
        summary=f"{outcome}: {cause.why}.",
        impact=(
            *(failed_attempts(owner.job, failure.attempt - 1) if owner.job else ()),
            seen(f"{outcome} at {clock(failure.at)}, with reason {failure.reason or 'none'}.", failure),
        ),
        cause=(
            *{each.text: each for each in (*_evidence(owner, attempt, last), *of_submitter)}.values(),
            *([seen(cause.setting, owner.obj)] if cause.setting else []),
            *([seen(_how_counted(failure.counted), failure)] if failure.counted else []),
            *([inferred(f"The fault is: {whose}.", failure, last)] if whose else []),
        ),
        not_allowed=why_no_log(owner.policy, None)
        if unsubmitted and submitters.failed_runs(owner.view, owner.obj)
        else (),
        remedy=f"{cause.remedy} {again}" if failure.final else f"Wait for the retry. If it fails too: {cause.remedy}",
        command=_log_command(owner, attempt),
        prevention=f"Set backoffLimit or {BACKOFF_LIMITS}, and have the job save checkpoints."
        if attempt.lost_pods and cause.blame == "platform"
        else "",
        affected=(owner.ref, *(end.pod for end in failure.terminations)),
    )


def _how_counted(counted: CountedFailure) -> str:
    return f"Attempt {counted.attempt} was counted under the cause `{counted.cause}`: {counted.outlook}."


def _log_command(owner: OwnerContext, attempt: FailedAttempt) -> str:
    saved_whole = owner.managed or owner.policy.capture_logs or owner.policy.read_tokens
    if saved_whole and not attempt.never_ran:
        return f"rayledger logs {owner.ref} -n {owner.ref.namespace}"
    pods = submitters.submitter_pods(owner.view, owner.obj)
    return kubectl("logs", pods[-1].ref) if pods else timeline_command(owner.ref)


def _lost_head(failure: JobFailure) -> bool:
    return any(end.head for end in failure.terminations)


def _evidence(owner: OwnerContext, attempt: FailedAttempt, last: LastJobState | None) -> list[Claim]:
    failure = attempt.failure
    claims = [seen(f"Before that: {failure.obstacle}", failure), *failure.obstacle_cause] if failure.obstacle else []
    claims += (each for each in map(job_termination_claim, attempt.lost_pods) if not _is_among(each, claims))
    if work := attempt.lost_work:
        name = f"actor {work.item.class_name}" if isinstance(work.item, DeadActor) else f"task {work.item.name}"
        claims.append(quoted(f"Just before, {name} failed", work.item.error, work))
    from_ray = last.state.message if last and last.state.status == "FAILED" else ""
    if from_ray or (failure.job_status == "FAILED" and failure.reason == "AppFailed" and not failure.head_lost):
        said = quoted(
            "Ray says", from_ray or failure.message, last if from_ray else failure, pick=_first_line_and_error
        )
        # During a retry, the status speaks of the next attempt.
        return [*claims, from_status(said, owner.obj) if failure.final and not from_ray else said]
    return [*claims, _operators_explanation(failure)]


def _is_among(claim: Claim, others: list[Claim]) -> bool:
    return any((each.at, each.evidence) == (claim.at, claim.evidence) for each in others)


def _first_line_and_error(message: str) -> str:
    first, _, log = message.strip().partition("\n")
    error = innermost_error(log)
    heading = brief(first.partition(", last available logs")[0], 160 if error else LONGEST_ERROR)
    return " ... ".join(dict.fromkeys(filter(None, [heading, error.line if error else ""])))


def _operators_explanation(failure: JobFailure) -> Claim:
    # The marker at the start of a quotation may have been cut from a long message.
    if len(failure.message) >= MESSAGE_KEPT:
        return quoted("The operator says", failure.message, failure)
    status = {"reason": failure.reason, "message": failure.message}
    own = rewrite_output("RayJob", {"status": status}, outline)["status"]["message"]
    claim = seen(f"The operator says: {brief(own or failure.reason)}", failure)
    return claim if own == failure.message else claim.model_copy(update={"output": brief(failure.message)})


def _misread(owner: OwnerContext, failure: JobFailure, last: LastJobState) -> Finding:
    return Finding(
        kind=SUBMITTER_MISREAD,
        detail=f"attempt {failure.attempt}",
        blame="platform",
        since=failure.at,
        summary=f"The RayJob was failed because of its submitter, while Ray had the job as {last.state.status}.",
        impact=(seen(f"The RayJob was marked failed at {clock(failure.at)}, with reason {failure.reason}.", failure),),
        cause=(
            _operators_explanation(failure),
            seen(f"Ray last reported {last.job_id} as {last.state.status}, and its head did not restart.", last),
            inferred("Only the submitter, which follows the log, had ended.", failure, last),
        ),
        remedy="Ask Ray how the job ended before running it again: it may have finished, or still be running.",
        command=timeline_command(owner.ref),
        prevention="Use submissionMode HTTPMode, or rayledger's `manage`, which takes a job's state from Ray alone.",
        affected=(owner.ref,),
    )


@ENTRYPOINT_MANGLED.owner_rule(priority=420)
def entrypoint_mangled(owner: OwnerContext) -> Findings:
    last, spec = owner.history.job, owner.obj.job_spec
    own_command = spec.submitter_container.command
    if not (last and last.spec_entrypoint) or own_command or spec.mode == "InteractiveMode" or owner.obj.deleted_at:
        return
    yield Finding(
        kind=ENTRYPOINT_MANGLED,
        since=last.state.started_at or last.at,
        summary="Ray ran another command than the spec's entrypoint.",
        impact=(inferred("The job's result says nothing about the part that Ray never got.", last),),
        cause=(
            seen(f"The spec says: {brief(last.spec_entrypoint)}", owner.obj),
            _received(last),
            inferred("The submitter's shell split or expanded it, and ran the rest in the submitter's pod.", last),
        ),
        remedy="Put the command in a script, or use submissionMode HTTPMode, and create the job again.",
        prevention="Run `rayledger check -f` on manifests before applying them.",
        affected=(owner.ref,),
    )


def _received(last: LastJobState) -> Claim:
    ran = last.state.entrypoint
    kept = outline_of_command(ran, last.spec_entrypoint)
    return seen(f"Ray received: {brief(kept)}", last).model_copy(update={"output": "" if kept == ran else brief(ran)})
