"""Submitter pods that run on after their job has ended."""

from rayledger_core.causes.submitters import submitter_pods
from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import OwnerContext
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind
from rayledger_core.diagnosis.text import kubectl
from rayledger_core.kube.text import clock, some
from rayledger_proto.jobs import ENDED

SUBMITTER_STILL_RUNNING = IncidentKind(
    "SubmitterStillRunning", severities=("warning",), may_quote_logs=False, ends_with_its_signs=True
)


EXIT_SECONDS = 60


@SUBMITTER_STILL_RUNNING.owner_rule(priority=445)
def submitter_still_running(owner: OwnerContext) -> Findings:
    job = owner.job
    if job is None or job.deleted_at or not (job.status.finished or job.status.job_status in ENDED):
        return
    ended = job.status.ray_end_time or job.status.end_time
    for pod in submitter_pods(owner.view, owner.obj):
        running = [each for each in pod.containers if each.running_since]
        since = ended or (pod.ray.terminated.finished if pod.ray and pod.ray.terminated else None)
        if not (running and since and owner.timer.passed(since, EXIT_SECONDS)):
            continue
        names, itself = some(each.name for each in running), pod.ray in running
        # Until the RayJob has ended, KubeRay would take the Job's deletion for a failure, or make it again.
        wait = "" if job.status.finished else " once the RayJob has ended"
        delete = f"Delete the Job {job.name}{wait}, which also deletes the submitter's log."
        mend = (
            "Let the command in spec.submitterPodTemplate end with the job, or use submissionMode HTTPMode."
            if itself
            else f"In spec.submitterPodTemplate, move {names} to initContainers, with restartPolicy: Always. "
            "If a service mesh injects it, turn on its native sidecars, or turn injection off for this pod."
        )
        yield Finding(
            kind=SUBMITTER_STILL_RUNNING,
            since=since,
            summary=f"The job is over, but container {names} keeps its submitter's pod running.",
            impact=(seen(f"{pod.name} keeps its resources, and Job {job.name} does not complete.", pod),),
            cause=(
                seen(f"The job ended at {clock(since)}, and container {names} of {pod.name} still runs.", job, pod),
                *([] if itself else [seen("The submitter's own container has ended.", pod)]),
            ),
            stuck=(inferred("A pod ends only when all its ordinary containers have."),),
            remedy=f"{delete} {mend}",
            command=kubectl("describe", pod.ref),
            prevention="Run `rayledger check -f` on the manifest before applying it.",
            affected=(pod.ref,),
        )
