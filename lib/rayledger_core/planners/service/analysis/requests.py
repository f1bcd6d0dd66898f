"""Fails a release whose requests fail or hang clearly more than they did without it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from math import sqrt

from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.planners.service.analysis.baselines import began_to_fail, usual_of, was_failing
from rayledger_core.planners.service.analysis.candidate import EXPORT_INTERVAL, Candidate
from rayledger_core.planners.service.analysis.counts import (
    CERTAIN,
    FEWEST_FAILED,
    LARGE_RISE,
    MOST,
    Endpoint,
    Sample,
    endpoints_in,
    is_worse,
    samples_of,
    too_many,
    total,
)
from rayledger_core.planners.service.analysis.past import ends_of_pods
from rayledger_core.ray.requests import EXPORT_LAG, figures_of, has_answers
from rayledger_core.state import RayService
from rayledger_core.state.history.records import AppHistory, RequestRecord
from rayledger_core.state.release_failures import REQUESTS_FAIL, REQUESTS_HANG, Failure, RequestCounts
from rayledger_core.state.request_stalls import is_quick, stall_of, waiting_in
from rayledger_core.state.revisions import Revision

FEWEST_USUAL = 20
UNKNOWN = RequestCounts(total=20, failed=2)
"""Added to fewer requests than that, which say little of the usual share."""
FEWEST_UNANSWERED = 5
NEARLY_ALL = 0.95
AFTER_A_POD_ENDS = timedelta(seconds=45)
SILENCE = timedelta(seconds=25)
FEWEST_WAITING = 3


def failure(candidate: Candidate) -> Failure | None:
    if candidate.is_losing_a_node:
        return None
    return next(filter(None, (each.failure() for each in comparisons(candidate))), None)


def unexplained(candidate: Candidate) -> Failure | None:
    for each in comparisons(candidate):
        counts = total(samples_of(each.records[-2:], each.endpoint))
        if each.usual is None and counts.share >= MOST and counts.failed >= FEWEST_FAILED:
            return candidate.failure(REQUESTS_FAIL, app=each.endpoint.app, requests=counts)
    return None


def comparisons(candidate: Candidate) -> Iterator["Comparison"]:
    """One for each endpoint that the release changed."""
    for endpoint in endpoints_in(candidate.service_records):
        effect = candidate.took_effect(endpoint.app) if endpoint.app in candidate.apps else None
        if effect:
            whole = Comparison(candidate, endpoint, effect)
            # Requests that were timing out, as a build on a busy node can make them, are no excuse for errors.
            yield whole if whole.usual is not None else replace(whole, only_errors=True)


@dataclass(frozen=True)
class Comparison:
    """One endpoint's requests with the release and without it."""

    candidate: Candidate
    endpoint: Endpoint
    effect: datetime
    only_errors: bool = False
    """Whether requests that were refused or got no answer are left out of the failures."""

    def samples(self, records: Sequence[RequestRecord]) -> list[Sample]:
        return [each.only_errors if self.only_errors else each for each in samples_of(records, self.endpoint)]

    def failure(self) -> Failure | None:
        if self.usual is None:
            return None
        return self._failing(self.usual) or (None if self.only_errors else self._hanging())

    @property
    def _app(self) -> AppHistory:
        return self.candidate.history.apps[self.endpoint.app]

    @cached_property
    def _later(self) -> list[RequestRecord]:
        return [each for each in self.candidate.records if each.period.until > self.effect]

    @cached_property
    def _without(self) -> list[RequestRecord]:
        """The periods before the release took effect, and those of the old cluster."""
        candidate = self.candidate
        if candidate.is_new_cluster:
            records = [each for each in candidate.service_records if each.cluster != candidate.cluster.name]
        else:
            records = [each for each in candidate.service_records if each.period.until <= self.effect]
        return candidate.past.untainted(records)

    @cached_property
    def usual(self) -> RequestCounts | None:
        """None if there is nothing sound to compare with."""
        candidate, samples = self.candidate, self.samples(self._without)
        baseline, key = candidate.revision.baseline, self.endpoint.key
        usual, stored = usual_of(samples, candidate.past), baseline.requests.get(key, RequestCounts())
        # The ledger has lost what the baseline was made from.
        if total(samples).total < stored.total:
            if key in baseline.failing:
                return None
            usual = max(usual, stored, key=lambda each: each.share if each.total >= FEWEST_USUAL else -1)
        failing = began_to_fail(samples) if self.only_errors else was_failing(self._without, self.endpoint, samples)
        if failing or self._began_earlier(samples):
            return None
        if usual.total < FEWEST_USUAL and baseline.unmeasured:
            whole = candidate.previous.requests if candidate.previous and len(candidate.revision.apps) == 1 else None
            return whole if whole and whole.total >= FEWEST_USUAL else None
        return usual

    def _began_earlier(self, before: Sequence[Sample]) -> bool:
        """Whether the first figures after the release took effect hold errors that it cannot have caused."""
        if self.candidate.is_new_cluster or self._follows_a_bad_release or not before:
            return False
        first = [
            each
            for each in samples_of(self._later, self.endpoint)
            if each.record.period.until <= self.effect + EXPORT_LAG
        ]
        rate, errors = _rate(before[-3:]), 0
        for each in first:
            errors, until = errors + each.errors, each.record.period.until
            if not began_to_fail([sample.only_errors for sample in (*before, each)]):
                continue
            possible = rate * (until - self.effect).total_seconds()
            # Callers that are refused at once may call faster.
            at_usual_pace = each.counts.total <= 1.5 * rate * max(_seconds([each]), EXPORT_INTERVAL.total_seconds())
            if self._had_no_replica(until) or (at_usual_pace and errors > possible + 2 * sqrt(possible) + rate):
                return True
        return False

    def _had_no_replica(self, until: datetime) -> bool:
        """Whether the app's only deployment had yet to get its first new replica at that time."""
        app, start = self._app, self.candidate.revision.started_at
        back = next(
            (each.until for each in app.outages if each.at >= start), self.candidate.plan.now if app.down else None
        )
        return len(self.candidate.apps[self.endpoint.app].deployments) == 1 and back is not None and until <= back

    @property
    def _follows_a_bad_release(self) -> bool:
        return not self.candidate.is_new_cluster and self.candidate.past.is_tainted(self.effect, self.effect)

    @cached_property
    def _replaced_at(self) -> datetime | None:
        """Since when every deployment has had a replica, and none of an earlier bad release. None if not yet."""
        app = self._app
        serving_at = self.candidate.revision.serving_at
        if app.awaits_replica or (self._follows_a_bad_release and not serving_at):
            return None
        times = (app.awaited_until, serving_at if self._follows_a_bad_release else None)
        return max([self.effect - EXPORT_INTERVAL, *(at for at in times if at and at > self.effect)])

    def _is_disturbed(self, record: RequestRecord) -> bool:
        period, ends = record.period, ends_of_pods(self.candidate.history, self.endpoint.app)
        return any(period.since < end.at + AFTER_A_POD_ENDS and end.at - EXPORT_LAG < period.until for end in ends)

    def _is_after_replacement(self, record: RequestRecord) -> bool:
        return self._replaced_at is not None and record.period.since >= self._replaced_at + EXPORT_INTERVAL

    @cached_property
    def records(self) -> list[RequestRecord]:
        """The periods that show the release, and neither the wait for its replicas nor the loss of a pod."""
        return [each for each in self._later if self._is_after_replacement(each) and not self._is_disturbed(each)]

    @cached_property
    def _evidence(self) -> list[Sample]:
        """With only those failures that can be held against the release."""
        found = []
        for each in self.samples(self._later):
            if self._is_disturbed(each.record):
                continue
            if self._is_after_replacement(each.record) and not each.record.period.unread:
                found.append(each.only_errors if self._lacked_capacity(each) else each)
            elif self._errors_are_the_codes(each):
                found.append(each.only_errors)
        return found

    def _errors_are_the_codes(self, sample: Sample) -> bool:
        """For a period that holds the replacement of a replica, or lacks the figures of some pods."""
        period, replaced = sample.record.period, self._replaced_at
        if replaced is None or period.until <= replaced:
            return False
        # On a new cluster no replica is stopped under its callers.
        if self.candidate.is_new_cluster and not (self._app.replica_losses or period.unread):
            return True
        # A third of its requests, at least, came after the replicas did.
        return period.until >= replaced + EXPORT_LAG and sample.errors >= NEARLY_ALL * sample.counts.total

    def _lacked_capacity(self, sample: Sample) -> bool:
        """Whether too few replicas, or more callers than ever, may be why its requests were refused or timed out."""
        app, since = self._app, sample.record.period.since - EXPORT_INTERVAL
        if app.status == "DEPLOYING" or since < max(app.running_since or self.effect, self.effect):
            return True
        answered = sample.counts.total - sample.counts.failed
        if not answered:
            return False
        if app.under_replicated_since or (app.replicated_at and since < app.replicated_at):
            return True
        return answered > 1.2 * self._rate_before * max(_seconds([sample]), EXPORT_INTERVAL.total_seconds())

    @cached_property
    def _rate_before(self) -> float:
        return _rate(samples_of(self._without, self.endpoint)[-3:])

    @cached_property
    def _was_quick(self) -> bool:
        return is_quick(figures_of((each.period for each in self._without), (self.endpoint.app,)))

    def _with_running(self, samples: Sequence[Sample]) -> RequestCounts:
        """Slow successes end after quick failures do, so those that still run count as successes."""
        loads = samples[-1].record.period.deployments if samples and not self._was_quick else ()
        running = max((load.running for load in loads if load.app == self.endpoint.app), default=0)
        return RequestCounts.sum([total(samples), RequestCounts(total=running)])

    def _failing(self, usual: RequestCounts) -> Failure | None:
        samples = self._evidence
        for start in range(len(samples)):
            run = samples[start:]
            counts, unanswered = self._with_running(run), 2 * sum(each.unanswered for each in run) > total(run).failed
            if counts.failed < (FEWEST_UNANSWERED if unanswered else FEWEST_FAILED):
                continue
            if is_clearly_worse(counts, usual) and _lasts(run, counts, usual, first=start == 0):
                if not self._old_side_is_in(run[0].record):
                    return None
                reason, since = REQUESTS_HANG if unanswered else REQUESTS_FAIL, run[0].record.period.since
                return self.candidate.failure(reason, app=self.endpoint.app, since=since, requests=counts, usual=usual)
        return None

    def _hanging(self) -> Failure | None:
        """For callers that wait without end, whose requests are never counted."""
        name, app, candidate = self.endpoint.app, self._app, self.candidate
        if app.status != "RUNNING" or app.running_since is None:
            return None
        own = [each for each in self.records if each.period.since >= app.running_since and not each.period.unread]
        stall = stall_of([*self._without, *own], name, candidate.cluster.name) if own else None
        if not (stall and stall.waits and stall.records[0] in own and own[-1] is candidate.records[-1]):
            return None
        # Answers that stop with the release are no stream's.
        answers = [each.period.until for each in self._without if has_answers(each.period, name)]
        stopped = self._was_quick and answers[-1] > candidate.revision.started_at - SILENCE
        waiting = waiting_in(stall.records[-1], name)
        silent = not any(has_answers(each.period, name) for each in own) and stall.seconds >= SILENCE.total_seconds()
        if (stall.harmful or (stopped and silent and waiting >= FEWEST_WAITING)) and self._old_side_is_in(
            stall.records[0]
        ):
            return candidate.failure(REQUESTS_HANG, app=name, since=stall.since)
        return None

    def _old_side_is_in(self, first: RequestRecord) -> bool:
        """Whether the old cluster would have shown the same fault by now. Its figures come at other times."""
        candidate = self.candidate
        old = [each.period for each in self._without if each.cluster != candidate.cluster.name]
        if not (candidate.is_new_cluster and old and old[-1].apps):
            return True
        return old[-1].until >= first.period.until + EXPORT_INTERVAL or candidate.plan.is_due(first.at + EXPORT_LAG)


