"""Errors in rayledger's own rules and memory. Silence would look like health."""

from datetime import datetime

from rayledger_core.diagnosis.cluster_wide.context import GlobalContext
from rayledger_core.diagnosis.findings import Finding, Findings, quoted, seen
from rayledger_core.diagnosis.text import clock
from rayledger_core.state import OWNER_KINDS, KubeObject
from rayledger_core.state.history.records import FAILURES_LAST
from rayledger_proto.base import Ref
from rayledger_proto.incidents import Claim

KIND = "DiagnosisFailed"
HISTORY = "history"
RECONCILER = Ref(kind="Reconciler", name="rayledger")
REMEDY = "Report the error: it is a fault in rayledger. Until it is mended, check the Ray objects with kubectl."


def of_rule(fleet: GlobalContext, key: str, error: str, now: datetime) -> Finding:
    """`key` is that of the incident which the rule looks for."""
    kind = key.partition("/")[0]
    cause = (quoted("The rule raised", error),)
    return _finding(key, now, f"rayledger cannot check for {kind}.", cause, fleet.everyone())


def of_history(fleet: GlobalContext) -> Findings:
    failures = sorted(fleet.view.history.failures.values(), key=lambda each: (each.position, each.place))
    recent = [each for each in failures if not fleet.timer.passed(each.last, FAILURES_LAST.total_seconds())]
    if not recent:
        return
    tops = fleet.tops(fleet.existing(uid for each in recent for uid in each.concerns))
    owners = [each for each in tops if each.ref.kind in OWNER_KINDS] or fleet.everyone()
    cause = tuple(
        seen(f"An event at {clock(each.at)} raised {each.error} in {each.place}.", each, at=each.at)
        for each in recent[:3]
    )
    summary = "rayledger could not add an event to its history, so a diagnosis may be missing or wrong."
    yield _finding(HISTORY, min(each.at for each in recent), summary, cause, owners)


def _finding(detail: str, since: datetime, summary: str, cause: tuple[Claim, ...], owners: list[KubeObject]) -> Finding:
    return Finding(
        kind=KIND,
        detail=detail,
        owner=RECONCILER,
        since=since,
        summary=summary,
        impact=(seen("No workload is harmed, but an incident may go unnoticed."),),
        cause=cause,
        remedy=REMEDY,
        affected=tuple(each.ref for each in owners),
    )
