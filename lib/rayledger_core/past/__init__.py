"""The bounded memory that diagnoses need, kept per owner and saved in checkpoints."""

from rayledger_core.past.past import OPERATOR, SHARED, Past

__all__ = ["OPERATOR", "SHARED", "Past"]
