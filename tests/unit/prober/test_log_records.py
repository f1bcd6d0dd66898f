"""Finding errors in Ray's logs, and reading its autoscaler's report."""

import json
from datetime import UTC, datetime, timedelta

from rayledger_prober.autoscaler_report import AutoscalerReport
from rayledger_prober.inspection.fields import ERROR_LENGTH, condensed
from rayledger_prober.inspection.log_records import MAX_RECORDS, notable_records

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
TRACEBACK = 'Traceback (most recent call last):\n  File "/apps/a.py", line 3, in f\n    x[k]\nKeyError: {}'


def records(*lines, offset=0):
    return notable_records("\n".join(lines), timedelta(hours=offset))


def test_repeats_of_an_error_count_once_with_the_latest_time():
    lines = (f"ERROR 2026-03-01 12:00:0{n},000 id{n} -- Request failed.\n{TRACEBACK.format('ab'[n])}" for n in (0, 1))
    [record] = records(*lines, "INFO 2026-03-01 12:00:02,000 -- GET / 500")
    assert (record.logged_at, record.text[-11:]) == (NOON + timedelta(seconds=1), "KeyError: b")


def test_warnings_do_not_push_an_error_out():
    warnings = (f"2026-03-01 12:00:01,000\tWARNING a.py:1 -- {letter}" for letter in "abcdefgh")
    found = records("[2026-03-01 12:00:00,000 E 1 1] (raylet) /tmp/ray is over 95% full", *warnings)
    assert [each.level for each in found] == ["error"] + ["warning"] * (MAX_RECORDS - 1)


def test_a_log_in_json_is_read():
    fields = {"levelname": "ERROR", "asctime": "2026-03-01 21:00:00,000", "message": "Request failed."}
    [record] = records(json.dumps(fields | {"exc_text": TRACEBACK.format(1)}), offset=9)
    assert (record.logged_at, record.text[-11:]) == (NOON, "KeyError: 1")


def test_a_crash_keeps_what_was_printed_before_it():
    heading = "[2026-03-01 12:00:00,000 E 6 6] logging.cc:496:"
    [record] = records("terminate called: std::bad_alloc", f"{heading} *** SIGABRT received", f"{heading} PC: @ 0x7")
    assert record.logged_at == NOON and "bad_alloc" in record.text and "PC: @" in record.text


def test_a_long_chain_of_tracebacks_keeps_its_first_exception_and_the_users_frames():
    frames = '  File "/lib/site-packages/ray/serve/replica.py", line 1, in call\n    await call()\n    ^^^^^^\n' * 60
    one = TRACEBACK.replace("):\n", f"):\n{frames}")
    text = condensed(f"{one.format('first')}\n\nDuring handling of the above exception:\n\n{one.format('last')}")
    assert len(text) < ERROR_LENGTH and "KeyError: first" in text and text.count("/apps/a.py") == 2


def report(text):
    return AutoscalerReport({"data": {"clusterStatus": text}})


def test_the_heads_time_zone_is_taken_only_from_a_fresh_report():
    assert report("== Autoscaler status: 2026-03-01 17:29:56.1 ==").utc_offset(NOON) == timedelta(hours=5.5)
    assert report("== Autoscaler status: 2026-03-01 11:53:00.1 ==").utc_offset(NOON) is None
    assert report("No cluster status.").utc_offset(NOON) is None


def test_the_autoscalers_launches_requests_and_error_are_read(masker):
    text = (
        "Pending:\n 10.0.0.1: gpu, waiting\n small, 2 launching\nRecent failures:\n"
        " gpu: LaunchFailed (latest_attempt: 12:00:01)\n\nResources\n---\nTotal Usage:\n"
        " 1.0/4.0 CPU (1.0 used of 2.0 reserved in placement groups)\n 1.23GiB/2.00GiB memory\n\n"
        "From request_resources:\n {'CPU': 1.0}: 9 from request_resources()\nPending Demands:\n (no resource demands)\n"
        "The autoscaler failed with the following error:\nKeyError"
    )
    capacity = report(text).capacity(masker)
    assert [(each.group, each.state) for each in capacity.launches] == [
        ("gpu", "pending"),
        ("small", "pending"),
        ("gpu", "failed"),
    ]
    assert (capacity.total, capacity.used) == ({"CPU": 4, "memory": 2 << 30}, {"CPU": 1, "memory": 1.3e9})
    assert ([each.count for each in capacity.requested], capacity.error) == ([9], "KeyError")
