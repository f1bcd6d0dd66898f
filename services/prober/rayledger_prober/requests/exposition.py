"""Picks Serve's request metrics out of a pod's reply, which is in Prometheus's text format."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from rayledger_prober.transport import NoAnswer
from rayledger_proto.requests import Protocol

Measure = Literal["count", "milliseconds", "bucket", "open", "queued", "running", "errors", "handled"]
GAUGES: tuple[Measure, ...] = ("open", "queued", "running")
OF_DEPLOYMENTS: tuple[Measure, ...] = ("queued", "running", "errors", "handled")

MAX_SERIES = 20_000
LINES_FOR_A_SERIES = 3
"""A counter may have two names, and the series of health checks are parsed only to be left out."""
MAX_LINE_BYTES = 4096
MAX_NAME_LENGTH = 100

_PROTOCOLS: tuple[Protocol, ...] = ("http", "grpc")
_OF_PROXIES: dict[str, Measure] = {
    "num_{}_requests_total": "count",
    "{}_request_latency_ms_sum": "milliseconds",
    "{}_request_latency_ms_bucket": "bucket",
    "num_ongoing_{}_requests": "open",
    # Ray 2.9 exports counters without the suffix. Some later releases export both names.
    "num_{}_requests": "count",
}
_METRICS: dict[str, tuple[Measure, Protocol]] = {
    **{name.format(each): (measure, each) for name, measure in _OF_PROXIES.items() for each in _PROTOCOLS},
    "deployment_queued_queries": ("queued", "http"),
    "replica_processing_queries": ("running", "http"),
    "deployment_error_counter_total": ("errors", "http"),
    "deployment_error_counter": ("errors", "http"),
    "deployment_request_counter_total": ("handled", "http"),
    "deployment_request_counter": ("handled", "http"),
}
# A leading newline, unlike `^`, lets the search skip ahead.
_LINE = re.compile(rf"\nray_serve_({'|'.join(_METRICS)})(\{{[^\n]*\}}) (\S+)".encode())
_STATUS = re.compile(r"[0-9]{3,4}|[A-Z_]{2,20}")
_BOUND = re.compile(r"[0-9]{1,12}(\.[0-9]{1,6})?|\+Inf")
_RENAMED = {"timeout": "408", "disconnection": "499"}
"""What older releases call these statuses."""


class Key(NamedTuple):
    """The labels that matter. Several series may share them."""

    measure: Measure
    protocol: Protocol = "http"
    app: str = ""
    deployment: str = ""
    status: str = ""
    bound: str = ""


class Series(NamedTuple):
    key: Key
    identity: int
    """A hash of all its labels."""


def read_series(body: bytes) -> dict[Series, float]:
    found: dict[Series, float] = {}
    for series, value in _samples(body):
        found[series] = max(value, found.get(series, 0))
        if len(found) > MAX_SERIES:
            raise _too_many()
    return found


def _too_many() -> NoAnswer:
    return NoAnswer("error", f"it has more than {MAX_SERIES:,} series about requests")


def _samples(body: bytes) -> Iterator[tuple[Series, float]]:
    for count, match in enumerate(_LINE.finditer(b"\n" + body)):
        if count >= LINES_FOR_A_SERIES * MAX_SERIES:
            raise _too_many()
        name, labels, number = match.groups()
        try:
            series, value = _series(name, labels) if len(labels) <= MAX_LINE_BYTES else None, float(number)
        except (ValueError, IndexError):
            continue
        if series and 0 <= value < 1e18:
            yield series, value


@lru_cache(maxsize=MAX_SERIES)
def _series(name: bytes, text: bytes) -> Series | None:
    """Cached, because the parser is slow and a pod's series are the same from one scrape to the next."""
    [family] = text_string_to_metric_families(f"series{text.decode(errors='replace')} 0\n")
    labels = family.samples[0].labels
    measure, protocol = _METRICS[name.decode()]
    key = _key(measure, protocol, labels)
    # Ray adds an empty label to a series when another series of that metric comes to have it.
    return key and Series(key, hash(frozenset(pair for pair in labels.items() if pair[1])))


def _key(measure: Measure, protocol: Protocol, labels: dict[str, str]) -> Key | None:
    app = labels.get("application", "")[:MAX_NAME_LENGTH]
    if measure == "open":
        return Key(measure, protocol)
    if labels.get("exception_type") == "CancelledError":
        return None  # The caller left.
    if measure in OF_DEPLOYMENTS:
        return Key(measure, app=app, deployment=labels.get("deployment", "")[:MAX_NAME_LENGTH])
    status = labels.get("status_code", "").removeprefix("StatusCode.")
    status = _RENAMED.get(status, status)
    # Health checks have no application either, but they are always found.
    if not _STATUS.fullmatch(status) or not (app or status in ("404", "NOT_FOUND")):
        return None
    if measure != "bucket":
        return Key(measure, protocol, app, status=status)
    bound = labels.get("le", "")
    return (
        Key(measure, protocol, app, status=status, bound=bound.removesuffix(".0")) if _BOUND.fullmatch(bound) else None
    )
