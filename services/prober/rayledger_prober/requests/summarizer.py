"""Decides where one cluster's periods end: soon after a change, and seldom while the figures are steady."""

from collections import defaultdict
from datetime import datetime, timedelta

from rayledger_core.ray.requests import figures_of, is_idle, merged
from rayledger_prober.requests.changes import ShareWatch, StallWatch
from rayledger_proto.requests import RequestPeriod

SHORTEST = timedelta(seconds=10)
DETAILED_FOR = timedelta(seconds=60)
"""For how long after a change periods are the shortest. Then each is half as long as the time since the change."""
SUMMARY = timedelta(minutes=20)
SUMMARY_BYTES_A_DAY = 55_000
"""Summaries that would exceed this, as those of many applications do, are further apart."""
ENVELOPE_BYTES = 480
SHORTEST_SILENCE, LONGEST_SILENCE = timedelta(seconds=30), timedelta(hours=1)
BURST, SUSTAINED = 120, timedelta(seconds=30)
"""However much changes, after a burst of this many periods there is only one in each such time."""
SAMPLES_KEPT = 120
SLOW_MILLISECONDS = 2000
SHORTEST_QUEUE = 5


class Summarizer:
    """Takes a sample for each round of scrapes. Every request is in exactly one of the periods that it gives back."""

    def __init__(self, now: datetime) -> None:
        self._pending: list[RequestPeriod] = []
        self._last: RequestPeriod | None = None
        self._summary = SUMMARY
        self._shares: defaultdict[tuple[str, str], ShareWatch] = defaultdict(ShareWatch)
        self._stalls: dict[str, StallWatch] = {}
        self._now = self._changed_at = now
        self._cut: datetime | None = None
        """Where the samples that wait are to be divided, and then published at once."""
        self._busy_at: datetime | None = None
        self._silence = SHORTEST_SILENCE
        """After how long without a request the traffic has stopped. It grows to span the usual pauses."""
        self._longest_queue = 0.0
        self._allowance = float(BURST)

    def cluster_changed(self, now: datetime) -> None:
        """Ends the period, so that the requests before and after can be compared."""
        self._changed_at, self._silence = now, SHORTEST_SILENCE
        if not all(map(is_idle, self._pending)):
            self._cut = self._cut or self._pending[-1].until

    def republish(self) -> None:
        """For when the views have forgotten the last period, which they take to mean that the cluster is idle."""
        if self._last and (self._last.unread or not is_idle(self._last)):
            self._cut = self._cut or self._last.until

    def add(self, sample: RequestPeriod) -> list[RequestPeriod]:
        self._allowance = min(self._allowance + (sample.until - sample.since) / SUSTAINED, BURST)
        self._pending.append(sample)
        self._now = sample.until
        if len(self._pending) > 2 * SAMPLES_KEPT:
            self._pending[:SAMPLES_KEPT] = [merged(self._pending[:SAMPLES_KEPT])]
        changes = [self._traffic_change(sample), self._queue_change(sample), *self._app_changes(sample), self._cut]
        uncovered = self._coverage_changed(sample)
        self._cut = min(filter(None, [*changes, sample.since if sample.lost or uncovered else None]), default=None)
        # An empty period means that traffic has stopped, so none may end in a mere pause between Ray's exports.
        may_cut = uncovered or not (is_idle(sample) and self.has_traffic)
        if self._allowance >= 1 and (may_cut if self._cut else self._is_due(sample.until)):
            return self._take()
        return []

    @property
    def has_traffic(self) -> bool:
        return self._busy_at is not None and self._now - self._busy_at < self._silence

    def flush(self) -> list[RequestPeriod]:
        """What has yet to be published, when the cluster or the prober goes."""
        return [] if all(map(is_idle, self._pending)) else self._take()

    def _take(self) -> list[RequestPeriod]:
        cut = self._cut or self._pending[0].since
        parts = [it for it in self._pending if it.until <= cut], [it for it in self._pending if it.until > cut]
        periods = [merged(part) for part in parts if part]
        if is_idle(periods[0]) and periods[0].until - periods[0].since <= SHORTEST:
            periods = [merged(periods)]
        self._pending, self._cut, self._last = [], None, periods[-1]
        self._allowance -= len(periods)
        size = ENVELOPE_BYTES + len(self._last.model_dump_json())
        self._summary = max(SUMMARY, timedelta(days=size / SUMMARY_BYTES_A_DAY))
        return periods

    def _is_due(self, now: datetime) -> bool:
        since = self._pending[0].since
        age = since - self._changed_at
        length = SHORTEST if age < DETAILED_FOR else min(age / 2, self._summary)
        # Rounds are not exactly evenly spaced.
        return now - since >= length * 0.9 and not all(map(is_idle, self._pending))

    def _coverage_changed(self, sample: RequestPeriod) -> bool:
        last = self._last
        if last is None:
            return bool(sample.unread)
        return last.unread.keys() != sample.unread.keys() or (
            bool(last.pods) != bool(sample.pods) and not (is_idle(last) and last.pods)
        )

    def _traffic_change(self, sample: RequestPeriod) -> datetime | None:
        was_idle, busy_at = self._last is None or is_idle(self._last), self._busy_at
        if is_idle(sample):
            return None if was_idle or self.has_traffic else busy_at
        self._busy_at = sample.until
        if busy_at and (pause := sample.since - busy_at) < LONGEST_SILENCE:
            self._silence = max(self._silence, min(3 * pause, LONGEST_SILENCE))
        elif busy_at is None:
            self._changed_at = sample.since
        return sample.since if was_idle else None

    def _queue_change(self, sample: RequestPeriod) -> datetime | None:
        """A queue that is twice as long as any of the last hours."""
        queued = sum(load.queued for load in sample.deployments)
        longest = self._longest_queue * 0.5 ** ((sample.until - sample.since) / timedelta(hours=6))
        if queued >= max(SHORTEST_QUEUE, 2 * longest):
            self._longest_queue = queued
            return sample.since
        self._longest_queue = longest
        return None

    def _app_changes(self, sample: RequestPeriod) -> list[datetime | None]:
        changes: list[datetime | None] = []
        for app in {each.app for each in sample.apps} | {each.app for each in sample.deployments} | self._stalls.keys():
            # Each application starts with a clean record, so that one that fails from its first request is a change.
            if app not in self._stalls:
                self._stalls[app] = StallWatch(app, sample.since)
                self._shares[app, "failed"].add(sample.since, 0, 10)
            figures, stall = figures_of([sample], (app,)), self._stalls[app]
            slow = sum(count for bound, count in figures.latency.items() if float(bound) > SLOW_MILLISECONDS)
            failing, was_stalled = (
                self._shares[app, "failed"].add(sample.since, figures.failed, figures.total),
                stall.stalled,
            )
            changes += (
                failing,
                stall.add(sample),
                self._shares[app, "slow"].add(sample.since, slow, figures.latency.total()),
            )
            if failing or stall.stalled != was_stalled:
                self._changed_at = sample.since
        unrouted = figures_of([sample], ("",)).total
        changes.append(self._shares["", "unrouted"].add(sample.since, unrouted, unrouted + figures_of([sample]).total))
        return changes
