"""What /metrics serves: each service's own metrics, and those common to all services."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any, Protocol

import structlog
from prometheus_client import PROCESS_COLLECTOR, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from rayledger_runtime.bus import Bus
from rayledger_runtime.settings import Settings

log = structlog.get_logger()

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# Not `service`, which the Prometheus Operator puts on every target.
COMPONENT = "component"

Samples = Mapping[Any, float]
_version = cache(version)


class MetricsProvider(Protocol):
    @property
    def name(self) -> str: ...
    def metrics(self) -> Iterable[Metric]: ...
    def waiting_for(self) -> str | None: ...


def gauge(name: str, help_text: str, labels: str, samples: Samples) -> Metric:
    """`labels` are separated by spaces. Where there is just one, a sample's key may be its bare value."""
    return _filled(GaugeMetricFamily(name, help_text, labels=labels.split()), samples)


def counter(name: str, help_text: str, labels: str, samples: Samples) -> Metric:
    return _filled(CounterMetricFamily(name, help_text, labels=labels.split()), samples)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, samples: Samples) -> Metric:
    for key, value in samples.items():
        family.add_metric([key] if isinstance(key, str) else key, value)
    return family


@dataclass(eq=False)
class ProcessMetrics(Collector):
    services: Sequence[MetricsProvider]
    settings: Settings
    names: bool
    """If False, the metrics that name a namespace or an object in one are left out."""

    def collect(self) -> Iterator[Metric]:
        identity = (_version("rayledger"), self.settings.installation, self.settings.mode)
        yield gauge("rayledger_info", "Always 1.", "version installation mode", {identity: 1})
        ready = {service.name: service.waiting_for() is None for service in self.services}
        yield gauge("rayledger_ready", "Whether the service passes /readyz.", COMPONENT, ready)
        yield from _bus_metrics()
        yield from PROCESS_COLLECTOR.collect()
        for service in self.services:
            try:
                for metric in service.metrics():
                    if self.names or not any("namespace" in sample.labels for sample in metric.samples):
                        yield metric
            except Exception:
                # Serve the other metrics anyway, since they are what shows that something is wrong.
                log.exception("cannot collect metrics", service=service.name)


def _bus_metrics() -> Iterator[Metric]:
    buses = {bus.service: bus for bus in Bus.opened}
    connected = {name: bus.client.is_connected for name, bus in buses.items()}
    reconnects = {name: bus.reconnects for name, bus in buses.items()}
    published = {name: bus.published for name, bus in buses.items()}
    beats = {name: bus.heartbeat_sent_at.timestamp() for name, bus in buses.items() if bus.heartbeat_sent_at}
    yield gauge("rayledger_bus_connected", "Whether the service is connected to NATS.", COMPONENT, connected)
    yield counter("rayledger_bus_reconnects", "Times that it connected again.", COMPONENT, reconnects)
    yield counter("rayledger_bus_published", "Its events that JetStream acknowledged.", COMPONENT, published)
    yield gauge("rayledger_heartbeat_sent_timestamp_seconds", "When it last sent a heartbeat.", COMPONENT, beats)
