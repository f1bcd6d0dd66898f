import time
from datetime import datetime

import pytest

from rayledger.times import parse_moment, rfc3339, zone
from rayledger_proto.base import Position
from rayledger_runtime.errors import UserError

NOW = datetime.fromisoformat("2026-03-01T14:00:00Z")


@pytest.fixture(autouse=True)
def an_hour_east(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("now", "2026-03-01T14:00:00"),
        ("1h30m", "2026-03-01T12:30:00"),
        ("2d ago", "2026-02-27T14:00:00"),
        ("14:05", "2026-03-01T13:05:00"),
        ("9:05:07", "2026-03-01T08:05:07"),
        ("23:50", "2026-02-28T22:50:00"),
        ("13:05Z", "2026-03-01T13:05:00"),
        ("2026-03-01 14:05", "2026-03-01T13:05:00"),
        ("2026-03-01 14:05:00 UTC", "2026-03-01T14:05:00"),
        ("2026-03-01 14:05:00 CET", "2026-03-01T13:05:00"),
        ("2026-03-01T14:05:00-05:00", "2026-03-01T19:05:00"),
    ],
)
def test_times_are_read_as_people_mean_them(text, meant):
    assert rfc3339(parse_moment(text, "--at", NOW)).startswith(meant)


def test_a_position_is_not_a_time_of_day():
    assert parse_moment("1772373000000000:14", "--at", NOW) == Position(1772373000000000, 14)


@pytest.mark.parametrize("text", ["", "30", "25:00", "noon", "99999999999d", "2026-13-01", "0001-01-01", "1:2:3:4"])
def test_anything_else_is_refused_with_examples(text):
    with pytest.raises(UserError, match=r"--at .* 30m"):
        parse_moment(text, "--at", NOW)


def test_the_zone_is_named():
    assert zone(NOW) == "CET (UTC+01:00)"
