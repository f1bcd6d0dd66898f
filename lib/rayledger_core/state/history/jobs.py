"""What became of a RayJob's attempts. It is kept with the job, since each attempt's cluster is soon gone."""

import re

from rayledger_core.masking.names import PLACEHOLDER
from rayledger_core.ray import specs
from rayledger_core.state import KubeObject, View
from rayledger_core.state.history.records import History, JobFailure, LastJobState, Timestamped
from rayledger_core.state.objects import parse_time
from rayledger_proto.jobs import ENDED, JobProbed

DEATHS_KEPT = 3
MESSAGE_KEPT = 2000
_VARIABLE = re.compile(rf"""(?<=[A-Z0-9_])=["']?(?:{PLACEHOLDER.pattern})""")
_HIDDEN = re.compile(r"masked| \.\.\. ")


def probed(history: History, job: KubeObject, probe: JobProbed, mark: Timestamped) -> None:
    state, before = probe.state, history.job
    if state is None:
        return
    same = before if before and (before.job_id, before.cluster) == (probe.job_id, probe.cluster.name) else None
    if same and same.state == state:
        return
    asked = specs.string(job.spec, "entrypoint")
    started_anew = same is not None and same.state.started_at != state.started_at and same.state.status not in ENDED
    history.job = LastJobState(
        **dict(mark),
        job_id=probe.job_id,
        cluster=probe.cluster.name,
        state=state,
        rerun=mark if started_anew else same.rerun if same else None,
        # Judged once, because the spec may be edited afterwards.
        asked=same.asked if same else asked if _differs(asked, state.entrypoint) else "",
    )


def _differs(asked: str, received: str) -> bool:
    """Ray's CLI joins words under its own quoting, so only the words themselves are compared."""
    asked, received = _VARIABLE.sub("=", asked), _VARIABLE.sub("=", received)
    if not asked or _HIDDEN.search(asked + received):
        return False
    return re.sub(r"[\"'\\\s]", "", asked) != re.sub(r"[\"'\\\s]", "", received)


def changed(history: History, view: View, cluster_history: History, job: KubeObject, mark: Timestamped) -> None:
    status = job.status
    if status.get("jobDeploymentStatus") not in ("Failed", "Retrying"):
        return
    attempt, final = specs.integer(status, "failed", default=1), status["jobDeploymentStatus"] == "Failed"
    if history.job_failure and (history.job_failure.attempt, history.job_failure.final) == (attempt, final):
        return
    start, end = parse_time(status.get("startTime")) or job.created, parse_time(status.get("endTime")) or mark.at
    deaths = [each for each in cluster_history.terminations if each.main and start <= each.at <= max(end, mark.at)]
    open_now = (each for _, each in sorted(view.history.incidents.get(job.uid, {}).items()) if each.severity != "info")
    obstacle = next((each for each in open_now if each.kind not in ("JobFailed", "SubmitterMisread")), None)
    submission = view.reconcile_state(job).job_submission(specs.string(status, "rayClusterName"))
    history.job_failure = JobFailure(
        at=end,
        position=mark.position,
        attempt=attempt,
        final=final,
        job_id=specs.string(status, "jobId"),
        cluster=specs.string(status, "rayClusterName"),
        job_status=specs.string(status, "jobStatus"),
        reason=specs.string(status, "reason"),
        message=_both_ends(specs.string(status, "message")),
        terminations=tuple(sorted(deaths, key=lambda each: (not each.head, each.at))[:DEATHS_KEPT]),
        refused=submission is not None and submission.outcome == "rejected",
        obstacle=f"{obstacle.kind}: {obstacle.summary}" if obstacle else "",
    )


def _both_ends(message: str) -> str:
    """Its start says how the job ended, and its end says why."""
    start = MESSAGE_KEPT // 4
    return message if len(message) <= MESSAGE_KEPT else f"{message[:start]}\n{message[start + 1 - MESSAGE_KEPT :]}"
