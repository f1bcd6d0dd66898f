"""A service's requests fail or hang, whatever Ray and Kubernetes say of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from rayledger_core.diagnosis.claims import seen
from rayledger_core.diagnosis.context import ClusterContext, OwnerContext
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind, Inconclusive
from rayledger_core.diagnosis.request_explanations import Explanation, explain_failures, explain_stall
from rayledger_core.diagnosis.request_failures import Failures, failures_of
from rayledger_core.diagnosis.requests import RECENT, Requests, Window
from rayledger_core.diagnosis.text import name_apps, timeline_command
from rayledger_core.kube.text import clock, counted, sentence, some
from rayledger_core.ray.requests import figures_of, percent
from rayledger_core.state.history.records import RequestRecord
from rayledger_core.state.request_stalls import Stall, stall_of
from rayledger_proto.incidents import Claim, Incident

REQUESTS_FAILING = IncidentKind("RequestsFailing", severities=("warning", "critical"), ends_with_its_signs=True)
REQUESTS_HANGING = IncidentKind("RequestsHanging", severities=("warning", "critical"), ends_with_its_signs=True)

NEXT_PERIOD_SECONDS = 18
"""How long to wait for a second period, which tells a burst from an outage."""
FRESH_SECONDS = 60
SILENT_SECONDS = 600
"""After this long without a request, no caller is being hurt."""
COLD_START_SECONDS = 300
FIRST_ANSWER_SECONDS = 30
GROWTH = 1.5
"""The figures in an incident change only when they have grown this much, so that it is seldom updated."""
APPS_DESCRIBED = 3
MIXED_SHARE = 0.2


@dataclass(frozen=True)
class _Trouble:
    kind: IncidentKind
    app: str
    since: datetime
    harmful: bool
    impact: tuple[Claim, ...]
    explanation: Explanation
    summary: str
    """With a place for the apps' names."""


@REQUESTS_FAILING.owner_rule(priority=900)
def requests_fail_or_hang(owner: OwnerContext) -> Findings:
    if not (owner.history.requests and owner.wanted):
        return
    if (cluster := owner.active) is None:
        yield from (Inconclusive(REQUESTS_FAILING), Inconclusive(REQUESTS_HANGING))
        return
    periods = [each.period for each in owner.history.requests]
    apps = {row.app for period in periods for row in period.apps if row.app}
    apps |= {load.app for period in periods for load in period.deployments if load.app}
    troubles = [found for app in sorted(apps) if not _was_removed(cluster, app) and (found := _trouble(cluster, app))]
    if troubles:
        # One incident for the service, since apps that fail together have one cause more often than not.
        yield _finding(cluster, sorted(troubles, key=lambda each: (not each.harmful, each.since)))


def _was_removed(cluster: ClusterContext, app: str) -> bool:
    config, record = cluster.owner.obj.serve, cluster.history.apps.get(app)
    was_declared = record is not None or any(each.cluster != cluster.name for each in cluster.owner.history.requests)
    listed = app in cluster.apps or bool(record and record.status) or Requests.of(cluster.owner).to(app).has_traffic
    return bool(config and not config.error) and was_declared and not listed


def _open_incident(owner: OwnerContext) -> Incident | None:
    keys = (kind.key(owner.obj.uid) for kind in (REQUESTS_FAILING, REQUESTS_HANGING))
    return next((each for key in keys if (each := owner.open_incidents.get(key)) and not each.quiet_since), None)


def _trouble(cluster: ClusterContext, app: str) -> _Trouble | None:
    owner = cluster.owner
    failures, stall = failures_of(owner.history.requests, app), stall_of(owner.history.requests, app, cluster.name)
    failing = _of_failures(cluster, failures) if failures and _is_due(owner, failures) else None
    stalled = _of_stall(cluster, stall) if stall and _is_hang(cluster, stall) else None
    if failing and stalled:
        return failing if failing.harmful and (failing.kind is REQUESTS_HANGING or not stalled.harmful) else stalled
    return failing or stalled


def _is_due(owner: OwnerContext, failures: Failures) -> bool:
    if _open_incident(owner):
        return True
    last = failures.records[-1]
    if len(failures.records) == 1 and not failures.calming and not owner.timer.passed(last.at, NEXT_PERIOD_SECONDS):
        return False
    return Requests.of(owner).to(failures.app).has_traffic or not owner.timer.passed(last.at, FRESH_SECONDS)


def _is_hang(cluster: ClusterContext, stall: Stall) -> bool:
    # Only an answer ends it: not that the callers have left, or that a pod can no longer be read.
    incident = _open_incident(cluster.owner)
    if incident and incident.kind == REQUESTS_HANGING.name and stall.since <= (incident.since or incident.opened_at):
        return True
    app = cluster.serve.apps.get(stall.app) if cluster.serve else None
    # The figures lag, so they show the wait for a replica only as it ends.
    arrived = record.replicated_at if (record := cluster.history.apps.get(stall.app)) else None
    if arrived and arrived > stall.since and not cluster.timer.passed(arrived, FIRST_ANSWER_SECONDS):
        return False
    deployments = app.deployments.values() if app else ()
    from_zero = any(each.status in ("UPSCALING", "UPDATING") and not each.running_replicas for each in deployments)
    return (stall.harmful or stall.suspicious) and not (from_zero and stall.seconds < COLD_START_SECONDS)


