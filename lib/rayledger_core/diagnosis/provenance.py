"""Claims that rayledger did not see for itself: what an operator's status says, and times of late news."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from rayledger_core.diagnosis.text import clock
from rayledger_core.ray import specs
from rayledger_core.state.history.records import Timestamped
from rayledger_core.state.objects import KubeObject, parse_time
from rayledger_proto.base import Position
from rayledger_proto.incidents import Claim

if TYPE_CHECKING:
    from rayledger_core.diagnosis.context import ClusterContext, OwnerContext
    from rayledger_core.diagnosis.findings import Finding

_CLAIMS = ("impact", "cause", "stuck", "progress", "effects")


def noticed(claim: Claim, evidence: Iterable[object]) -> Claim:
    """Qualifies a claim whose evidence is dated by when it was noticed."""
    late = [each.at for each in evidence if isinstance(each, Timestamped) and each.noticed]
    if not late:
        return claim
    when = "then" if clock(max(late)) in claim.text else f"at {clock(max(late))}"
    return _qualified(claim, f"This was only noticed {when}, and may have happened earlier.")


def from_status(claim: Claim, owner: KubeObject) -> Claim:
    """Names the status that a claim repeats, and when it was written. Its operator may have stopped since."""
    stamps = (specs.at(owner.status, field) for field in ("lastUpdateTime", "endTime"))
    written = next(filter(None, map(parse_time, stamps)), None)
    when = f"written on {written:%Y-%m-%d} at {clock(written)}" if written else "which gives no time"
    return _qualified(claim, f"So says the {owner.ref.kind}'s status, {when}.")


def is_second_hand(site: ClusterContext) -> bool:
    """Whether what is known of its apps comes from the operator's status, since Ray may not be asked."""
    return site.probe is not None and site.probe.answer.serve is None and site.serve is not None


def credit(case: OwnerContext, claims: tuple[Claim, ...]) -> tuple[Claim, ...]:
    """Rules cite Ray's last answer for the state of apps, also where that answer was a refusal."""
    cited = {position for site in case.sites if is_second_hand(site) for position in _second_hand(site)}
    return tuple(from_status(each, case.owner) if each.seen and cited & {*each.evidence} else each for each in claims)


def credited(case: OwnerContext, finding: Finding) -> Finding:
    changes: dict[str, Any] = {name: credit(case, getattr(finding, name)) for name in _CLAIMS}
    return replace(finding, **changes)


def _second_hand(site: ClusterContext) -> set[Position]:
    """A head's death, and its apps' with it, is seen in its pod."""
    marks = (mark for app in site.history.apps.values() for mark in (app.down, app.changed) if mark)
    deaths = {death.position for death in site.history.terminations}
    return {each.position for each in (site.probe, *marks) if each} - deaths


def _qualified(claim: Claim, remark: str) -> Claim:
    return claim.model_copy(update={"text": f"{claim.text} {remark}", "seen": False})
