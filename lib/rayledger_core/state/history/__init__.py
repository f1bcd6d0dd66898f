"""The bounded memory that diagnoses need, kept per owner and saved in checkpoints."""

from rayledger_core.state.history.projection import OPERATOR, SHARED, HistoryProjection

__all__ = ["OPERATOR", "SHARED", "HistoryProjection"]
