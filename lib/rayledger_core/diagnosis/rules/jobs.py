"""RayJobs: failing, being misread, running twice, running the wrong command, and keeping their cluster."""

from rayledger_core.diagnosis import provenance, termination_text
from rayledger_core.diagnosis.blame import rule_on
from rayledger_core.diagnosis.context import OwnerContext
from rayledger_core.diagnosis.findings import Finding, Findings, inferred, quoted, seen
from rayledger_core.diagnosis.text import brief, clock, error_line, kubectl, sentence
from rayledger_core.masking.outlines import outline_of_command
from rayledger_core.masking.output import outline, rewrite_output
from rayledger_core.planners.cluster.pods import trouble
from rayledger_core.planners.plan_builder import Reason
from rayledger_core.ray import specs
from rayledger_core.ray.job_spec import JobSpec
from rayledger_core.state import KubeObject, Pod
from rayledger_core.state.history.jobs import MESSAGE_KEPT
from rayledger_core.state.history.records import JobFailure, LastJobState, TerminationRecord
from rayledger_core.state.objects import parse_time
from rayledger_proto.base import Ref
from rayledger_proto.incidents import Claim

RAY_CATCHES_UP = 5
"""Seconds. The prober may hear of a job's end a little after the operator."""
SUBMITTER_STARTS = 30
CLEANED_UP = 30
_BY_THE_SUBMITTER = ("SubmissionFailed", "JobDeploymentStatusTransitionGracePeriodExceeded")
_WHOSE = {"user": "the job's own code or settings", "platform": "the platform", "unknown": "unknown"}
_REMEDIES = {
    "user": "Read the driver's log, mend the job, and create it again.",
    "platform": "Mend the cause. Run the job again only if it is safe to run twice: it may have done part of its work.",
    "unknown": "Read the driver's log and the timeline before running it again.",
}


def _state(case: OwnerContext) -> str:
    return specs.string(case.owner.status, "jobDeploymentStatus") if case.owner.ref.kind == "RayJob" else ""


def _timeline(case: OwnerContext) -> str:
    return f"rayledger timeline {case.owner.ref} -n {case.owner.ref.namespace}"


def _concerned(case: OwnerContext) -> tuple[Ref, ...]:
    return (case.owner.ref, *(cluster.ref for cluster in case.clusters))


def failed(case: OwnerContext) -> Findings:
    """Open for as long as a failed job exists, or until a retry completes."""
    failure, last = case.history.job_failure, case.history.job
    if failure is None or _state(case) == "Complete" or case.owner.deleted_at:
        return
    last = last if last and (last.job_id, last.cluster) == (failure.job_id, failure.cluster) else None
    if last and failure.reason in _BY_THE_SUBMITTER and last.state.status != "FAILED" and not _lost_head(failure):
        if case.timer.watched(failure.at, RAY_CATCHES_UP):
            yield _misread(case, failure, last)
        return
    blame, why = rule_on(failure, last.state if last else None)
    outcome = "The job failed" if failure.final else f"Attempt {failure.attempt} failed, and is being retried"
    has_log = any(case.view.objects.children(case.owner, "Job")) and blame != "platform"
    yield Finding(
        kind="JobFailed",
        detail=f"attempt {failure.attempt}",
        severity="warning" if failure.final else "info",
        blame=blame,
        since=failure.at,
        summary=f"{outcome}: {why}.",
        impact=(seen(f"{outcome} at {clock(failure.at)}, with reason {failure.reason or 'none'}.", failure),),
        cause=(*_evidence(case, failure, last), inferred(f"The fault is: {_WHOSE[blame]}.", failure, last)),
        remedy=_REMEDIES[blame] if failure.final else "Wait for the retry.",
        command=f"kubectl -n {case.owner.ref.namespace} logs job/{case.owner.name}" if has_log else _timeline(case),
        prevention="Set backoffLimit, and have the job save checkpoints." if blame == "platform" else "",
        affected=(case.owner.ref, *(death.pod for death in failure.terminations)),
    )


def _lost_head(failure: JobFailure) -> bool:
    return any(death.head for death in failure.terminations)


