"""Adds to each incident of a service what its callers got."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import takewhile

from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import OwnerContext
from rayledger_core.diagnosis.requests import Requests, Window
from rayledger_core.kube.text import clock, sentence
from rayledger_core.ray.requests import EXPORT_LAG, Figures, failed_of, figures_of, rate
from rayledger_proto.incidents import Claim, Incident, IncidentRequests
from rayledger_proto.requests import RequestPeriod

SYMPTOMS = ("RequestsFailing", "RequestsHanging")
"""The kinds that are about requests alone. Their rules give the figures themselves."""
HARMLESS_SHARE = 0.05
REPORTED_OUTAGE = timedelta(seconds=15)
"""An outage that lasts this long has an incident, whether or not its cause is found."""
TRAFFIC_BEFORE = timedelta(minutes=5)


def is_harmless(figures: Figures) -> bool:
    return figures.succeeded > 0 and figures.failed_share < HARMLESS_SHARE


def with_requests(owner: OwnerContext, incident: Incident, old: Incident | None, *, route_is_cut: bool) -> Incident:
    """The figures are the last claim of the impact. They change only as they double, to keep updates rare."""
    if not owner.is_service or (incident.peak or incident.severity) == "info":
        return incident
    requests, last = Requests.of(owner), old.requests if old else None
    if not (requests.records or (owner.active and requests.known) or last):
        return incident
    since = last.since if last else incident.since or incident.opened_at
    if old and old.peak != "critical" and incident.peak == "critical":
        # Hours of answered requests, from when this was only a warning, must not hide what callers get now.
        since, last = _failing_since(owner) or since, None
    counts = _counts(owner, incident, since, last, route_is_cut=route_is_cut)
    settled = old is not None and (old.state, old.severity) == (incident.state, incident.severity)
    end = _counted_until(owner, incident)
    # What a rollback cost is final soon after it, and is then told exactly.
    if end and last and counts.failed > last.failed and owner.timer.passed(end, EXPORT_LAG.total_seconds()):
        settled = False
    # A symptom's numbers move with the sentences of its rule.
    grown = (
        old and last and (incident.impact != old.impact if incident.kind in SYMPTOMS else _has_doubled(last, counts))
    )
    # What a later outage costs is not this incident's doing.
    pages = (each for each in owner.open_incidents.values() if each.severity == "critical")
    overtaken = any(each.opened_at > incident.opened_at for each in pages)
    if old and last and (counts.total < last.total or overtaken or (settled and not grown)):
        counts, claims = last, old.impact[-1:]
    else:
        claims = (_claim(counts, requests),)
    if incident.kind in SYMPTOMS:
        return incident.model_copy(update={"requests": counts})
    impact = (*(incident.impact[:-1] if incident.requests else incident.impact), *claims)
    evidence = tuple(sorted({*incident.evidence, *claims[0].evidence}))
    return incident.model_copy(update={"requests": counts, "impact": impact, "evidence": evidence})


def _counted_until(owner: OwnerContext, incident: Incident) -> datetime | None:
    """A rollback's incident stays open while the good revision serves, whose requests are not its impact."""
    if incident.kind != "ReleaseRolledBack" or (incident.state, incident.severity) == ("open", "critical"):
        return None
    restored_at = next((each.restored_at for each in reversed(owner.revisions.items) if each.failure), None)
    return restored_at + EXPORT_LAG if restored_at else None


def _failing_since(owner: OwnerContext) -> datetime | None:
    periods = (each.period for each in reversed(Requests.of(owner).records))
    failing = takewhile(lambda each: figures_of([each]).failed_share >= HARMLESS_SHARE, periods)
    return owner.outage.since if owner.outage else min((each.since for each in failing), default=None)


def _counts(
    owner: OwnerContext, incident: Incident, since: datetime, last: IncidentRequests | None, *, route_is_cut: bool
) -> IncidentRequests:
    requests = Requests.of(owner)
    later, end = requests.since(since).records, _counted_until(owner, incident)
    window = Window(tuple(each for each in later if end is None or each.period.since < end))
    figures, cluster = window.figures, owner.active
    no_proxy = cluster is None or cluster.head_up_since is None
    cut_off = owner.outage is not None and (no_proxy or not owner.outage.apps or not figures.failed)
    before = [each.period for each in requests.records if each not in later]
    return IncidentRequests(
        since=since,
        until=max([since, *(each.period.until for each in window.records if each.period.apps)]),
        total=figures.total,
        failed=figures.failed,
        # At other times these are only callers that ask for a wrong path.
        unrouted=window.unrouted if incident.peak == "critical" else 0,
        lost=window.lost,
        incomplete=cut_off or route_is_cut or bool(last and last.incomplete),
        per_minute_before=last.per_minute_before
        if last
        else _per_minute([each for each in before if since - each.until < TRAFFIC_BEFORE] or before[-1:]),
    )


def _per_minute(periods: Sequence[RequestPeriod]) -> float:
    seconds = (periods[-1].until - periods[0].since).total_seconds() if periods else 0
    return round(60 * figures_of(periods).total / seconds, 2) if seconds > 0 else 0


def _has_doubled(old: IncidentRequests, new: IncidentRequests) -> bool:
    pairs = (old.total, new.total), (old.failed, new.failed), (old.unrouted, new.unrouted), (old.lost, new.lost)
    return any(now >= max(2 * then, 1) for then, now in pairs) or new.incomplete != old.incomplete


def _claim(counts: IncidentRequests, requests: Requests) -> Claim:
    parts = []
    if counts.failed or (counts.total and not counts.incomplete):
        parts.append(
            f"{failed_of(counts.failed, counts.total)} between {clock(counts.since)} and {clock(counts.until)}"
        )
    if counts.unrouted:
        parts.append(f"{counts.unrouted:,} {'more' if parts else 'of the requests'} matched no app, and got 404")
    if counts.lost:
        parts.append(f"at least {counts.lost:,} {'was' if counts.lost == 1 else 'were'} open at a proxy that went away")
    if counts.incomplete and (parts or counts.per_minute_before or counts.total):
        parts.append("Serve counts only requests that reach a proxy and end")
    if not (counts.failed or counts.unrouted) and counts.per_minute_before and (counts.incomplete or not counts.total):
        parts = parts or ["no request has been counted since it began"]
        parts.append(f"before this, the service got {rate(counts.per_minute_before)}")
    records, unread = requests.since(counts.since).records, requests.unread
    why = [f"some requests cannot be counted: {unread[min(unread)]}"] if unread else []
    if not parts:
        judged = "no request has been counted, so this is judged by whether one could be served"
        return inferred(" ".join(map(sentence, [judged, *why])))
    return seen(" ".join(map(sentence, [*parts, *why])), *records[:1], *records[-1:])
