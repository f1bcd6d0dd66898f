"""A RayJob's submitter: its pods, and how its runs ended."""

from dataclasses import dataclass

from rayledger_core.builders import submitter
from rayledger_core.diagnosis.claims import quoted, seen
from rayledger_core.diagnosis.context import OwnerContext
from rayledger_core.ray.errors import bearing_on_failure
from rayledger_core.state import Container, Pod, Termination
from rayledger_core.state.history.records import LogTail
from rayledger_proto.incidents import Claim


@dataclass(frozen=True)
class FailedRun:
    pod: Pod
    container: Container
    end: Termination


def submitter_pods(owner: OwnerContext) -> list[Pod]:
    """The pods of its Job, oldest first."""
    objects = owner.view.objects
    pods = (pod for job in objects.children(owner.obj, "Job") for pod in objects.children(job, Pod))
    return sorted((pod for pod in pods if not pod.deleted_at), key=lambda pod: (pod.created, pod.name))


def failed_runs(owner: OwnerContext) -> list[FailedRun]:
    """Oldest first. In SidecarMode the submitter is a container of the head."""
    heads = filter(None, map(owner.view.objects.head, owner.all_clusters))
    containers = [
        *((pod, each) for pod in submitter_pods(owner) for each in (*pod.init_containers, pod.ray) if each),
        *((pod, each) for pod in heads for each in pod.containers if each.name == submitter.NAME),
    ]
    ends = ((pod, each, each.terminated or each.last_terminated) for pod, each in containers)
    return [FailedRun(pod, each, end) for pod, each, end in ends if end and end.exit_code]


def last_log(owner: OwnerContext) -> LogTail | None:
    """Of a submitter of this attempt that failed or is stuck. It outlasts the pod."""
    began = (owner.job.status.start_time if owner.job else None) or owner.obj.created
    of_heads = (each for cluster in owner.all_clusters for each in owner.view.history.of(cluster.uid).log_tails)
    tails = [*owner.history.log_tails, *(each for each in of_heads if each.container == submitter.NAME)]
    return max(
        (each for each in tails if each.log.strip() and each.at >= began), key=lambda each: each.at, default=None
    )


def failure_claims(owner: OwnerContext) -> tuple[Claim, ...]:
    """How the submitter last failed, in its own words if they were saved."""
    claims = []
    for run in failed_runs(owner)[-1:]:
        limit = run.container.limits.get("memory", "none")
        killed = run.end.reason == "OOMKilled"
        how = f"was OOMKilled (limit {limit})" if killed else f"exited with code {run.end.exit_code}"
        claims.append(seen(f"Container {run.container.name} of {run.pod.name} {how}.", run.pod))
        if run.end.message:
            claims.append(quoted("The runtime says", run.end.message, run.pod))
    log = last_log(owner)
    error = bearing_on_failure(log.log, log.finished) if log else ""
    return (*claims, *([quoted("The submitter says", error, log)] if error else []))


def was_oom_killed(owner: OwnerContext) -> bool:
    return any(run.end.reason == "OOMKilled" for run in failed_runs(owner)[-1:])


def last_error(owner: OwnerContext) -> str:
    """It is log data."""
    log = last_log(owner)
    return log.log if log else "".join(run.end.message for run in failed_runs(owner)[-1:])
