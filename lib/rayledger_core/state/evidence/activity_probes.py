"""Whether the clusters that ask for idle termination are in use. Only the latest answer matters."""

from rayledger_core.state.current import CurrentState
from rayledger_core.state.evidence.source import EvidenceSource
from rayledger_core.state.history import HistoryProjection
from rayledger_core.state.history.records import Timestamped
from rayledger_proto.activity import ActivityProbed


class ActivityProbes(EvidenceSource[ActivityProbed]):
    payload_type = ActivityProbed
    polled = True

    def record(
        self, history: HistoryProjection, state: CurrentState, payload: ActivityProbed, when: Timestamped
    ) -> None:
        return

    def outline_log_data(self, payload: ActivityProbed) -> ActivityProbed:
        return payload

    def for_reader_without_logs(self, payload: ActivityProbed) -> ActivityProbed:
        return payload
