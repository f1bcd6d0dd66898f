"""Schedules, by examples and beside robfig/cron itself."""

import json
import os
import random
import shutil
import subprocess
import zoneinfo
from datetime import UTC, datetime, timedelta

import pytest

from rayledger_core.ray import schedules, time_zones
from tests.support.programs import CHECKOUT

ZONES = ["UTC", "America/New_York", "Europe/Berlin", "Europe/Dublin", "Asia/Kolkata", "Asia/Kathmandu"]
ZONES += ["Australia/Sydney", "America/St_Johns", "Pacific/Kiritimati", "Pacific/Pago_Pago"]
FIELDS = [(0, 59, []), (0, 23, []), (1, 31, []), (1, 12, ["jan", "Feb", "MAR", "oct", "nov"]), (0, 6, ["sun", "Fri"])]
ODD = [
    *("@yearly", "@annually", "@monthly", "@weekly", "@daily", "@midnight", "@hourly", "@reboot", "@Daily", "@daily "),
    *(f"@every {each}" for each in ("1h30m", "90s", "1.5h", ".5m", "1.m", "0", "-1h", "+2m", "1500ms", "1d", "1", "")),
    *("@every 1h ", "@every 1h 5m", "@every 9999999h", "@every 1H", "@every 2us", "@every 0.7m", "@every 4.1m"),
    *("", " @daily", "* * * *", "* * * * * *", " 0\t0 * * * ", "0 0 30 2 *", "0 0 29 2 *", "0 0 , * 1", "0 0 L * *"),
    *("*-5 * * * *", "+5 * * * *", "1,,2, * * * *", "1-2-3 * * * *", "*/2/2 * * * *", "*/ * * * *", "0 0 * * 1#2"),
]


def ticks(text, after, count, zone="UTC"):
    schedule, found = schedules.parse(text, time_zones.named(zone)), []
    while len(found) < count and (after := schedule.next(after)):
        found.append(after)
    return found


@pytest.mark.parametrize(
    ("text", "zone", "after", "expected"),
    [
        ("0 0 13 * fri", "UTC", "01-08 00:00", ["01-09 00:00", "01-13 00:00", "01-16 00:00"]),
        ("0 0 */10 * fri", "UTC", "01-08 00:00", ["01-09 00:00", "01-11 00:00"]),
        ("0 0 ? * fri", "UTC", "01-08 00:00", ["01-09 00:00", "01-16 00:00"]),
        ("50/5 3 * * *", "Asia/Kolkata", "01-08 00:00", ["01-08 22:20", "01-08 22:25", "01-09 22:20"]),
        ("@every 1h30m", "Asia/Kolkata", "01-08 00:07", ["01-08 01:37", "01-08 03:07"]),
        ("30 2 * * *", "America/New_York", "03-07 00:00", ["03-07 07:30", "03-09 06:30"]),
        ("30 1 * * *", "America/New_York", "11-01 00:00", ["11-01 05:30", "11-01 06:30", "11-02 06:30"]),
        # robfig/cron misses these, after a change of half an hour and after one at midnight.
        ("0 3 * * *", "Australia/Lord_Howe", "10-03 00:00", ["10-03 16:00", "10-04 16:00"]),
        ("0 12 * * fri", "Africa/Cairo", "04-20 00:00", ["04-24 09:00"]),
    ],
)
def test_ticks(text, zone, after, expected):
    found = ticks(text, datetime.fromisoformat(f"2026-{after}Z"), len(expected), zone)
    assert [f"{each:%m-%d %H:%M}" for each in found] == expected


def test_zones_need_no_files_of_the_host():
    zoneinfo.reset_tzpath([])
    try:
        assert time_zones.named("Africa/Nairobi").utcoffset(datetime(2026, 1, 1)) == timedelta(hours=3)  # noqa: DTZ001
    finally:
        zoneinfo.reset_tzpath()
    assert [time_zones.named(name) for name in ("../zones", "Europe", "europe/paris", "__init__.py")] == [None] * 4


def random_schedule(draw):
    def part(low, high, words):
        def value():
            return draw.choice(words) if words and draw.random() < 0.3 else str(draw.randint(low, high + rare()))

        span = draw.choice(("*", "*", "?", value(), value(), f"{low}-{value()}", f"{value()}-{high}"))
        return span + (f"/{draw.randint(1 - rare(), 9)}" if draw.random() < 0.25 else "")

    def rare():
        return int(draw.random() < 0.2)

    return " ".join(",".join(part(*field) for _ in range(draw.choice((1, 1, 1, 2)))) for field in FIELDS)


def test_the_latest_tick_is_the_one_that_stepping_reaches():
    draw, start = random.Random(1), datetime(2026, 3, 1, tzinfo=UTC)
    for text in ["@every 7m", "* * * * *", "* 2 * * *", "0 0 1 * *", "*/20 9-17 * * mon-fri"] * 4:
        found = ticks(text, start, draw.randint(2, 200), "Europe/Berlin")
        schedule = schedules.parse(text, time_zones.named("Europe/Berlin"))
        assert schedule.latest(found[0], found[-1]) == found[-1]
        assert schedule.latest(found[0], found[-1] - timedelta(seconds=0.5)) == found[-2]


@pytest.fixture
def robfig(tmp_path):
    """`ROBFIG_CRON` names the program, if it is built already."""
    if not (program := os.environ.get("ROBFIG_CRON")):
        if not shutil.which("go"):
            pytest.skip("needs Go")
        program = tmp_path / "robfig"
        subprocess.run(
            ["go", "build", "-buildvcs=false", "-o", program], cwd=CHECKOUT / "tests/support/robfig", check=True
        )

    def ask(questions):
        lines = subprocess.check_output([program], input="\n".join(map(json.dumps, questions)), text=True, timeout=100)
        return map(json.loads, lines.splitlines())

    return ask


@pytest.mark.full
def test_it_accepts_and_ticks_as_robfig_cron_does(robfig):
    draw, questions = random.Random(int(os.environ.get("FUZZ_SEED", "0"))), []
    for text in [*ODD, *(random_schedule(draw) for _ in range(3000))]:
        month, day = draw.choice(((3, 7), (3, 28), (4, 4), (10, 3), (10, 24), (10, 31), (draw.randint(1, 12), 28)))
        after = int(datetime(2026, month, day, tzinfo=UTC).timestamp()) + draw.randrange(2 * 86400)
        questions.append({"Schedule": text, "Zone": draw.choice(ZONES), "After": after, "Count": 8})
    accepted = 0
    for question, expected in zip(questions, robfig(questions), strict=True):
        try:
            found = ticks(question["Schedule"], datetime.fromtimestamp(question["After"], UTC), 8, question["Zone"])
            accepted += 1
        except schedules.ScheduleError:
            found = None
        assert (found and [int(each.timestamp()) for each in found]) == expected, question
    assert 2000 < accepted < len(questions) - 100
