"""A recorded period of requests, reduced to what a chart draws."""

from datetime import datetime
from typing import NamedTuple

from rayledger_core.ray.requests import figures_of
from rayledger_proto.base import Position
from rayledger_proto.requests import RequestsProbed


class RequestCount(NamedTuple):
    cluster_uid: str
    position: Position
    since: datetime
    until: datetime
    total: int
    failed: int

    @staticmethod
    def of(probed: RequestsProbed, position: Position) -> "RequestCount":
        """Requests that were lost with a proxy have failed too."""
        period, figures = probed.period, figures_of([probed.period])
        total, failed = figures.total + period.lost, figures.failed + period.lost
        return RequestCount(probed.cluster.uid, position, period.since, period.until, total, failed)
