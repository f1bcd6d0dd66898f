"""How the service was doing without the release."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.planners.service.analysis.counts import (
    LIKELY,
    MOST,
    Endpoint,
    Sample,
    endpoints_in,
    is_higher,
    is_worse,
    samples_of,
    total,
)
from rayledger_core.planners.service.analysis.past import Past, replica_losses, went_with_a_pod
from rayledger_core.state import RayCluster, RayService
from rayledger_core.state.history.records import History, RequestRecord
from rayledger_core.state.release_failures import Baseline, RequestCounts
from rayledger_core.state.request_stalls import LONG_QUEUE, stall_of, waiting_in
from rayledger_core.state.revisions import Revisions
from rayledger_core.state.rollout import Rollout
from rayledger_core.state.serve import FAILED
from rayledger_proto.requests import RequestsProbed

ENOUGH = 200
"""With fewer requests of the last good revision, those of earlier ones count too."""
RECENT, LATEST = timedelta(minutes=5), timedelta(seconds=30)
UNSTABLE_FOR = timedelta(minutes=10)
IDLE_AFTER = timedelta(seconds=25)
"""Requests show within this time, since an idle cluster is read every 10 s."""


def baseline(plan: PlanBuilder[RayService], rollout: Rollout) -> Baseline:
    """Called as a release begins, before anything is changed. It is stored, so that it outlasts the ledger."""
    revisions = Revisions.of(plan.objects, plan.owner)
    past = Past.before(revisions.latest.number + 1 if revisions.latest else 1, revisions)
    records = past.untainted(plan.view.history.of(plan.owner.uid).requests)
    samples = {each: samples_of(records, each) for each in endpoints_in(records)}
    history = plan.view.history.of(rollout.active.uid) if rollout.active else History()
    reported = plan.owner.status.reported_active.apps
    unhealthy = {name for name, app in reported.items() if name not in history.apps and app.status in FAILED}
    unhealthy |= {name for name in history.apps if is_unhealthy(history, name)}
    losses = ((name, at) for name in history.apps for at in replica_losses(history, name))
    unstable = {name for name, at in losses if plan.now - at < UNSTABLE_FOR and not past.is_tainted(at, at)}
    return Baseline(
        requests={each.key: usual_of(own, past) for each, own in samples.items()},
        failing=tuple(each.key for each, own in samples.items() if was_failing(records, each, own)),
        unmeasured=not _is_measured(plan, rollout, history),
        unhealthy=tuple(sorted(unhealthy)),
        unstable=tuple(sorted(unstable)),
    )


def is_baseline_due(plan: PlanBuilder[RayService], rollout: Rollout) -> bool:
    """Whether the first figures are still to come, as after a take-over or the loss of the ledger."""
    view = plan.view
    if rollout.active is None or view.history.of(plan.owner.uid).requests:
        return False
    return rollout.ready_endpoints > 0 and not plan.is_due(_watched_since(plan, rollout.active) + IDLE_AFTER)


def _watched_since(plan: PlanBuilder[RayService], cluster: RayCluster) -> datetime:
    answering = plan.view.history.of(cluster.uid).answering_since
    return answering.at if answering else plan.view.complete_since


def is_unhealthy(history: History, app: str) -> bool:
    """By a fault of its own. One that has only lost a pod will recover."""
    if (record := history.apps.get(app)) is None:
        return False
    if record.start_failing_since:
        return True
    return record.status in FAILED and not went_with_a_pod(history, app, record.changed.at)


def _is_measured(plan: PlanBuilder[RayService], rollout: Rollout, history: History) -> bool:
    if rollout.active and (latest := plan.view.latest(RequestsProbed).get(rollout.active.uid)):
        return latest.answer.period.pods > 0
    return history.answering_since is not None and plan.now - history.answering_since.at >= IDLE_AFTER


def usual_of(samples: Sequence[Sample], past: Past) -> RequestCounts:
    """The last good revision's requests without its outages, or else the latest ones if those were worse."""
    if not samples:
        return RequestCounts()
    # With sparse traffic, a period may hold nothing but one of the usual errors.
    steady = [each for each in samples if each.counts.share < MOST or each.counts.failed < 3] or samples
    own = total(each for each in steady if past.good_since and each.record.period.until > past.good_since)
    usual, end = own if own.total >= ENOUGH else total(steady), samples[-1].record.period.until
    spans = (RECENT, LATEST, LATEST / 2)
    lately = (total(each for each in samples if end - each.record.period.until < span) for span in spans)
    return max([usual, *(each for each in lately if is_higher(each, usual, LIKELY))], key=lambda each: each.share)


def was_failing(records: Sequence[RequestRecord], endpoint: Endpoint, samples: Sequence[Sample]) -> bool:
    """Whether a fault was under way whose full extent is not known, so that nothing can be compared with it."""
    stall = stall_of(records, endpoint.app, records[-1].cluster) if records else None
    if stall and (stall.harmful or stall.suspicious):
        return True
    *before, waiting = [waiting_in(each, endpoint.app) for each in records] or [0]
    return waiting >= max(LONG_QUEUE, 3 * max(before, default=waiting)) or began_to_fail(samples)


def began_to_fail(samples: Sequence[Sample]) -> bool:
    """Whether the last period shows a rise, or that most requests fail."""
    if not samples or (last := samples[-1].counts).failed < 2:
        return False
    end = samples[-1].record.period.since
    earlier = total(each for each in samples[:-1] if end - each.record.period.until < LATEST)
    rising = is_worse(last, earlier, LIKELY) or (
        last.share > 2 * earlier.share and is_worse(last, total(samples[:-1]), LIKELY)
    )
    return rising or (last.share >= MOST and last.failed >= 3)
