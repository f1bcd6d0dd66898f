"""What is left on the clusters and workers that are being drained. Only the latest answer matters."""

from rayledger_core.state.current import CurrentState
from rayledger_core.state.evidence.source import EvidenceSource
from rayledger_core.state.history import HistoryProjection
from rayledger_core.state.history.records import Timestamped
from rayledger_proto.drains import DrainProbed


class DrainProbes(EvidenceSource[DrainProbed]):
    payload_type = DrainProbed
    polled = True

    def record(self, history: HistoryProjection, state: CurrentState, payload: DrainProbed, when: Timestamped) -> None:
        return

    def outline_log_data(self, payload: DrainProbed) -> DrainProbed:
        return payload

    def for_reader_without_logs(self, payload: DrainProbed) -> DrainProbed:
        return payload