def _evidence(case: OwnerContext, failure: JobFailure, last: LastJobState | None) -> list[Claim]:
    claims = [seen(f"Before that: {failure.obstacle}", failure)] if failure.obstacle else []
    claims += map(_death, failure.terminations)
    from_ray = last.state.message if last and last.state.status == "FAILED" else ""
    if from_ray or (failure.job_status == "FAILED" and failure.reason == "AppFailed"):
        said = quoted("Ray says", from_ray or failure.message, last if from_ray else failure, pick=_verdict_and_error)
        # During a retry, the status speaks of the next attempt.
        return [*claims, provenance.from_status(said, case.owner) if failure.final and not from_ray else said]
    return [*claims, _operators_account(failure)]


def _verdict_and_error(message: str) -> str:
    first, _, log = message.strip().partition("\n")
    return " ... ".join(dict.fromkeys(filter(None, [brief(first, 160), error_line(log)])))


def _operators_account(failure: JobFailure) -> Claim:
    # What marks the start of a quotation may have been cut from a long message.
    if len(failure.message) >= MESSAGE_KEPT:
        return quoted("The operator says", failure.message, failure)
    status = {"reason": failure.reason, "message": failure.message}
    own = rewrite_output("RayJob", {"status": status}, outline)["status"]["message"]
    claim = seen(f"The operator says: {brief(own or failure.reason)}", failure)
    return claim if own == failure.message else claim.model_copy(update={"output": brief(failure.message)})


def _death(death: TerminationRecord) -> Claim:
    how = "was OOMKilled" if death.reason == "OOMKilled" else f"was {death.how}"
    if death.how == "exited" and death.reason != "OOMKilled":
        how = f"exited with code {death.exit_code}"
    return seen(sentence(f"{termination_text.who(death)} {how} at {clock(death.at)}"), death, at=death.at)


def _misread(case: OwnerContext, failure: JobFailure, last: LastJobState) -> Finding:
    return Finding(
        kind="SubmitterMisread",
        detail=f"attempt {failure.attempt}",
        blame="platform",
        since=failure.at,
        summary=f"The RayJob was failed because of its submitter, while Ray had the job as {last.state.status}.",
        impact=(seen(f"The RayJob was marked failed at {clock(failure.at)}, with reason {failure.reason}.", failure),),
        cause=(
            _operators_account(failure),
            seen(f"Ray's last word on {last.job_id} is {last.state.status}, and its head did not restart.", last),
            inferred("Only the submitter, which follows the log, had ended.", failure, last),
        ),
        remedy="Ask Ray how the job ended before running it again: it may have finished, or still be running.",
        command=_timeline(case),
        prevention="Use submissionMode HTTPMode, or rayledger's `manage`, which takes a job's state from Ray alone.",
        affected=(case.owner.ref,),
    )


def ran_again(case: OwnerContext) -> Findings:
    last = case.history.job
    if not (last and last.rerun) or case.owner.deleted_at:
        return
    cluster = case.view.objects.named("RayCluster", case.owner.ref.namespace, last.cluster)
    deaths = (
        [each for each in case.view.history.of(cluster.uid).terminations if each.head and each.main] if cluster else []
    )
    yield Finding(
        kind="HeadStateLost",
        since=last.rerun.at,
        summary="The head lost its state, and the job was run a second time without being counted.",
        impact=(inferred("Whatever the job had already done is done again.", last.rerun),),
        cause=(
            *(_death(death) for death in deaths if death.at <= last.rerun.at),
            seen(f"Ray listed {last.job_id} again at {clock(last.rerun.at)}, with a later start.", last.rerun),
        )[-2:],
        remedy="Check the job's side effects for doubles.",
        command=_timeline(case),
        prevention="Make the job safe to run twice, or use `manage`, which counts a lost head as an attempt.",
        affected=_concerned(case),
    )