def is_clearly_worse(counts: RequestCounts, usual: RequestCounts) -> bool:
    if usual.total >= FEWEST_USUAL:
        return is_worse(counts, usual, CERTAIN)
    known = usual.share < MOST or usual.failed < 2
    return known and counts.share >= MOST and is_worse(counts, RequestCounts.sum([usual, UNKNOWN]), CERTAIN)


def _lasts(run: Sequence[Sample], counts: RequestCounts, usual: RequestCounts, *, first: bool) -> bool:
    """Errors come in bursts, which the test takes for many independent failures. A burst can straddle two periods."""
    bad = [each.counts.share >= max(too_many(usual), counts.share / 2) for each in run]
    if first and counts.share >= MOST:
        periods = 1
    else:
        periods = 2 if min(run[0].counts.share, run[-1].counts.share) >= max(MOST, usual.share + LARGE_RISE) else 3
    return bad[0] and bad[-1] and sum(bad) >= periods


def _seconds(samples: Sequence[Sample]) -> float:
    return (samples[-1].record.period.until - samples[0].record.period.since).total_seconds()


def _rate(samples: Sequence[Sample]) -> float:
    """Requests a second."""
    return total(samples).total / max(_seconds(samples), EXPORT_INTERVAL.total_seconds()) if samples else 0.0


def failure_of_ended(plan: PlanBuilder[RayService], revision: Revision, records: list[RequestRecord]) -> Failure | None:
    """For one that was replaced before it was judged. Little is known by now, so most requests must have failed."""
    baseline, serving_at = revision.baseline, revision.serving_at
    if serving_at is None or revision.passed_at:
        return None
    own = [each for each in records if each.period.until >= serving_at + EXPORT_INTERVAL]
    for endpoint in endpoints_in(own):
        if endpoint.app not in revision.apps or endpoint.app in baseline.unhealthy:
            continue
        counts = total(each.only_errors for each in samples_of(own, endpoint))
        usual = baseline.requests.get(endpoint.key, RequestCounts())
        # Whatever the cause, one that has only been seen to fail is nothing to go back to.
        incomparable = baseline.unmeasured or endpoint.key in baseline.failing
        if (
            counts.share >= MOST
            and counts.failed >= FEWEST_FAILED
            and (incomparable or is_clearly_worse(counts, usual))
        ):
            return Failure(
                reason=REQUESTS_FAIL, at=plan.now, app=endpoint.app, since=serving_at, requests=counts, usual=usual
            )
    return None
