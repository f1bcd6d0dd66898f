"""Tells from one pod's metrics whether it has requests, or has surely had none for a while."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime

from rayledger_prober.requests.exposition import Key, Series
from rayledger_proto.requests import Protocol


class Activity:
    """Of one run of one pod's Ray container."""

    def __init__(self) -> None:
        self.first_read_at: datetime | None = None
        self.read_at: datetime | None = None
        self.problem = "it has not been read yet"
        """Why the last scrape says nothing. Empty if it does."""
        self.ended_at: datetime | None = None
        """When its proxy was last seen to have finished a request."""
        self.proxy_busy_at: datetime | None = None
        self.replicas_busy_at: datetime | None = None
        self.in_replicas = 0
        self._open: dict[Protocol, int] = {}

    @property
    def in_proxy(self) -> int:
        return sum(self._open.values())

    def add(self, scraped: Mapping[Series, float], risen: Counter[Key], gauges: Counter[Key], now: datetime) -> None:
        """`risen` is how far the counters have risen since the last scrape, and `gauges` are the levels that hold."""
        ended: Counter[Protocol] = Counter()
        for key, count in risen.items():
            # Without an application it was a scanner or a load balancer's check, which would never stop.
            ended[key.protocol] += count if key.measure == "count" and key.app else 0
        shown: Counter[Protocol] = Counter()
        for series, value in scraped.items():
            if series.key.measure == "open":
                shown[series.key.protocol] += round(value)
        # Ray 2.61 stops showing a gauge that does not change, so those requests are open until they are counted.
        self._open = {each: max(0, count - ended[each]) for each, count in self._open.items()} | dict(shown)
        self.in_replicas = sum(count for key, count in gauges.items() if key.measure == "running")
        if ended.total():
            self.ended_at = now
        if ended.total() or self.in_proxy:
            self.proxy_busy_at = now
        if self.in_replicas or any(value and series.key.measure == "queued" for series, value in scraped.items()):
            self.replicas_busy_at = now
        self.first_read_at, self.read_at, self.problem = self.first_read_at or now, now, ""
