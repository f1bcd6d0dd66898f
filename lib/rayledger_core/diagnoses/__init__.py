"""Pure rules that open, update and resolve incidents."""

from rayledger_core.diagnoses.reviews import Review, review

__all__ = ["Review", "review"]
