"""What a check reports."""

from typing import Literal, NamedTuple

from rayledger_runtime.errors import UserError

Level = Literal["ok", "warning", "problem"]


class CheckResult(NamedTuple):
    check: str
    level: Level
    message: str
    remedy: str = ""
    objects: tuple[str, ...] = ()
    """Everything that it concerns, where the message names only a few."""


def from_error(check: str, error: UserError, level: Level = "problem") -> CheckResult:
    """A UserError reads "what is wrong; what to do"."""
    message, divided, remedy = str(error).rpartition("; ")
    return CheckResult(check, level, message, remedy) if divided else CheckResult(check, level, remedy)
