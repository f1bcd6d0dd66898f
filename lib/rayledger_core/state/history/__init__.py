"""A bounded record of the recent past, which diagnoses need. It is kept for each owner and saved in checkpoints."""

from rayledger_core.state.history.projection import OPERATOR, SHARED, HistoryProjection

__all__ = ["OPERATOR", "SHARED", "HistoryProjection"]
