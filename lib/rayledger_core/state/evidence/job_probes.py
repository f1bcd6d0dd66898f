"""What Ray's jobs API said about a RayJob."""

import re

from rayledger_core.masking.names import PLACEHOLDER
from rayledger_core.masking.outlines import outline
from rayledger_core.masking.output import updated
from rayledger_core.masking.text import SCRUBBED
from rayledger_core.state.current import CurrentState
from rayledger_core.state.evidence.source import EvidenceSource
from rayledger_core.state.history import HistoryProjection
from rayledger_core.state.history.records import LastJobState, Timestamped
from rayledger_core.state.objects import RayJob
from rayledger_proto.jobs import ENDED, JobProbed

_VARIABLE = re.compile(rf"""(?<=[A-Z0-9_])=["']?(?:{PLACEHOLDER.pattern})""")
_HIDDEN = re.compile(r"masked| \.\.\. ")


class JobProbes(EvidenceSource[JobProbed]):
    payload_type = JobProbed
    polled = True

    def record(self, history: HistoryProjection, state: CurrentState, payload: JobProbed, when: Timestamped) -> None:
        job, now = state.objects.get(payload.job.uid, RayJob), payload.state
        if job is None or now is None:
            return
        own = history.for_update(job.uid)
        same = (
            own.job if own.job and (own.job.job_id, own.job.cluster) == (payload.job_id, payload.cluster.name) else None
        )
        if same and same.state == now:
            return
        asked = job.spec.entrypoint
        started_anew = same is not None and same.state.started_at != now.started_at and same.state.status not in ENDED
        own.job = LastJobState(
            **dict(when),
            job_id=payload.job_id,
            cluster=payload.cluster.name,
            state=now,
            rerun=when if started_anew else same.rerun if same else None,
            # Compared only once, because the spec may be edited afterwards.
            spec_entrypoint=same.spec_entrypoint
            if same
            else asked
            if entrypoints_differ(asked, now.entrypoint)
            else "",
        )

    def outline_log_data(self, payload: JobProbed) -> JobProbed:
        job = payload.state
        return updated(payload, state=job and updated(job, message=outline(job.message)))

    def for_reader_without_logs(self, payload: JobProbed) -> JobProbed:
        """The entrypoint goes too, since it is as a shell expanded it."""
        if payload.state and payload.state.entrypoint:
            payload = updated(payload, state=updated(payload.state, entrypoint=SCRUBBED))
        return self.outline_log_data(payload)


def entrypoints_differ(asked: str, received: str) -> bool:
    """Ray's CLI joins words under its own quoting, so only the words themselves are compared."""
    asked, received = _VARIABLE.sub("=", asked), _VARIABLE.sub("=", received)
    if not asked or _HIDDEN.search(asked + received):
        return False
    return re.sub(r"[\"'\\\s]", "", asked) != re.sub(r"[\"'\\\s]", "", received)
