"""Decides which other finding, if any, explains that a service's requests fail or hang."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import timedelta

from rayledger_core.diagnosis.context import Outage, OwnerContext
from rayledger_core.diagnosis.findings import SEVERITIES, Finding
from rayledger_core.diagnosis.request_impact import HARMLESS_SHARE, REPORTED_OUTAGE
from rayledger_core.diagnosis.requests import Requests
from rayledger_core.ray.requests import EXPORT_LAG

LOSSES = ("OutOfMemory", "PodEvicted", "UngracefulDisruption", "GcsStoreFault")
"""Kinds that take replicas or proxies away, with the requests that those held."""
SHORTAGES = (
    "InfeasibleDemand",
    "AutoscalerStalled",
    "PodUnschedulable",
    "StuckInQueue",
    "PodCannotStart",
    "WorkerCannotJoin",
)
"""Kinds that keep an app from getting the replicas that it wants."""
LOSS_TO_FAILURE = timedelta(seconds=45)


def is_part_of(owner: OwnerContext, outage: Outage, symptom: Finding) -> bool:
    """It is not if an app that still has its replicas was failing well before the outage."""
    others = set(_failing_apps(owner, symptom)) - set(outage.apps)
    return not (outage.apps and others and symptom.since < outage.since - LOSS_TO_FAILURE)


def explanation_of(owner: OwnerContext, symptom: Finding, findings: Iterable[Finding]) -> Finding | None:
    """The first warning about the serving cluster that fits the failing apps and the time at which they began to."""
    if (cluster := owner.active) is None:
        return None
    apps = _failing_apps(owner, symptom)
    short = any(record.under_replicated_since for name in apps if (record := cluster.history.apps.get(name)))
    waiting = short and Requests.of(owner).to(*apps).queued > 0
    for each in findings:
        if each.severity == "info" or cluster.ref not in each.affected:
            continue
        times = [each.since, *(claim.at for claim in each.cause if claim.at)]
        if (
            (apps and set(apps) <= set(each.apps))
            or (each.kind.name in LOSSES and any(abs(at - symptom.since) < LOSS_TO_FAILURE for at in times))
            or (each.kind.name in SHORTAGES and waiting and each.since < symptom.since + LOSS_TO_FAILURE)
        ):
            return each
    return None


def merged(cause: Finding, symptom: Finding) -> Finding:
    """The cause takes on the severity of what it does to callers, and keeps what was found out about that."""
    severity = max(cause.severity, symptom.severity, key=SEVERITIES.index)
    return replace(cause, severity=severity, effects=(*cause.effects, *symptom.cause))


def follows_past_outage(owner: OwnerContext, symptom: Finding) -> bool:
    """Whether the failures are only the late count of an outage that has been reported and is over."""
    apps = owner.active.history.apps.values() if owner.active else ()
    past = max((each for app in apps for each in app.outages), key=lambda each: each.until, default=None)
    if past is None or symptom.since > past.until + EXPORT_LAG:
        return False
    paged = any(each.peak == "critical" for each in owner.open_incidents.values())
    if not paged and (past.requested or past.until - past.at < REPORTED_OUTAGE):
        return False
    requests = Requests.of(owner)
    later = requests.since(past.until + EXPORT_LAG).figures
    if not later.total:
        return not (requests.open and owner.timer.passed(past.until, LOSS_TO_FAILURE.total_seconds()))
    return later.failed_share < HARMLESS_SHARE + requests.usual(past.at).failed_share


def _failing_apps(owner: OwnerContext, symptom: Finding) -> tuple[str, ...]:
    if symptom.apps or owner.active is None:
        return symptom.apps
    requests = Requests.of(owner)
    each_app = ((name, requests.to(name)) for name in owner.active.apps)
    return tuple(name for name, own in each_app if own.queued or own.recent.figures.failed_share >= HARMLESS_SHARE)
