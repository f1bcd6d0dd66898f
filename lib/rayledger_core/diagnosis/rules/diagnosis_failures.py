"""Errors in rayledger's own rules and history. They are reported, because silence would look like health."""

from datetime import datetime

from rayledger_core.diagnosis.claims import quoted, seen
from rayledger_core.diagnosis.context import OwnerContext
from rayledger_core.diagnosis.findings import Audience, Finding, Findings, IncidentKind
from rayledger_core.diagnosis.global_context import GlobalContext
from rayledger_core.diagnosis.rules.validity import INVALID_SPEC
from rayledger_core.kube.text import clock
from rayledger_core.state import RayObject
from rayledger_core.state.history.records import ERRORS_KEPT_FOR
from rayledger_proto.base import Ref
from rayledger_proto.incidents import Claim

DIAGNOSIS_FAILED = IncidentKind(
    "DiagnosisFailed",
    ends_with_its_signs=True,
    public_summary="rayledger cannot diagnose everything.",
    # A rule that fails may have missed a fault in any object.
    audience=Audience.EVERYONE,
)


HISTORY = "history"
RECONCILER = Ref(kind="Reconciler", name="rayledger")
REMEDY = "Report the error: it is a fault in rayledger. Until it is fixed, check the Ray objects with kubectl."


def global_rule_failed(context: GlobalContext, key: str, error: str, now: datetime) -> Finding:
    """`key` is that of the incident which the failed rule looks for."""
    kind = key.partition("/")[0]
    cause = (quoted("The rule raised", error),)
    return _finding(key, now, f"rayledger cannot check for {kind}.", cause, context.all_owners())


def owner_rule_failed(owner: OwnerContext, error: str) -> Finding:
    return Finding(
        kind=INVALID_SPEC,
        detail="diagnosis",
        since=owner.obj.created,
        summary="rayledger cannot fully diagnose this object.",
        cause=(quoted("A rule raised", error, owner.obj),),
        remedy="Report the error with the manifest: it is a fault in rayledger. Other objects are unaffected.",
    )


@DIAGNOSIS_FAILED.global_rule(priority=50, detail=HISTORY)
def history_failed(context: GlobalContext) -> Findings:
    failures = sorted(context.view.history.failures.values(), key=lambda each: (each.position, each.place))
    recent = [each for each in failures if not context.timer.passed(each.last, ERRORS_KEPT_FOR.total_seconds())]
    if not recent:
        return
    owners = (
        context.top_owners(context.existing(uid for each in recent for uid in each.concerns)) or context.all_owners()
    )
    cause = tuple(
        seen(f"An event at {clock(each.at)} raised {each.error} in {each.place}.", each, at=each.at)
        for each in recent[:3]
    )
    summary = "rayledger could not add an event to its history, so a diagnosis may be missing or wrong."
    yield _finding(HISTORY, min(each.at for each in recent), summary, cause, owners)


def _finding(detail: str, since: datetime, summary: str, cause: tuple[Claim, ...], owners: list[RayObject]) -> Finding:
    return Finding(
        kind=DIAGNOSIS_FAILED,
        detail=detail,
        owner=RECONCILER,
        since=since,
        summary=summary,
        impact=(seen("No workload is harmed, but an incident may go unnoticed."),),
        cause=cause,
        remedy=REMEDY,
        affected=tuple(each.ref for each in owners),
    )
