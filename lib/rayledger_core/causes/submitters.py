"""A RayJob's submitter: its pods, and how its runs ended."""

from dataclasses import dataclass

from rayledger_core.builders import submitter
from rayledger_core.state import Container, Pod, RayCluster, RayJob, RayObject, Termination, View
from rayledger_core.state.history.records import LogTail


@dataclass(frozen=True)
class FailedRun:
    pod: Pod
    container: Container
    end: Termination


def submitter_pods(view: View, job: RayObject) -> list[Pod]:
    """The pods of its Job, oldest first."""
    objects = view.objects
    pods = (pod for each in objects.children(job, "Job") for pod in objects.children(each, Pod))
    return sorted((pod for pod in pods if not pod.deleted_at), key=lambda pod: (pod.created, pod.name))


def failed_runs(view: View, job: RayObject) -> list[FailedRun]:
    """Oldest first. In SidecarMode the submitter is a container of the head."""
    heads = filter(None, map(view.objects.head, view.objects.children(job, RayCluster)))
    containers = [
        *((pod, each) for pod in submitter_pods(view, job) for each in (*pod.init_containers, pod.ray) if each),
        *((pod, each) for pod in heads for each in pod.containers if each.name == submitter.NAME),
    ]
    ends = ((pod, each, each.terminated or each.last_terminated) for pod, each in containers)
    return [FailedRun(pod, each, end) for pod, each, end in ends if end and end.exit_code]


def last_log(view: View, job: RayObject) -> LogTail | None:
    """Of a submitter of this attempt that failed or is stuck. It outlasts the pod."""
    began = (job.status.start_time if isinstance(job, RayJob) else None) or job.created
    clusters = view.objects.children(job, RayCluster)
    of_heads = (each for cluster in clusters for each in view.history.of(cluster.uid).log_tails)
    tails = [*view.history.of(job.uid).log_tails, *(each for each in of_heads if each.container == submitter.NAME)]
    return max(
        (each for each in tails if each.log.strip() and each.at >= began), key=lambda each: each.at, default=None
    )


def was_oom_killed(view: View, job: RayObject) -> bool:
    return any(run.end.reason == "OOMKilled" for run in failed_runs(view, job)[-1:])


def last_error(view: View, job: RayObject) -> str:
    """It is log data."""
    log = last_log(view, job)
    return log.log if log else "".join(run.end.message for run in failed_runs(view, job)[-1:])
