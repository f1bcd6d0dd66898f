"""Reading Serve's metrics: the formats of each Ray, and the traps of running totals."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from rayledger_core.ray.requests import figures_of, merged
from rayledger_prober.requests.counters import MAX_APPS, OTHER_APPS, Periods, PodCounters
from rayledger_prober.requests.exposition import MAX_SERIES, read_series
from rayledger_prober.transport import NoAnswer
from tests.support.serve_metrics import counted, line

START = datetime(2026, 3, 1, tzinfo=UTC)


def periods(*scrapes, from_zero=False, apart=5):
    counters, maker, found = PodCounters(from_zero=from_zero), Periods(), []
    for index, lines in enumerate(scrapes):
        now = START + timedelta(seconds=apart * index)
        risen = counters.advance(read_series("\n".join(lines).encode()), now)
        found.append(maker.of(risen + counters.gauges, now, now))
    return found


def totals(found):
    return [figures_of([each]).total for each in found]


@pytest.mark.parametrize(
    ("name", "status", "expected"),
    [
        ("num_http_requests", "disconnection", ("http", "499")),
        ("num_http_requests", "timeout", ("http", "408")),
        ("num_grpc_requests", "StatusCode.INTERNAL", ("grpc", "INTERNAL")),
        ("num_http_requests_total", "500", ("http", "500")),
        ("num_grpc_requests_total", "CANCELLED", ("grpc", "CANCELLED")),
    ],
)
def test_the_names_and_statuses_of_each_release(name, status, expected):
    [period] = periods([line(name, 7, application="a", status_code=status)], from_zero=True)
    [row] = period.apps
    assert (row.protocol, row.statuses, figures_of([period]).failed) == (expected[0], {expected[1]: 7}, 7)


def test_a_counter_with_two_names_counts_once():
    labels = {"application": "a", "status_code": "200"}
    both = [line("num_http_requests", 7, **labels), line("num_http_requests_total", 7, **labels)]
    assert totals(periods(both, from_zero=True)) == [7]


def test_health_checks_are_left_out_and_unknown_paths_kept_apart():
    lines = [counted(9, "", "200"), counted(9, "", "503"), counted(2, "", "404")]
    [period] = periods(lines, from_zero=True)
    assert [(row.app, row.statuses) for row in period.apps] == [("", {"404": 2})] and not figures_of([period]).total


def test_the_first_scrape_is_a_baseline_and_a_later_series_counts_from_zero():
    found = periods([counted(900)], [counted(905), counted(3, status="500")])
    assert totals(found) == [0, 8] and figures_of(found).failed == 3


def test_a_restarted_proxy_and_a_reset_counter():
    new = counted(4, WorkerId="second")
    assert totals(periods([counted(900)], [counted(900), new], [new], [counted(2)])) == [0, 4, 0, 2]


def test_a_series_that_is_missing_for_a_while_is_not_counted_again():
    assert totals(periods([counted(900)], [], [counted(910, new_label="")])) == [0, 0, 10]


def test_a_replicas_gauge_that_one_scrape_misses_is_held_but_not_for_ever():
    found = periods([line("replica_processing_queries", 3, application="a", deployment="d")], [], [], [], apart=8)
    assert [sum(load.running for load in each.deployments) for each in found] == [3, 3, 3, 0]


def test_open_requests_that_ray_stops_showing_are_still_open_until_it_shows_others():
    first, second = line("num_ongoing_http_requests", 4), line("num_ongoing_http_requests", 1, WorkerId="second")
    assert [each.open["http"] for each in periods([first], [], [], [second], apart=60)] == [4, 4, 4, 1]


def test_open_requests_are_forgotten_once_no_replica_runs_one():
    counters = PodCounters(from_zero=True)
    counters.advance(read_series(line("num_ongoing_http_requests", 4).encode()), START)
    counters.forget_old_gauges(START + timedelta(seconds=10))
    assert counters.gauges.total() == 4
    counters.forget_old_gauges(START + timedelta(seconds=30))
    assert not counters.gauges


def test_latency_is_by_bucket_and_of_successes_only():
    buckets = [
        line("http_request_latency_ms_bucket", count, application="a", status_code=status, le=bound)
        for status in ("200", "500")
        for bound, count in (("10.0", 6), ("100.0", 6), ("2000.0", 9), ("+Inf", 10))
    ]
    [period] = periods([counted(10), *buckets], from_zero=True)
    assert period.apps[0].latency == {"10": 6, "2000": 3, "+Inf": 1}
    assert figures_of([period]).quantile_seconds(0.9) == 2


def test_names_are_text_and_their_number_is_bounded():
    odd = 'a"} 9\nray_serve_num_http_requests{'
    [period] = periods([counted(50, odd), *(counted(1, f"app{n}") for n in range(200))], from_zero=True)
    names = {row.app for row in period.apps}
    assert {odd, OTHER_APPS} <= names and len(names) == MAX_APPS + 1 and figures_of([period]).total == 250


def test_too_many_series_are_an_error_and_not_a_wrong_count(monkeypatch):
    assert MAX_SERIES > 1000
    monkeypatch.setattr("rayledger_prober.requests.exposition.MAX_SERIES", 10)
    with pytest.raises(NoAnswer, match="more than 10 series"):
        read_series("\n".join(counted(1, route=str(n)) for n in range(11)).encode())


def test_lines_that_are_no_series_count_towards_the_limit(monkeypatch):
    monkeypatch.setattr("rayledger_prober.requests.exposition.MAX_SERIES", 10)
    with pytest.raises(NoAnswer, match="more than 10 series"):
        read_series("\n".join(counted(1, status="none", route=str(n)) for n in range(100)).encode())


def test_labels_that_keep_changing_do_not_grow_a_period_or_the_prober(monkeypatch):
    monkeypatch.setattr("rayledger_prober.requests.counters.MAX_SERIES", 50)

    def scrape(n):
        word = "".join(chr(ord("A") + int(digit)) for digit in f"{n:03}")
        return [
            counted(1, "a", str(200 + n)),
            counted(1, "a", word),
            line("http_request_latency_ms_bucket", 1, application="a", status_code="200", le=str(n)),
            line("deployment_error_counter", 1, application="a", deployment=word),
            line("deployment_queued_queries", 1, application="a", deployment=word),
        ]

    whole = merged(periods(*map(scrape, range(300)), from_zero=True))
    [row] = whole.apps
    assert len(row.statuses) < 40 and len(row.latency) < 40 and len(whole.deployments) < 110
    assert sum(row.statuses.values()) == 600

    counters = PodCounters(from_zero=True)
    for n in range(300):
        counters.advance(read_series(scrape(n)[-1].encode()), START + timedelta(seconds=5 * n))
    assert counters.gauges.total() <= 50


def test_statuses_that_mean_a_failure_keep_their_names_among_many():
    found = periods([counted(1, "a", str(n)) for n in range(200, 260)], [counted(1, "a", "499")], from_zero=True)
    assert found[1].apps[0].statuses == {"499": 1}


def test_a_damaged_line_costs_only_itself():
    rng, good = random.Random(1), counted(5, "good")
    for _ in range(500):
        text = bytearray(counted(7, "other").encode())
        for _ in range(rng.randint(1, 4)):
            text[rng.randrange(len(text))] = rng.choice(b'{}",=\\ \n\xff#N-')
        found = Counter({series.key.app: value for series, value in read_series(text + b"\n" + good.encode()).items()})
        assert found["good"] == 5
    assert not read_series(f"{counted('NaN')}\n{counted(-1)}\n{counted('+Inf')}".encode())
