import json
import subprocess
import sys
import time
from datetime import datetime, timedelta

import pytest

from rayledger_core.reports.times import BadTime, Calendar
from rayledger_proto.base import Position
from rayledger_query.times import position_in, rfc3339, zone
from tests.support.outages import run
from tests.support.programs import CHECKOUT

NOW = datetime.fromisoformat("2026-03-01T14:00:00Z")
EXPORT = CHECKOUT / "tests/fixtures/export-1.rayledger"


def at(text):
    return rfc3339(Calendar(NOW).moment("--at", text))


def stretch(since, until, now=NOW):
    return [rfc3339(each)[:19] for each in Calendar(now).stretch(("--since", "--until"), since, until, open_end=True)]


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
        ("2026-03-01 13:05:00 UTC", "2026-03-01T13:05:00"),
        ("2026-03-01 14:05:00 CET", "2026-03-01T13:05:00"),
        ("2026-02-01T14:05:00-05:00", "2026-02-01T19:05:00"),
        *(
            (text, "2026-03-01T13:30:00")
            for text in ("30min", "30 minutes", "-30m", "now-30m", "2:30pm", "14:30 UTC+1")
        ),
        ("2 hours ago", "2026-03-01T12:00:00"),
        ("500ms", "2026-03-01T13:59:59.5"),
        ("today", "2026-02-28T23:00:00"),
        ("Yesterday", "2026-02-27T23:00:00"),
        ("yesterday 2pm", "2026-02-28T13:00:00"),
        ("2pm", "2026-03-01T13:00:00"),
        ("Dec 25 17:07", "2025-12-25T16:07:00"),
        ("25/12/2025", "2025-12-24T23:00:00"),
        ("20260301", "2026-02-28T23:00:00"),
        ("1772373600", "2026-03-01T14:00:00"),
        ("1772373600000", "2026-03-01T14:00:00"),
    ],
)
def test_times_are_read_as_people_mean_them(text, meant):
    assert at(text).startswith(meant)


def test_a_position_is_not_a_time_of_day():
    assert position_in("1772373000000000:14") == Position(1772373000000000, 14)
    assert position_in("14:05") is None


def test_milliseconds_are_not_a_date_without_dashes():
    assert stretch("1h", "1801011200123")[1] == "2027-01-27T00:53:20"


@pytest.mark.parametrize(
    "text",
    [
        *("", "30", "25:00", "noon", "99999999999d", "2026-13-01", "0001-01-01", "1:2:3:4", "1h30", "+30m", "1 month"),
        *("2026", "2026-03", "260301", "26-03-01", "5 5", "monday 14:05", "14:05 5", "1" * 200),
    ],
)
def test_anything_else_is_refused_with_examples(text):
    with pytest.raises(BadTime, match=r"--at .* 30m"):
        at(text)


@pytest.mark.parametrize("text", ["1M", "3M ago", "01/02/2026", "1.2.2026", "14:05 PST"])
def test_what_has_two_meanings_is_refused(text):
    with pytest.raises(BadTime, match="is unclear"):
        at(text)


def test_the_future_is_refused():
    with pytest.raises(BadTime, match="in the future"):
        at("2026-03-02")


@pytest.mark.parametrize(
    ("since", "until", "now", "meant"),
    [
        ("2026-02-25", "2026-02-25", "14:00", ["2026-02-24T23:00:00", "2026-02-25T22:59:59"]),
        ("yesterday", "yesterday", "14:00", ["2026-02-27T23:00:00", "2026-02-28T22:59:59"]),
        ("01:00", "02:00", "00:25", ["2026-03-01T00:00:00", "2026-03-01T01:00:00"]),
        ("23:00", "02:00", "00:25", ["2026-02-28T22:00:00", "2026-03-01T01:00:00"]),
        ("14:00", "2026-02-20 15:00", "14:00", ["2026-02-20T13:00:00", "2026-02-20T14:00:00"]),
    ],
)
def test_both_ends_are_read_together(since, until, now, meant):
    assert stretch(since, until, datetime.fromisoformat(f"2026-03-01T{now}Z")) == meant


def test_ends_in_the_wrong_order_are_refused():
    with pytest.raises(BadTime, match="is later than --until"):
        stretch("14:05", "14:00")


def test_times_count_from_an_exports_end_and_stop_there():
    def ask(*arguments):
        return run(*arguments, "--ledger", EXPORT)

    end = datetime.fromisoformat(json.loads(ask("why", "rayservice/chat", "-o", "json")[1])["at"])
    (incident,) = (each for each in json.loads(ask("incidents", "-o", "json")[1]) if each["kind"] == "HeadStateLost")
    during = datetime.fromisoformat(incident["opened_at"]).astimezone()
    assert ask("why", "rayservice/chat", "--at", f"{during:%T.%f}")[1].startswith("DOWN")
    assert "Head died" in ask("timeline", "rayservice/chat", "--since", "30m")[1]
    assert incident["id"] in ask("incidents", "--since", f"{during:%F}", "--until", f"{during:%F}")[1]
    late = (end + timedelta(minutes=2)).astimezone()
    for command, flag in (("why", "--at"), ("show", "--at"), ("timeline", "--since"), ("incidents", "--until")):
        for text in (f"{late:%H:%M}", late.isoformat()):
            code, _, err = ask(command, "rayservice/chat", flag, text)
            assert code == 2 and "after the record's end" in err


def test_an_ordinary_command_loads_no_parser_of_dates_or_encodings():
    code = (
        "import sys, rayledger.commands.why, rayledger.commands.check; assert not {'dateutil', 'bs4'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_zone_is_named():
    assert zone(NOW) == "CET (UTC+01:00)"
