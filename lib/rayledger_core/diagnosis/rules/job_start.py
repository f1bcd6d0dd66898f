"""RayJobs whose cluster is up, but whose entrypoint does not start."""

from datetime import datetime

from rayledger_core.causes import submitters
from rayledger_core.causes.blame import why_not_submitted
from rayledger_core.diagnosis import network_policies
from rayledger_core.diagnosis.claims import inferred, quoted, seen
from rayledger_core.diagnosis.context import OwnerContext
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind
from rayledger_core.diagnosis.submitters import failure_claims
from rayledger_core.diagnosis.termination_text import why_no_log
from rayledger_core.diagnosis.text import kubectl, timeline_command
from rayledger_core.kube.text import brief, clock, sentence, some
from rayledger_core.state import RayCluster, RayJob
from rayledger_proto.incidents import Claim

JOB_NOT_STARTING = IncidentKind("JobNotStarting", severities=("info", "warning"))


SUBMIT_SECONDS = 120
FAILED_SUBMITTER_SECONDS = 10
"""The prober may hear of a job a little after its submitter has ended."""
PENDING_NOTED_SECONDS = 60
PENDING_SECONDS = 180


@JOB_NOT_STARTING.owner_rule(priority=432)
def not_submitted(owner: OwnerContext) -> Findings:
    job, cluster = owner.job, _cluster_at_work(owner)
    if not (job and cluster) or _status_in_ray(owner, job) or job.spec.mode == "InteractiveMode":
        return
    runs, pods = submitters.failed_runs(owner.view, owner.obj), submitters.submitter_pods(owner.view, owner.obj)
    if runs:
        since = runs[0].end.finished or runs[0].pod.created
    elif (waiting := _submitting_since(owner, job, cluster)) is None:
        return
    else:
        since = waiting
    if not owner.overdue(JOB_NOT_STARTING.name, "", since, FAILED_SUBMITTER_SECONDS if runs else SUBMIT_SECONDS):
        return
    submission = owner.view.reconcile_state(job).job_submission(cluster.name)
    answer = submission.message if submission else ""
    cause = why_not_submitted(
        submitters.last_error(owner.view, owner.obj) or answer,
        oom_killed=submitters.was_oom_killed(owner.view, owner.obj),
    )
    if runs or pods or job.spec.mode == "SidecarMode":
        what, remedy = f"its submitter {'fails' if runs else 'is still trying'}", "Read the submitter's log."
    else:
        what, remedy = "the operator has not managed to", "Check that the operator reaches the head's dashboard."
    if barrier := network_policies.to_submitter(owner.view, cluster, pods[-1]) if pods and not cause else None:
        what, remedy = f"{barrier.policy.ref} does not admit its submitter", barrier.remedy
    pod = runs[-1].pod if runs else pods[-1] if pods else None
    container = runs[-1].container if runs else pod.ray if pod else None
    yield Finding(
        kind=JOB_NOT_STARTING,
        since=since,
        summary=f"The job has not been submitted: {cause.why if cause else what}.",
        impact=(seen(f"The job has not started, and cluster {cluster.name} waits for it.", job),),
        cause=(
            *([barrier.claim] if barrier else []),
            *failure_claims(owner),
            *([quoted("The last submission failed", answer, job, pick=brief)] if answer else []),
            seen(f"Nothing shows that Ray has the job {job.status.job_id}.", job, owner.view.job_probes.get(job.uid)),
        ),
        not_allowed=why_no_log(owner.policy, None) if pod else (),
        error_read=cause is not None,
        remedy=cause.remedy if cause else remedy,
        command=kubectl("logs", pod.ref, "-c", container.name) if pod and container else timeline_command(owner.ref),
        affected=(owner.ref, *([pod.ref] if pod else [])),
    )


@JOB_NOT_STARTING.owner_rule(priority=434)
def stays_pending(owner: OwnerContext) -> Findings:
    job, cluster, last = owner.job, _cluster_at_work(owner), owner.history.job
    if not (job and cluster) or _status_in_ray(owner, job) != "PENDING":
        return
    last = last if last and last.job_id == job.status.job_id else None
    since = (last.state.started_at or last.at) if last else job.status.start_time or job.created
    if not owner.timer.passed(since, PENDING_NOTED_SECONDS):
        return
    creating = [each for each in owner.inspection(cluster.name).runtime_envs if each.item.state == "creating"]
    asked = [name for name in ("entrypointNumCpus", "entrypointNumGpus", "entrypointResources") if job.spec.get(name)]
    clues: list[Claim] = [seen(f"Ray has had the job as PENDING since {clock(since)}.", last or job)]
    if creating or (job.spec.get("runtimeEnvYAML") and not asked):
        why = f"its runtime environment is {'' if creating else 'most likely '}still being set up"
        parts = f" ({some(creating[0].item.fields)})" if creating and creating[0].item.fields else ""
        text = f"Ray is still setting up the runtime environment{parts}."
        clues.append(seen(text, creating[0]) if creating else inferred(text, job))
        remedy = (
            "Read /tmp/ray/session_latest/logs/runtime_env_setup-*.log in the head. If an install or download hangs, "
            "check that the pod reaches its source, or put the packages and code in the image."
        )
    elif asked:
        why = f"its driver most likely waits for the resources in spec.{asked[0]}"
        clues.append(seen(f"The spec sets {some(asked)}, which Ray reserves before it starts the driver.", job))
        remedy = f"Lower spec.{asked[0]}, or give the cluster a pod with that much free."
    else:
        why, remedy = "Ray has not started its driver", "Read the logs of the head's raylet and dashboard agent."
    yield Finding(
        kind=JOB_NOT_STARTING,
        detail="pending",
        severity="warning" if owner.timer.passed(since, PENDING_SECONDS) else "info",
        since=since,
        summary=sentence(f"The job stays PENDING: {why}"),
        impact=(seen(f"The job has not started, and cluster {cluster.name} waits for it.", job),),
        cause=tuple(clues),
        unknown=("Whether it is only slow.",),
        remedy=remedy,
        command=timeline_command(owner.ref),
        affected=(owner.ref,),
    )


def _cluster_at_work(owner: OwnerContext) -> RayCluster | None:
    """The job's cluster, if its head is up and the job is due to run there."""
    cluster = owner.view.objects.cluster_of(owner.obj) if owner.wanted and owner.job_stage == "Running" else None
    head = owner.view.objects.head(cluster) if cluster else None
    return cluster if head and head.ray and head.ray.ready and not owner.blocker else None


def _status_in_ray(owner: OwnerContext, job: RayJob) -> str:
    last = owner.history.job
    current = last and (last.job_id, last.cluster) == (job.status.job_id, job.status.cluster_name)
    return last.state.status if last and current else job.status.job_status


def _submitting_since(owner: OwnerContext, job: RayJob, cluster: RayCluster) -> datetime | None:
    """None while the submitter's pod has yet to start, which has a rule of its own."""
    if pods := submitters.submitter_pods(owner.view, owner.obj):
        return pods[-1].ray.running_since if pods[-1].ray else None
    ready = (pod.condition("Ready").last_transition_time for pod in owner.view.objects.pods(cluster))
    return max(filter(None, [job.status.start_time or job.created, *ready]))
