"""Decides whether enough is known of a release that has not failed for it to go on."""

from datetime import datetime, timedelta

from rayledger_core.planners.service.analysis.baselines import IDLE_AFTER
from rayledger_core.planners.service.analysis.candidate import EXPORT_INTERVAL, Candidate
from rayledger_core.planners.service.analysis.counts import LIKELY, MOST, is_worse, samples_of, too_many, total
from rayledger_core.planners.service.analysis.past import replica_losses
from rayledger_core.planners.service.analysis.requests import Comparison, comparisons
from rayledger_core.ray.requests import figures_of, is_idle
from rayledger_core.state.serve import serves

ENOUGH_REQUESTS = 10
SPARSE_WAIT = timedelta(seconds=45)
"""After this long, fewer requests will do."""
LONGEST_WAIT = timedelta(minutes=2)
BUSY = 500
"""Had the old cluster's requests been so many, even 1% of them would have reached the new one."""
LATEST_PERIODS = 3


def obstacle(candidate: Candidate, since: datetime) -> str:
    """Why it cannot pass yet, as a clause. Empty if it can."""
    plan, serve, revision = candidate.plan, candidate.serve, candidate.revision
    if serve is None:
        return "Ray has not been seen to run its config"
    for name in revision.apps:
        if not (serves(serve.apps.get(name)) or candidate.was_unhealthy(name)):
            return f'app "{name}" does not serve'
    for name in candidate.apps:
        record, losses = candidate.history.apps[name], replica_losses(candidate.history, name)
        lost = losses and losses[-1] > revision.started_at and name not in revision.baseline.unstable
        if record.start_failing_since or (lost and not plan.is_due(losses[-1] + SPARSE_WAIT)):
            return f'a replica of app "{name}" has failed'
    latest = candidate.latest_period(candidate.cluster)
    if latest and (not latest.pods or (latest.unread and is_idle(latest))):
        return "its metrics cannot be read" + (f": {latest.unread[min(latest.unread)]}" if latest.unread else "")
    # A snapshot makes the view forget the last period, which then looks like that of an idle cluster.
    if latest is None and not plan.is_due(max(plan.view.complete_since, _probed_since(candidate)) + IDLE_AFTER):
        return "its requests are being counted"
    for each in comparisons(candidate):
        if reason := _of_endpoint(each, since):
            return reason
    own = [each.period for each in candidate.records if each.period.until >= since + EXPORT_INTERVAL]
    if figures_of(own).total >= ENOUGH_REQUESTS:
        return ""
    if not plan.is_due(since + IDLE_AFTER):
        return "its requests are being counted"
    return "" if figures_of(own).total or (latest and latest.apps) else _of_silence(candidate, since)


def _probed_since(candidate: Candidate) -> datetime:
    answering = candidate.history.answering_since
    return answering.at if answering else candidate.plan.now


def _of_endpoint(comparison: Comparison, since: datetime) -> str:
    candidate, endpoint, usual = comparison.candidate, comparison.endpoint, comparison.usual
    plan, counting = candidate.plan, "its requests are being counted"
    # Steady traffic is published seldom, and the last period then holds until now.
    records = [each for each in comparison.records if each.period.until >= since + EXPORT_INTERVAL]
    samples = samples_of(records, endpoint)
    counts = total(samples[-LATEST_PERIODS:] or samples_of(candidate.records[-1:], endpoint))
    if usual is None or (comparison.only_errors and counts.failed):
        # Neither lost figures nor a passing fault on the old side must let a bad release through.
        both = f'requests to app "{endpoint.app}" fail, and there is nothing to compare them with'
        return both if counts.share >= MOST and not plan.is_due(since + LONGEST_WAIT) else ""
    suspect = counts.share >= too_many(usual)
    if suspect and (is_worse(counts, usual, LIKELY) or not plan.is_due(since + LONGEST_WAIT)):
        return f'more requests to app "{endpoint.app}" fail than before, though not yet clearly more'
    latest = candidate.latest_period(candidate.cluster)
    waiting = latest and latest.open and any(load.app == endpoint.app for load in latest.deployments)
    if waiting and not samples and not (latest and figures_of([latest], (endpoint.app,)).total):
        return "" if plan.is_due(since + LONGEST_WAIT) and not _has_queue(comparison) else counting
    if total(samples).total >= ENOUGH_REQUESTS or not _is_called(comparison):
        return ""
    return "" if plan.is_due(since + SPARSE_WAIT) else counting


def _has_queue(comparison: Comparison) -> bool:
    latest = comparison.candidate.latest_period(comparison.candidate.cluster)
    return latest is not None and any(load.queued for load in latest.deployments if load.app == comparison.endpoint.app)


def _is_called(comparison: Comparison) -> bool:
    """Whether the endpoint has had requests of late, on either cluster."""
    last = {each.cluster: each for each in comparison.candidate.service_records}
    in_use = (last[each.name] for each in comparison.candidate.rollout.in_use if each.name in last)
    return bool(samples_of([*in_use, *comparison.records], comparison.endpoint))


def _of_silence(candidate: Candidate, since: datetime) -> str:
    """A canary that gets none of the service's requests has shown nothing."""
    plan, old = candidate.plan, candidate.rollout.active
    period = candidate.latest_period(old) if old is not candidate.cluster else None
    if period is None or not (count := figures_of([period]).total):
        return ""
    length = max(period.until - period.since, EXPORT_INTERVAL)
    if count * (LONGEST_WAIT / length) < BUSY and plan.is_due(since + LONGEST_WAIT):
        return ""
    return "the service has requests, and none has been counted on the new cluster"
