"""What the checks report."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from rayledger_proto.observations import KubeCluster
from rayledger_proto.policy import Mode
from rayledger_runtime.errors import UserError

Level = Literal["ok", "warning", "problem"]


@dataclass(frozen=True)
class CheckResult:
    check: str
    level: Level
    message: str
    remedy: str = ""
    objects: tuple[str, ...] = ()
    """Every object that it concerns. The message names only a few."""


class DoctorReport(BaseModel):
    """Printed as it is by `rayledger doctor -o json`."""

    ok: bool
    mode: Mode
    cluster: KubeCluster | None
    findings: list[CheckResult]


def from_error(check: str, error: UserError, level: Level = "problem") -> CheckResult:
    return CheckResult(check, level, error.problem, error.remedy)
