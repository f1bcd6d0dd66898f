"""Quantities, durations and typed times."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from fractions import Fraction

from hypothesis import strategies as st

from rayledger_core.kube import quantities
from rayledger_core.kube.durations import parse_duration
from rayledger_core.reports.times import BadTime, Calendar
from rayledger_query.times import readable, rfc3339
from tests.support.fuzzing import phrases, stretched, within

NUMBERS = ("0", "1", "9", "59", "9" * 18, "9" * 400, ".", "-", "+", " ", "_", "\n", "\u0663", "\u00b2", "inf", "nan")
QUANTITY = (*NUMBERS, "e", "E", "e99", "e-99", "m", "k", "M", "Ki", "Ei", "i")
DURATION = (*NUMBERS, "ns", "us", "\u00b5s", "ms", "s", "m", "h", "d")
TIME = (*DURATION, "w", "ago", "now", ":", "T", "Z", " UTC", "W", "23:59", "0001-01-01", "2026-03-01", "9999-12-31")
NOW = datetime(2026, 3, 1, 14, 0, tzinfo=UTC)


def texts(words):
    return phrases(*words, most=6) | stretched(*words, length=5000)


def test_anything_is_a_quantity_or_none(fuzz):
    def check(value):
        with within(0.5, 4):
            value = value if isinstance(value, int | float) else str(value)
            amount, total = quantities.parse(value), quantities.total([(value, 3)])
        assert (total == "0") if not amount else isinstance(amount, Fraction)

    fuzz(check, texts(QUANTITY) | st.floats() | st.integers() | st.integers(0, 9999).map(lambda n: 10**n), examples=300)


def test_a_quantity_survives_being_written(fuzz):
    def check(number, suffix, binary):
        amount = quantities.parse(f"{number}{suffix}")
        assert quantities.parse(quantities.render(amount, binary=binary)) == amount

    suffixes = st.sampled_from(["n", "u", "m", "", "k", "G", "E", "Ki", "Gi", "Ei", "e3", "e-9", ".5Mi"])
    fuzz(check, st.integers(-(10**15), 10**15), suffixes, st.booleans(), examples=100)


def test_anything_is_a_duration_or_a_value_error(fuzz):
    def check(text):
        with within(1, 16), suppress(ValueError):
            assert abs(parse_duration(str(text))) <= timedelta(days=293 * 365)

    fuzz(check, texts(DURATION), examples=150)


def test_a_duration_is_the_sum_of_its_parts(fuzz):
    def check(hours, minutes, seconds):
        text, expected = f"{hours}h{minutes}m{seconds}s", timedelta(hours=hours, minutes=minutes, seconds=seconds)
        assert parse_duration(text) == NOW - Calendar(NOW).moment("--since", text) == expected

    fuzz(check, *[st.integers(0, 10**5)] * 3, examples=50)


def test_anything_is_a_time_that_can_be_printed_or_an_error_that_names_the_flag(fuzz):
    def check(text):
        try:
            with within(1, 16):
                moment = Calendar(NOW).moment("--since", str(text))
        except BadTime as error:
            assert str(error).startswith("--since") and len(str(error)) < 300
        else:
            assert readable(moment)
            assert Calendar(NOW).moment("--since", rfc3339(moment)) == moment

    offsets = st.sampled_from(["", "Z", "+23:59", "-23:59"])
    dates = st.builds(lambda time, offset: time.isoformat() + offset, st.datetimes(), offsets)
    fuzz(check, texts(TIME) | dates, examples=300)
