"""Keeps recognised secrets out of everything that is published, stored or printed. See docs/masking.md."""

from rayledger_core.masking.objects import hides_secrets, mask, masked_defaults, secrets_in
from rayledger_core.masking.text import scrub

__all__ = ["hides_secrets", "mask", "masked_defaults", "scrub", "secrets_in"]
