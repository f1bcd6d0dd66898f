"""Timeline entries for what Ray reports about a RayJob's job."""

from rayledger_core.kube.text import detail
from rayledger_core.reports.timeline.entries import Line
from rayledger_proto.envelope import Stored
from rayledger_proto.jobs import JobProbed


class JobTimeline:
    def __init__(self) -> None:
        self._statuses: dict[tuple[str, str, str], str] = {}

    def describe(self, probe: JobProbed, _: Stored) -> list[Line]:
        key, state = (probe.job.uid, probe.cluster.uid, probe.job_id), probe.state
        before, status = self._statuses.get(key, ""), state.status if state else ""
        if probe.failure or status == before:
            return [Line("probed", f"Ray was asked about job {probe.job_id}{detail(probe.failure)}", "routine")]
        self._statuses[key] = status
        if state is None:
            return [Line("job-lost", f"Ray no longer knows job {probe.job_id}, which was {before}", "trouble")]
        if status == "FAILED":
            code = "" if state.exit_code is None else f" with exit code {state.exit_code}"
            return [Line("job-failed", f"Ray says job {probe.job_id} FAILED{code}{detail(state.message)}", "trouble")]
        # The RayJob's status follows, and says the same.
        return [Line("job-status", f"Ray says job {probe.job_id} is {status}", "routine")]
