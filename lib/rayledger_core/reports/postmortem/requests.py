"""What callers got before, during and after an incident, summed from the recorded periods."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime

from rayledger_core.kube.text import counted
from rayledger_core.ray.requests import Figures, figures_of, latency, percent
from rayledger_core.reports.postmortem.data import PostmortemData
from rayledger_core.reports.postmortem.markdown import code, table
from rayledger_proto.requests import RequestPeriod, RequestsProbed

APPS_SHOWN = 10


def request_figures(data: PostmortemData) -> Iterator[str]:
    """The clusters of a shared incident belong to several services, whose apps may have the same names."""
    periods = [each.event.data.period for each in data.events if isinstance(each.event.data, RequestsProbed)]
    if data.incident.shared or not any(each.apps or each.lost for each in periods):
        return
    phases: dict[str, list[RequestPeriod]] = {"Before": [], "During": [], "After": []}
    for period in periods:
        phases[_phase(period, data.episode.started, data.episode.ended)].append(period)
    during = phases["During"]
    apps = {row.app for period in periods for row in period.apps}
    worst_first = sorted(apps, key=lambda app: (-figures_of(during, (app,)).failed, not app, app))
    rows = [
        [code(app) if app else "No app (404)", phase, *_columns(figures)]
        for app in worst_first[:APPS_SHOWN]
        for phase, own in phases.items()
        if (figures := figures_of(own, (app,))).total
    ]
    lost = sum(each.lost for each in during)
    yield f"During the incident, {figures_of(during)}." + (
        f" At least {counted(lost, 'open request')} went with a proxy's pod." if lost else ""
    )
    yield table(("App", "When", "Requests", "Failed", "Client errors", "95% within"), rows) if rows else ""
    yield "These are Serve's own counts, so they lack any request that did not reach one of its proxies."


def _phase(period: RequestPeriod, started: datetime, ended: datetime | None) -> str:
    middle = period.since + (period.until - period.since) / 2
    return "Before" if middle < started else "After" if ended and middle > ended else "During"


def _columns(figures: Figures) -> Sequence[str]:
    failed = f"{figures.failed:,} ({percent(figures.failed_share)})" if figures.failed else "0"
    bound = figures.quantile_seconds(0.95)
    return (
        f"{figures.total:,}",
        failed,
        f"{figures.client_errors:,}",
        latency(bound) if bound and bound < math.inf else "",
    )
