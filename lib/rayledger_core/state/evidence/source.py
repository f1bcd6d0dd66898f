"""What every evidence source declares. Nothing has a default, so none can be shown to a reader by accident."""

from abc import ABC, abstractmethod
from typing import Generic

from rayledger_core.state.current import CurrentState, P
from rayledger_core.state.history import HistoryProjection
from rayledger_core.state.history.records import Timestamped


class EvidenceSource(ABC, Generic[P]):
    payload_type: type[P]
    polled: bool
    """Whether each event replaces the last about the same object, and is published again after a snapshot.

    The view then keeps the latest (see `CurrentState.latest`), and is incomplete after one that it cannot read.
    """

    @abstractmethod
    def record(self, history: HistoryProjection, state: CurrentState, payload: P, when: Timestamped) -> None:
        """Adds to the history. `state` is still as it was before this event."""

    @abstractmethod
    def outline_log_data(self, payload: P) -> P:
        """With an outline in place of whatever a workload printed. The same object if that changes nothing."""

    @abstractmethod
    def for_reader_without_logs(self, payload: P) -> P | None:
        """What someone may see who may read the object that this is about, but not pods' logs. None hides it."""
