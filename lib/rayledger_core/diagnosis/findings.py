"""What a rule returns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from typing import Protocol

from rayledger_core.diagnosis import provenance
from rayledger_core.diagnosis.text import error_line, gist
from rayledger_core.masking.output import outline
from rayledger_proto.base import Position, Ref
from rayledger_proto.incidents import Blame, Claim, Severity


class CausalRole(Enum):
    """The part that a finding plays if its service is down."""

    TRIGGER = auto()
    """It began the outage."""
    OBSTACLE = auto()
    """It could keep a service from serving."""
    ASIDE = auto()


@dataclass(frozen=True, kw_only=True)
class Finding:
    kind: str
    detail: str = ""
    """Tells apart two causes of one kind on one owner."""
    part: CausalRole = CausalRole.ASIDE
    severity: Severity = "warning"
    """An outage raises it."""
    since: datetime
    summary: str
    cause: tuple[Claim, ...]
    remedy: str
    blame: Blame | None = None
    command: str = ""
    prevention: str = ""
    impact: tuple[Claim, ...] = ()
    stuck: tuple[Claim, ...] = ()
    progress: tuple[Claim, ...] = ()
    effects: tuple[Claim, ...] = ()
    ruled_out: tuple[str, ...] = ()
    unknown: tuple[str, ...] = ()
    not_allowed: tuple[str, ...] = ()
    affected: tuple[Ref, ...] = ()
    owner: Ref | None = None
    """Of a finding about the whole installation."""
    follows: str = ""
    """The key of the incident that it comes from."""


@dataclass(frozen=True)
class Inconclusive:
    """The rule lacks what it needs, so its incident stays as it is."""

    kind: str
    detail: str = ""


Findings = Iterator[Finding | Inconclusive]


class Evidence(Protocol):
    @property
    def position(self) -> Position: ...


def seen(text: str, *evidence: Evidence | None, at: datetime | None = None) -> Claim:
    positions = tuple(sorted({each.position for each in evidence if each}))
    return provenance.noticed(Claim(text=text, at=at, evidence=positions), evidence)


def quoted(
    lead: str,
    text: str,
    *evidence: Evidence | None,
    at: datetime | None = None,
    pick: Callable[[str], str] = error_line,
) -> Claim:
    """The only way for log data into an incident. `pick` makes one line of it."""
    claim, line = seen(f"{lead}: {gist(text, pick)}", *evidence, at=at), pick(text)
    return claim if line == pick(outline(text)) else claim.model_copy(update={"output": line})


def inferred(text: str, *evidence: Evidence | None) -> Claim:
    return seen(text, *evidence).model_copy(update={"seen": False})
