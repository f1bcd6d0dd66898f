"""Records how a RayJob's attempt failed. It is kept with the job, since each attempt's cluster is soon gone."""

from rayledger_core.kube import nested
from rayledger_core.ray.model import JobStatus
from rayledger_core.state.current import CurrentState
from rayledger_core.state.failed_attempts import CountedFailure, last_failure
from rayledger_core.state.history.projection import HistoryProjection
from rayledger_core.state.history.records import MESSAGE_KEPT, JobFailure, Timestamped
from rayledger_core.state.history.terminations import is_down, node_fault
from rayledger_core.state.objects import RayJob
from rayledger_proto.incidents import Claim, Incident

TERMINATIONS_KEPT = 3
CLAIMS_KEPT = 3


def record(history: HistoryProjection, state: CurrentState, job: RayJob, when: Timestamped) -> None:
    if job.status.deployment_status not in ("Failed", "Retrying"):
        return
    own = history.for_update(job.uid)
    if not own.job_failure or (own.job_failure.attempt, own.job_failure.final) != _attempt_and_finality(job.status):
        own.job_failure = describe(history, state, job, job.status, when, last_failure(job))


def _attempt_and_finality(status: JobStatus) -> tuple[int, bool]:
    return nested.integer(status, "failed", default=1), status.deployment_status == "Failed"


def describe(
    history: HistoryProjection,
    state: CurrentState,
    job: RayJob,
    status: JobStatus,
    when: Timestamped,
    counted: CountedFailure | None,
) -> JobFailure:
    """The failure that `status` reports. The planner asks before it writes that status."""
    cluster, (attempt, final) = state.objects.cluster_of(job), _attempt_and_finality(status)
    workers = (pod for pod in state.objects.pods(cluster) if pod.is_worker) if cluster else ()
    nodes = (state.objects.named("Node", "", pod.node) for pod in workers)
    start, end = status.start_time or job.created, status.end_time or when.at
    terminations = history.of(cluster.uid).terminations if cluster else []
    during = [each for each in terminations if each.main and start <= each.at <= max(end, when.at)]
    open_now = (each for _, each in sorted(history.incidents.get(job.uid, {}).items()) if each.severity != "info")
    # An incident that assigns blame reports an earlier failure of the job, and is not a cause of this one.
    causes = (each for each in open_now if not each.blame)
    # Unexplained has only suspects, which add nothing to a failure that Ray has explained.
    obstacle = next((each for each in causes if each.cause or (each.suspects and status.job_status != "FAILED")), None)
    submission = state.reconcile_state(job).job_submission(status.cluster_name)
    return JobFailure(
        at=end,
        position=when.position,
        attempt=attempt,
        final=final,
        job_id=status.job_id,
        cluster=status.cluster_name,
        job_status=status.job_status,
        reason=status.reason,
        message=_both_ends(status.message.removeprefix(counted.before("") if counted else "")),
        terminations=tuple(sorted(during, key=lambda each: (each.head, each.at), reverse=True)[:TERMINATIONS_KEPT]),
        refused=submission is not None and submission.outcome == "rejected",
        counted=counted,
        node_fault=next((node_fault(node) for node in nodes if is_down(node)), ""),
        obstacle_kind=obstacle.kind if obstacle else "",
        obstacle=f"{obstacle.kind}: " * bool(obstacle.cause) + obstacle.summary if obstacle else "",
        obstacle_cause=_claims_of(obstacle) if obstacle and obstacle.output_separated else (),
        obstacle_remedy=obstacle.remedy if obstacle else "",
    )


def _claims_of(obstacle: Incident) -> tuple[Claim, ...]:
    suspects = (each.model_copy(update={"text": f"Suspect: {each.text}", "seen": False}) for each in obstacle.suspects)
    return obstacle.cause[:CLAIMS_KEPT] or tuple(suspects)[:1]


def _both_ends(message: str) -> str:
    """Its start says how the job ended, and its end says why."""
    start = MESSAGE_KEPT // 4
    return message if len(message) <= MESSAGE_KEPT else f"{message[:start]}\n{message[start + 1 - MESSAGE_KEPT :]}"
