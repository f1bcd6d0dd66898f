"""Builds claims: the sentences of an incident, each with the events that support it."""

from collections.abc import Callable
from datetime import datetime
from typing import Protocol

from rayledger_core.diagnosis.text import error_line, outline_line
from rayledger_core.kube.text import clock
from rayledger_core.state import RayJob, RayObject
from rayledger_core.state.history.records import LogTail, Timestamped
from rayledger_proto.base import Position
from rayledger_proto.incidents import Claim


class Evidence(Protocol):
    """Anything that was read from one event of the ledger."""

    @property
    def position(self) -> Position: ...


def seen(text: str, *evidence: Evidence | None, at: datetime | None = None) -> Claim:
    """A claim that rayledger observed. It counts as inferred if the evidence is dated only by when it was noticed."""
    positions = tuple(sorted({each.position for each in evidence if each}))
    from_log = any(isinstance(each, LogTail) and each.log for each in evidence)
    claim = Claim(text=text, at=at, evidence=positions, from_log=from_log)
    noticed = [each.at for each in evidence if isinstance(each, Timestamped) and each.noticed]
    if not noticed:
        return claim
    when = "then" if clock(max(noticed)) in text else f"at {clock(max(noticed))}"
    return _qualified(claim, f"This was only noticed {when}, and may have happened earlier.")


def inferred(text: str, *evidence: Evidence | None) -> Claim:
    """A claim that follows from the evidence, but was not observed."""
    return seen(text, *evidence).model_copy(update={"seen": False})


def quoted(
    lead: str,
    text: str,
    *evidence: Evidence | None,
    at: datetime | None = None,
    pick: Callable[[str], str] = error_line,
) -> Claim:
    """A claim that quotes log data, which goes only into its `output`. `pick` chooses one line of the text."""
    claim, line = seen(f"{lead}: {outline_line(text, pick)}", *evidence, at=at), pick(text)
    return claim if line in claim.text else claim.model_copy(update={"output": line})


def from_status(claim: Claim, owner: RayObject) -> Claim:
    """Marks a claim as taken from an object's status, and dates that status: its operator may have stopped since."""
    written = owner.status.last_update_time or (owner.status.end_time if isinstance(owner, RayJob) else None)
    when = f"written on {written:%Y-%m-%d} at {clock(written)}" if written else "which gives no time"
    return _qualified(claim, f"So says the {owner.ref.kind}'s status, {when}.")


def _qualified(claim: Claim, remark: str) -> Claim:
    return claim.model_copy(update={"text": f"{claim.text} {remark}", "seen": False})
