"""When a pod's metrics prove that it has no requests."""

import random
from collections import namedtuple
from datetime import timedelta

import pytest

from rayledger_prober.requests.activity import Activity
from rayledger_prober.requests.counters import PodCounters
from rayledger_prober.requests.drain_watch import judge
from rayledger_prober.requests.exposition import read_series
from tests.support.planning import NOW
from tests.support.serve_metrics import counted, line

Pod = namedtuple("Pod", "name deleted_at")
UNREAD = object()


def open_now(count):
    return line("num_ongoing_http_requests", count)


def running(count):
    return line("replica_processing_queries", count, application="a", deployment="d")


def states(*scrapes, whole=True, began=0):
    """After each scrape, five seconds apart."""
    counters, activity, found = PodCounters(from_zero=False), Activity(), []
    for index, lines in enumerate(scrapes):
        now = NOW + timedelta(seconds=5 * index)
        if lines is UNREAD:
            activity.problem = "timeout"
        else:
            scraped = read_series("\n".join(lines).encode())
            activity.add(scraped, counters.advance(scraped, now), counters.gauges, now)
        found.append(judge("", NOW + timedelta(seconds=began), {Pod("p", None): activity}, now, whole=whole).state)
    return found


def test_quiet_takes_more_than_two_exports_after_the_drain_began():
    assert states(*[[counted(7)]] * 6) == ["settling"] * 5 + ["quiet"]
    assert states(*[[counted(7)]] * 8, began=10).index("quiet") == 7


def test_short_requests_that_no_gauge_shows():
    assert "quiet" not in states(*([counted(index // 2), open_now(0)] for index in range(30)))


def test_a_gauge_that_ray_stops_showing_holds_until_its_request_is_counted():
    found = states([open_now(1)], *[[]] * 30, *[[counted(1)]] * 6)
    assert found == ["busy"] * 36 + ["quiet"]


def test_a_stream_that_began_before_the_prober_shows_in_its_replica():
    assert set(states(*[[running(1)]] * 10)) == {"busy"}


def test_a_queue_is_not_quiet():
    assert "quiet" not in states(*[[line("deployment_queued_queries", 1, application="a", deployment="d")]] * 10)


def test_a_failed_scrape_ends_quiet():
    assert states(*[[]] * 6, UNREAD)[-2:] == ["quiet", "unread"]


def test_paths_that_match_no_app_hold_nothing():
    assert states(*([counted(index, app="", status="404")] for index in range(6)))[-1] == "quiet"


def test_a_worker_may_go_between_the_requests_of_other_proxies():
    scrapes = [[running(index % 2)] for index in range(7)]
    assert states(*scrapes, whole=False)[-2:] == ["busy", "quiet"]
    assert "quiet" not in states(*scrapes)


@pytest.mark.parametrize("seed", range(50))
def test_it_is_never_quiet_while_a_request_from_before_the_drain_is_open(seed):
    """Against a stand-in for Ray's exports, which come every ten seconds and may leave out an unchanged gauge."""
    chance = random.Random(seed)
    starts = [chance.uniform(0, 30) for _ in range(chance.randint(1, 4))]
    requests = [(start, start + chance.choice([0.01, 8, 40, 200])) for start in starts]
    phase, drops, scrapes = chance.uniform(0, 10), chance.random() < 0.5, []
    for now in range(0, 300, 5):
        at = (now - phase) // 10 * 10 + phase
        changed = any(at - 10 < time <= at for request in requests for time in request)
        gauge = [open_now(sum(start <= at < end for start, end in requests))] if changed or not drops else []
        scrapes.append([counted(sum(end <= at for _, end in requests)), *gauge])
    assert 5 * states(*scrapes, began=30).index("quiet") > max(end for _, end in requests)
