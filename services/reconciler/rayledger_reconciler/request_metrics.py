"""The services' requests as metrics.

They are gauges of the latest period of each cluster. A period holds until the figures change, and steady traffic is
published only every so many minutes, so counters would stand still and then jump.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from prometheus_client import Metric

from rayledger_core.ray.requests import Figures, outcome_of
from rayledger_core.state import RayCluster, RayService, View
from rayledger_proto.requests import AppRequests, RequestsProbed
from rayledger_runtime.metrics import gauge

QUANTILES = (0.5, 0.95, 0.99)

Labels = tuple[str, ...]


def request_metrics(view: View) -> Iterator[Metric]:
    rates: defaultdict[Labels, float] = defaultdict(float)
    rows: defaultdict[Labels, list[AppRequests]] = defaultdict(list)
    ongoing, queued, unread = Counter[Labels](), Counter[Labels](), Counter[Labels]()
    for uid, probe in view.latest(RequestsProbed).items():
        cluster, period = view.objects.get(uid, RayCluster), probe.answer.period
        if not (service := view.objects.parent(cluster, RayService) if cluster else None):
            continue
        owner, seconds = (service.namespace, service.name), (period.until - period.since).total_seconds()
        unread[owner] += len(period.unread)
        ongoing[owner] += sum(period.open.values())
        for load in period.deployments:
            queued[*owner, load.app, load.deployment] += load.queued
        for row in period.apps if seconds > 0 else ():
            rows[*owner, row.app, row.protocol].append(row)
            for status, count in row.statuses.items():
                rates[*owner, row.app, row.protocol, outcome_of(status).name.lower()] += count / seconds
    latencies = {
        (*labels, str(quantile)): bound
        for labels, own in rows.items()
        for quantile in QUANTILES
        if (bound := Figures.of(own).quantile_seconds(quantile)) is not None
    }
    of_app = "namespace name application protocol"
    yield gauge("rayledger_requests_per_second", "Requests that end, by how.", f"{of_app} outcome", rates)
    yield gauge(
        "rayledger_request_latency_seconds",
        "The bound of the bucket with this quantile.",
        f"{of_app} quantile",
        latencies,
    )
    yield gauge(
        "rayledger_requests_open", "Requests that a proxy has taken and not finished.", "namespace name", ongoing
    )
    yield gauge(
        "rayledger_requests_queued",
        "Requests that wait for a replica.",
        "namespace name application deployment",
        queued,
    )
    yield gauge("rayledger_requests_unread_pods", "Pods whose requests are not counted.", "namespace name", unread)
