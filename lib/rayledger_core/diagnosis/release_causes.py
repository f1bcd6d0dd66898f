"""Makes one incident of a bad release: its symptoms wait for the verdict, and are then folded into the rollback."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from rayledger_core.diagnosis.context import OwnerContext
from rayledger_core.diagnosis.findings import Finding
from rayledger_core.diagnosis.request_impact import HARMLESS_SHARE, SYMPTOMS
from rayledger_core.diagnosis.requests import Requests
from rayledger_core.diagnosis.rules.rollbacks import RELEASE_ROLLED_BACK, rolled_back
from rayledger_core.ray.requests import EXPORT_LAG
from rayledger_core.state.release_failures import IMAGE_MISSING, PODS_CRASH, REPLICAS_LOST, Failure
from rayledger_core.state.revisions import Revision, rolls_back_by_itself
from rayledger_proto.incidents import Incident

OF_APPS = (
    *SYMPTOMS,
    *("ServeAppFailed", "ReplicasRestarting", "ServeRegressed", "ServeAppsMissing", "InfeasibleDemand", "OutOfMemory"),
    *("UpgradeStalled", "Unexplained"),
)
"""Kinds that a bad release causes on whichever cluster."""
OF_PODS = ("PodCannotStart", "VersionSkew")
VERDICT_SECONDS = 45
RESTORE_SECONDS = 60
"""A rollback that has not brought callers back by then pages."""
LAST_FIGURES = 2 * EXPORT_LAG
"""After the good revision is back, failures of the bad one may show for this long."""


@dataclass(frozen=True)
class Folded:
    findings: list[Finding]
    keys: frozenset[str] = frozenset()
    """Of the findings that were left out, and of the open incidents that the rollback's takes the place of."""
    into: Finding | None = None


def with_release(owner: OwnerContext, findings: list[Finding], root_cause: str) -> Folded:
    if (latest := owner.revisions.latest) is None or not owner.wanted:
        return Folded(findings)
    if latest.failure:
        return _with_rollback(owner, findings, root_cause, latest, latest.failure)
    held = [
        each for each in findings if _key(owner, each) not in owner.open_incidents and _can_wait(owner, each, latest)
    ]
    return Folded([each for each in findings if each not in held], frozenset(_key(owner, each) for each in held))


def _key(owner: OwnerContext, finding: Finding) -> str:
    return finding.kind.key(owner.obj.uid, finding.detail)


def _can_wait(owner: OwnerContext, finding: Finding, latest: Revision) -> bool:
    if finding.kind.name not in (*OF_APPS, *OF_PODS) or finding.detail == "rejected":
        return False
    before = owner.revisions.numbered(latest.number - 1)
    if before and before.failure and finding.kind.name in SYMPTOMS and finding.since >= before.started_at - EXPORT_LAG:
        # Its incident has told of these requests.
        over = before.restored_at or latest.serving_at or latest.started_at
        if finding.since < over and not owner.timer.passed(over, RESTORE_SECONDS):
            return True
    in_window = latest.window_ends_at is None or finding.since < latest.window_ends_at
    judged = latest.rollback_to is not None and rolls_back_by_itself(owner.obj) and in_window
    since_release = finding.since >= latest.started_at - timedelta(seconds=1)
    return judged and since_release and not owner.timer.passed(finding.since, VERDICT_SECONDS)


def _with_rollback(
    owner: OwnerContext, findings: list[Finding], root_cause: str, revision: Revision, failure: Failure
) -> Folded:
    key = RELEASE_ROLLED_BACK.key(owner.obj.uid)
    known = owner.open_incidents.get(key)
    symptoms = [each for each in findings if _is_about(owner, revision, failure, each.kind.name, each)]
    earlier = [each for each in owner.open_incidents.values() if _is_about(owner, revision, failure, each.kind, each)]
    keys = frozenset((*(_key(owner, each) for each in symptoms), *(each.key for each in earlier)))
    # A head that dies meanwhile has an incident of its own, which then pages.
    explained = root_cause not in ("", key, *keys)
    hurt = not explained and _callers_fail(owner, revision, symptoms)
    overdue = hurt and _has_had_its_time(owner, revision, failure)
    obstacles = [each for each in symptoms if each.severity == "critical"] if overdue else []
    finding = rolled_back(owner, revision, failure, in_vain=overdue, obstacles=obstacles)
    # Someone has been paged already, and is told when callers are answered again.
    paged = any(each and each.severity == "critical" for each in (known, *earlier))
    if hurt and paged:
        finding = replace(finding, severity="critical")
    starts = [finding.since, *(each.since for each in symptoms)]
    starts += [owner.outage.since] if owner.outage and hurt else []
    finding = replace(finding, since=max(min(starts), revision.started_at))
    return Folded([finding, *(each for each in findings if each not in symptoms)], keys, finding)


def _is_about(owner: OwnerContext, revision: Revision, failure: Failure, kind: str, it: Finding | Incident) -> bool:
    """Whether it began with the release, and before the rollback had done its work."""
    if kind == RELEASE_ROLLED_BACK.name or it.severity == "info" or it.since is None:
        return False
    if not revision.started_at - EXPORT_LAG <= it.since <= _last_figures(revision, it.since):
        return False
    if kind in OF_APPS:
        return kind != "OutOfMemory" or failure.reason in (REPLICAS_LOST, PODS_CRASH)
    # Whatever else held up a cluster that is given up with the release goes with it.
    in_use = {each.ref for each in owner.clusters if each.active}
    clusters = {ref for ref in it.affected if ref.kind == "RayCluster"}
    given_up = bool(clusters) and not clusters & in_use and it.since < failure.at
    return given_up or (kind in OF_PODS and failure.reason in (PODS_CRASH, IMAGE_MISSING))


def _last_figures(revision: Revision, otherwise: datetime) -> datetime:
    return revision.restored_at + LAST_FIGURES if revision.restored_at else otherwise


def _callers_fail(owner: OwnerContext, revision: Revision, symptoms: list[Finding]) -> bool:
    if owner.outage and revision.started_at <= owner.outage.since <= _last_figures(revision, owner.outage.since):
        return True
    critical = [each for each in symptoms if each.severity == "critical"]
    if revision.restored_at is None or not critical:
        return bool(critical)
    if any(each.kind.name not in SYMPTOMS and each.since > revision.restored_at for each in critical):
        return True
    requests = Requests.of(owner)
    later = requests.since(revision.restored_at + EXPORT_LAG).figures
    if later.total:
        return later.failed_share >= HARMLESS_SHARE + requests.usual(revision.started_at).failed_share
    return requests.queued > 0 or not owner.timer.passed(revision.restored_at, LAST_FIGURES.total_seconds())


def _has_had_its_time(owner: OwnerContext, revision: Revision, failure: Failure) -> bool:
    if revision.restored_at:
        return owner.timer.passed(revision.restored_at, LAST_FIGURES.total_seconds())
    return owner.timer.passed(failure.at, RESTORE_SECONDS)
