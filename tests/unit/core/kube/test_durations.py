from datetime import timedelta

import pytest

from rayledger_core.kube.durations import parse_duration

READ = {
    "0": 0,
    "500ms": 0.5,
    "1500us": 0.0015,
    "1500µs": 0.0015,
    "2000ns": 0.000002,
    ".5h": 1800,
    "1.5h": 5400,
    "+1h30m": 5400,
    "1h 30m": 5400,
    " 1 h 30 m ": 5400,
    "-1m": -60,
    "1d": 86400,
    "2W": 14 * 86400,
    "30min": 1800,
    "30 Minutes": 1800,
    "1 hour, 5 secs": 3605,
    "2 days and 3 hrs": 51 * 3600,
}


@pytest.mark.parametrize("need_unit", [False, True])
@pytest.mark.parametrize(("text", "seconds"), READ.items())
def test_what_is_read(text, seconds, need_unit):
    assert parse_duration(text, need_unit=need_unit) == timedelta(seconds=seconds)


@pytest.mark.parametrize("text", ["1M", "3 M", "1d2M"])
def test_a_capital_m_is_unclear(text):
    with pytest.raises(ValueError, match="minutes or months"):
        parse_duration(text)


@pytest.mark.parametrize("text", ["1mm", "1y", "1 month", "1 5m", "1,5h", "1h,30", "1..5h", "--1m", "٣m", "1e3s", "m"])
def test_what_is_refused_is_not_quoted(text):
    with pytest.raises(ValueError, match=r"^expected a duration with its unit, such as 30s, 5m or 1h30m$"):
        parse_duration(text)


def test_only_annotations_take_a_bare_number():
    assert parse_duration("90") == timedelta(seconds=90)
    with pytest.raises(ValueError, match="with its unit"):
        parse_duration("90", need_unit=True)


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("1h30m", 5400), ("1.5s", 1.5), ("250ms", 0.25), ("-1m", -60)]
)
def test_the_forms_of_kuberays_annotations(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize("text", ["", "1y", "1.5", "h", "1m30", "9" * 18 + "h"])
def test_what_is_not_a_duration(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)
