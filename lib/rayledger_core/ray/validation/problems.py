"""What validation reports."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Problem:
    field: str
    """A full path, such as `spec.workerGroupSpecs[1].minReplicas`."""
    message: str
    """Continues a sentence that starts with the field's name. It never quotes a value, which could be a secret."""
    level: Literal["invalid", "unsupported", "warning"]

    @property
    def blocks(self) -> bool:
        return self.level != "warning"

    def __str__(self) -> str:
        return f"{self.field}: {self.message}"


Problems = Iterator[Problem]


def invalid(field: str, message: str) -> Problem:
    return Problem(field, message, "invalid")


def unsupported(field: str, feature: str) -> Problem:
    return Problem(field, f"asks for {feature}, which rayledger does not support yet", "unsupported")


def warning(field: str, message: str) -> Problem:
    return Problem(field, message, "warning")
