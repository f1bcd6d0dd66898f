"""The bounded memory that diagnoses need, kept per owner and saved in checkpoints."""

from rayledger_core.past.past import Past

__all__ = ["Past"]