def _of_failures(cluster: ClusterContext, failures: Failures) -> _Trouble:
    app, explanation = failures.app, explain_failures(cluster, failures)
    sums = [Window(failures.records[: end + 1], (app,)).figures.failed for end in range(len(failures.records))]
    shown = Window(failures.records[: len(sums) if failures.calming else _last_growth(sums) + 1], (app,))
    span = f"between {clock(failures.since)} and {clock(shown.records[-1].period.until)}"
    usual = f" Usually {percent(failures.usual_share)} do." if failures.usual_share else ""
    impact = seen(f'App "{app}": {shown.figures} {span}.{usual}', shown.records[0], shown.records[-1])
    share = failures.latest.failed_share
    many = "Requests" if share >= 0.9 else "Most requests" if share > 0.5 else "Some requests"
    what = "get no answer in time" if failures.unanswered else "are refused" if explanation.overloaded else "fail"
    kind = _kind_of(cluster.owner, failures)
    if (kind is REQUESTS_HANGING) != bool(failures.unanswered):
        what = "fail or get no answer in time"
    summary = f"{many} to {{}} {what}{', because of overload' if explanation.overloaded else ''}."
    return _Trouble(kind, app, failures.since, failures.harmful, (impact,), explanation, summary)


def _kind_of(owner: OwnerContext, failures: Failures) -> IncidentKind:
    """While requests fail in both ways, the incident keeps the kind that it opened with."""
    latest, incident = failures.latest, _open_incident(owner)
    if incident and min(latest.unanswered, latest.errors) >= MIXED_SHARE * latest.failed:
        return REQUESTS_HANGING if incident.kind == REQUESTS_HANGING.name else REQUESTS_FAILING
    return REQUESTS_HANGING if failures.unanswered else REQUESTS_FAILING


def _of_stall(cluster: ClusterContext, stall: Stall) -> _Trouble:
    record = stall.records[_last_growth([sum(each.period.open.values()) for each in stall.records])]
    waiting = counted(sum(record.period.open.values()), "request")
    queued = sum(load.queued for load in record.period.deployments if load.app == stall.app)
    text = (
        f'App "{stall.app}" has answered no request since {clock(stall.since)}. At {clock(record.period.until)} the '
        f"service had {waiting} open{f', and {queued:,} queued for a replica' if queued else ''}."
    )
    impact, summary = (seen(text, stall.records[0], record),), "Requests to {} are taken and never end."
    return _Trouble(
        REQUESTS_HANGING, stall.app, stall.since, stall.harmful, impact, explain_stall(cluster, stall), summary
    )


def _last_growth(counts: Sequence[int]) -> int:
    last = 0
    for index, count in enumerate(counts):
        if count >= GROWTH * counts[last]:
            last = index
    return last


def _finding(cluster: ClusterContext, troubles: Sequence[_Trouble]) -> Finding:
    owner, worst, shown = cluster.owner, troubles[0], troubles[:APPS_DESCRIBED]
    apps, incident = tuple(each.app for each in troubles), _open_incident(cluster.owner)
    requests = Requests.of(owner).to(*apps)
    last = next((each for each in reversed(requests.records) if _has_requests(each, apps)), requests.records[-1])
    newest = requests.records[-1].period
    quiet = newest.until - last.period.until >= RECENT or (requests.known and not requests.has_traffic)
    stopped = quiet and newest.pods > 0 and not newest.unread
    silent = stopped and owner.timer.passed(last.period.until, SILENT_SECONDS)
    # The figures are forgotten for a moment at each snapshot.
    was_silent = incident is not None and incident.severity != incident.peak and not requests.has_traffic
    harmful = worst.harmful or (incident is not None and incident.severity == "critical")
    return Finding(
        kind=worst.kind,
        severity="critical" if harmful and not (silent or was_silent) else "warning",
        since=min(each.since for each in troubles),
        summary=worst.summary.format(name_apps(each.app for each in troubles if each.summary == worst.summary)),
        impact=tuple(claim for each in shown for claim in each.impact),
        cause=tuple(dict.fromkeys(claim for each in shown for claim in each.explanation.cause)),
        stuck=tuple(_blind_spots(requests, last, stopped=stopped or was_silent)),
        unknown=worst.explanation.unknown,
        remedy=worst.explanation.remedy,
        command=timeline_command(owner.ref),
        affected=(owner.ref, cluster.ref),
        apps=apps,
    )


def _has_requests(record: RequestRecord, apps: Sequence[str]) -> bool:
    waiting = record.period.open and any(load.app in apps for load in record.period.deployments)
    return bool(waiting or figures_of([record.period], apps).total)


def _blind_spots(requests: Requests, last: RequestRecord, *, stopped: bool) -> Iterator[Claim]:
    if unread := requests.records[-1].period.unread:
        text = f"The requests at {some(sorted(unread), 2)} cannot be counted: {unread[min(unread)]}"
        yield seen(sentence(text), requests.records[-1])
    elif stopped:
        text = f"No request has come since {clock(last.period.until)}, so nothing shows that it works again."
        yield seen(f"{text} This stays open until some succeed.", last)
