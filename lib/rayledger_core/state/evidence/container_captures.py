"""The end of the log of a container that ended or is stuck, saved before Kubernetes discards it."""

from rayledger_core.masking.outlines import outline
from rayledger_core.masking.output import updated
from rayledger_core.state.current import CurrentState
from rayledger_core.state.evidence.source import EvidenceSource
from rayledger_core.state.history import OPERATOR, HistoryProjection
from rayledger_core.state.history.object_changes import history_key
from rayledger_core.state.history.records import History, LogTail, Timestamped
from rayledger_core.state.objects import Pod, RayJob
from rayledger_proto.probes import ContainerCaptured

TAILS_KEPT = 3
"""Of heads, and again of workers."""
LOG_CHARACTERS = 8000
NO_LOGS = "you may not get pods/log there"


class ContainerCaptures(EvidenceSource[ContainerCaptured]):
    payload_type = ContainerCaptured
    polled = False

    def record(
        self, history: HistoryProjection, state: CurrentState, payload: ContainerCaptured, when: Timestamped
    ) -> None:
        pod = state.objects.get(payload.pod.uid, Pod)
        key = history_key(state, pod) if pod else payload.owner_uid
        key = _job_of_submitter(state, payload) or key
        if key != OPERATOR and not state.objects.get(key):
            return
        own = history.for_update(key)
        ended_as_head = any(each.head and each.pod.uid == payload.pod.uid for each in own.terminations)
        tail = LogTail(
            at=when.at,
            position=when.position,
            pod_uid=payload.pod.uid,
            container=payload.container,
            head=ended_as_head or (pod is not None and pod.is_head),
            finished=payload.finished_at,
            log=_excerpt(payload.log or ""),
            withheld=payload.withheld,
        )
        _keep(own, tail)
        state.mark_dirty(key)

    def outline_log_data(self, payload: ContainerCaptured) -> ContainerCaptured:
        return updated(payload, message=outline(payload.message), log=payload.log and outline(payload.log))

    def for_reader_without_logs(self, payload: ContainerCaptured) -> ContainerCaptured:
        if payload.log is not None:
            payload = updated(payload, log=None, withheld=NO_LOGS)
        return self.outline_log_data(payload)


def _job_of_submitter(state: CurrentState, payload: ContainerCaptured) -> str:
    parent = state.objects.get(payload.owner_uid)
    job = state.objects.parent(parent, RayJob) if parent and parent.kind == "Job" else None
    return job.uid if job else ""


def _keep(history: History, tail: LogTail) -> None:
    """A later capture of the same run replaces the earlier one, unless it has no log."""
    run = tail.pod_uid, tail.container, tail.finished
    same = [each for each in history.log_tails if (each.pod_uid, each.container, each.finished) == run]
    if same and not tail.log:
        return
    tails = [*(each for each in history.log_tails if each not in same), tail]
    heads, workers = ([each for each in tails if each.head == head][-TAILS_KEPT:] for head in (True, False))
    history.log_tails = [*heads, *workers]


def _excerpt(log: str) -> str:
    """The end of a log, unless a panic's long stack would push its first line out."""
    panic = log.rfind("panic: ")
    start = max(0, len(log) - LOG_CHARACTERS)
    if 0 <= panic < start + LOG_CHARACTERS // 2:
        start = max(0, panic - LOG_CHARACTERS * 3 // 4)
    return log[start : start + LOG_CHARACTERS]
