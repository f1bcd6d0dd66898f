"""What a RayService's callers get, for rules to read: `Requests.of(owner)`."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from rayledger_core.diagnosis.claims import seen
from rayledger_core.diagnosis.context import OwnerContext
from rayledger_core.kube.text import clock
from rayledger_core.ray.requests import Figures, figures_of
from rayledger_core.state.history.records import RequestRecord
from rayledger_proto.incidents import Claim
from rayledger_proto.requests import DeploymentLoad, RequestPeriod, RequestsProbed

RECENT = timedelta(seconds=30)
REPUBLISHED_WITHIN = 20
"""Seconds after a snapshot by which the prober has published every cluster that is not idle."""
NEVER_USUAL = 0.5
"""A share of failures that is not taken for a service's usual one, however long it lasts."""


@dataclass(frozen=True)
class Window:
    """Some of a service's periods, oldest first."""

    records: tuple[RequestRecord, ...]
    apps: Collection[str] | None = None

    @property
    def figures(self) -> Figures:
        return figures_of((each.period for each in self.records), self.apps)

    @property
    def unrouted(self) -> int:
        """Requests that matched no application, as all do while Serve has none."""
        return figures_of((each.period for each in self.records), ("",)).total

    @property
    def lost(self) -> int:
        return sum(each.period.lost for each in self.records)

    @property
    def claim(self) -> Claim | None:
        """Such as "96% of 1,240 requests failed between 03:10:05 and 03:12:40." None if no request ended."""
        busy = [each for each in self.records if figures_of([each.period], self.apps).total]
        if not busy:
            return None
        text, since = str(self.figures), min(each.period.since for each in busy)
        span = f"between {clock(since)} and {clock(busy[-1].period.until)}"
        return seen(f"{text[0].upper()}{text[1:]} {span}.", busy[0], busy[-1])


@dataclass(frozen=True)
class Requests:
    """The prober publishes whenever the figures change, so the last period holds until now, however old it is."""

    owner: OwnerContext
    apps: Collection[str] | None = None
    cluster: str = ""

    @staticmethod
    def of(owner: OwnerContext) -> Requests:
        """Of every application, on every cluster."""
        return Requests(owner)

    def to(self, *apps: str) -> Requests:
        return replace(self, apps=apps)

    def on(self, cluster: str) -> Requests:
        return replace(self, cluster=cluster)

    @property
    def records(self) -> list[RequestRecord]:
        return [each for each in self.owner.history.requests if self.cluster in ("", each.cluster)]

    @property
    def latest(self) -> dict[str, RequestPeriod]:
        """By cluster name, the periods that still hold. An idle cluster may have none."""
        probes = self.owner.view.latest(RequestsProbed)
        clusters = (each for each in self.owner.all_clusters if self.cluster in ("", each.name))
        return {each.name: probes[each.uid].answer.period for each in clusters if each.uid in probes}

    @property
    def unread(self) -> dict[str, str]:
        """The pods whose metrics cannot be read, each with the reason."""
        return {pod: why for period in self.latest.values() for pod, why in period.unread.items()}

    @property
    def known(self) -> bool:
        """Whether the figures are of the present, so that no requests means no traffic. Some pods may be `unread`."""
        owner = self.owner
        clusters = [each for each in owner.clusters if (each.name == self.cluster if self.cluster else each.active)]
        if not (owner.is_service and clusters) or owner.timer.one_shot:
            return False
        if period := self.latest.get(clusters[0].name):
            return period.pods > 0
        if clusters[0].probe is None:
            return False
        return not self.records or owner.timer.passed(owner.view.complete_since, REPUBLISHED_WITHIN)

    @property
    def recent(self) -> Window:
        """The last half minute that was published of each cluster, in whole periods. It is empty once traffic stops."""
        ends = {name: period.until for name, period in self.latest.items() if period.apps or period.open}
        return self._window(
            [it for it in self.records if it.cluster in ends and ends[it.cluster] - it.period.until < RECENT]
        )

    def since(self, time: datetime) -> Window:
        """The periods that lie mostly after that time. One ends at each change to the spec, the pods or Serve."""
        return self._window([each for each in self.records if _middle(each.period) >= time])

    def usual(self, before: datetime) -> Figures:
        """The requests of up to a day before that time, on any cluster, without the periods in which most failed."""
        periods = (each.period for each in self.owner.history.requests if _middle(each.period) < before)
        return figures_of((it for it in periods if figures_of([it], self.apps).failed_share < NEVER_USUAL), self.apps)

    @property
    def open(self) -> int:
        """Requests that the proxies have taken and not finished. Ray does not count these by application."""
        return sum(count for period in self.latest.values() for count in period.open.values())

    @property
    def loads(self) -> list[DeploymentLoad]:
        loads = (load for period in self.latest.values() for load in period.deployments)
        return [load for load in loads if self.apps is None or load.app in self.apps]

    @property
    def queued(self) -> int:
        return sum(load.queued for load in self.loads)

    @property
    def has_traffic(self) -> bool:
        waiting = self.open and (self.apps is None or any(load.queued or load.running for load in self.loads))
        return bool(self.recent.figures.total or waiting)

    def _window(self, records: list[RequestRecord]) -> Window:
        return Window(tuple(records), self.apps)


def _middle(period: RequestPeriod) -> datetime:
    return period.since + (period.until - period.since) / 2
