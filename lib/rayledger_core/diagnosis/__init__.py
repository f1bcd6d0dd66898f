"""Pure rules that open, update and resolve incidents."""

from rayledger_core.diagnosis.evaluation import Evaluation, review

__all__ = ["Evaluation", "review"]