def mangled(case: OwnerContext) -> Findings:
    last, spec = case.history.job, JobSpec.of(case.owner.body)
    own_command = specs.ray_container({"template": case.owner.spec.get("submitterPodTemplate")}).get("command")
    if not (last and last.asked) or own_command or spec.mode == "InteractiveMode" or case.owner.deleted_at:
        return
    yield Finding(
        kind="EntrypointMangled",
        since=last.state.started_at or last.at,
        summary="Ray ran another command than the spec's entrypoint.",
        impact=(inferred("The job's result says nothing about the part that Ray never got.", last),),
        cause=(
            seen(f"The spec says: {brief(last.asked)}", case.owner),
            _received(last),
            inferred("The submitter's shell split or expanded it, and ran the rest in the submitter's pod.", last),
        ),
        remedy="Put the command in a script, or use submissionMode HTTPMode, and create the job again.",
        prevention="Run `rayledger check -f` on manifests before applying them.",
        affected=(case.owner.ref,),
    )


def _received(last: LastJobState) -> Claim:
    ran = last.state.entrypoint
    kept = outline_of_command(ran, last.asked)
    return seen(f"Ray received: {brief(kept)}", last).model_copy(update={"output": "" if kept == ran else brief(ran)})


def submitter_stuck(case: OwnerContext) -> Findings:
    objects = case.view.objects
    jobs = objects.children(case.owner, "Job") if _state(case) == "Running" and case.wanted else []
    for pod in (pod for job in jobs for pod in objects.children(job, "Pod")):
        waiting = isinstance(pod, Pod) and pod.phase == "Pending" and not pod.deleted_at and trouble(pod)
        if waiting and case.timer.passed(pod.created, SUBMITTER_STARTS):
            yield Finding(
                kind="PodCannotStart" if pod.holds("PodScheduled") else "PodUnschedulable",
                detail="submitter",
                since=pod.created,
                summary="The job's submitter cannot start.",
                impact=(inferred("The cluster is up and idle, and the job waits.", pod),),
                cause=(_why_waiting(pod, waiting),),
                remedy="Mend what the submitter's pod lacks. Its template is spec.submitterPodTemplate.",
                command=kubectl("describe", pod.ref),
                affected=(pod.ref, case.owner.ref),
            )


def _why_waiting(pod: KubeObject, reason: Reason) -> Claim:
    """The runtime's error can quote a hook or the command, just as in the condition that a planner makes of it."""
    status = {"conditions": [{"reason": reason.reason, "message": reason.message}]}
    own = rewrite_output("RayJob", {"status": status}, outline)["status"]["conditions"][0]["message"]
    return seen(brief(own), pod).model_copy(update={"output": "" if own == reason.message else brief(reason.message)})


def cluster_kept(case: OwnerContext) -> Findings:
    """Keeping it is the default, so this is only about a job that asks for clean-up."""
    job, spec = case.owner, JobSpec.of(case.owner.body)
    kept = [cluster for cluster in case.clusters if not cluster.deleted_at]
    ended = parse_time(job.status.get("endTime"))
    if _state(case) not in ("Complete", "Failed") or not (kept and ended and (spec.rules or spec.shutdown)):
        return
    matching = spec.rules_for(job.status)
    ttls = [rule.ttl for rule in matching if rule.policy in ("DeleteCluster", "DeleteSelf")]
    if (matching and not ttls) or job.deleted_at or not case.timer.passed(ended, min(ttls, default=0) + CLEANED_UP):
        return
    ending = f"{_state(case)}, with jobStatus {job.status.get('jobStatus') or 'empty'}"
    why = "Its clean-up is overdue." if ttls else "No deletion rule matches that ending."
    yield Finding(
        kind="CleanupStuck",
        detail="cluster kept",
        since=ended,
        summary=f"The job is over, and its cluster {kept[0].name} is still running.",
        impact=(seen(f"{kept[0].name} has held its resources since {clock(ended)}.", kept[0]),),
        cause=(seen(f"The job ended as {ending}. {why}", job, at=ended),),
        remedy="Delete the cluster once its logs are not needed.",
        command=kubectl("delete", kept[0].ref),
        prevention="Add a deletion rule with `jobDeploymentStatus: Failed`, which also covers deadlines.",
        affected=(kept[0].ref,),
    )
