"""Export files, which people pass around. Anyone can give one a valid chain, so events are altered under one too."""

import io
import json
from dataclasses import replace

import pytest
import zstandard
from hypothesis import strategies as st

from rayledger_query.ledger import ChainQuery, EventQuery, ObjectQuery, SnapshotQuery
from rayledger_runtime.errors import UserError
from rayledger_storage.exports import format
from rayledger_storage.file import open_ledger
from tests.support.fuzzing import json_values, within
from tests.support.programs import CHECKOUT

TEXTS = st.sampled_from(
    ["", "a", "\0", "\ud800", "a" * 5000, "1:1", "0:0", f"{2**63}:1", "\u0663:1", "2026-03-01T14:00:00", "=", "Pod"]
    + [f"{day}T00:00:00{zone}" for day in ("0001-01-01", "1970-01-01", "9999-12-31") for zone in ("+23:59", "-23:59")]
)
VALUES = TEXTS | st.sampled_from([0, -1, 2**63, 2**64, 1e308, [1, 1], [2**64, -1]]) | json_values(TEXTS, TEXTS, most=3)
PLACES = st.integers(0, 10**6)


@pytest.fixture(scope="module")
def sample():
    """The header, and the first event of each type."""
    records = {}
    for name in ("export-1.rayledger", "export-1-narrowed.rayledger"):
        with (CHECKOUT / "tests/fixtures" / name).open("rb") as file:
            reading = format.ExportReader(file, name)
            for record in reading.records():
                records.setdefault(record.decode().event.type, record)
    first = next(iter(records.values())).position
    places = (first._replace(sequence=1000 * number) for number in range(1, 100))
    return reading.header, [
        replace(each, position=place) for each, place in zip(records.values(), places, strict=False)
    ]


@pytest.fixture
def read(tmp_path):
    """How many events the file holds, or None if it is refused."""

    def run(content, seconds=3, megabytes=16):
        (tmp_path / "export").write_bytes(content)
        try:
            with within(seconds, megabytes), open_ledger(tmp_path / "export", None) as reader:
                reader.objects(ObjectQuery()), reader.snapshot(SnapshotQuery())
                assert reader.head().model_dump_json() and reader.chain(ChainQuery()).fault is None
                return len([record.decode() for record in reader.events(EventQuery()).events])
        except UserError as error:
            assert len(str(error)) < 500
            return None

    return run


def written(header, records):
    format.write(file := io.BytesIO(), header, records)
    return file.getvalue()


def plain(export):
    return zstandard.ZstdDecompressor().decompressobj().decompress(export)


def altered(document, place, value):
    """With one value replaced, among those of the top three levels."""

    def places(holder, depth):
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            yield holder, key
            if depth and isinstance(holder[key], dict | list):
                yield from places(holder[key], depth - 1)

    found = list(places(document, 2))
    holder, key = found[place % len(found)]
    holder[key] = value
    return json.dumps(document, separators=(",", ":")).encode()


def test_damaged_bytes_are_refused_or_change_no_event(fuzz, sample, read):
    whole = written(*sample)
    assert read(whole, seconds=20, megabytes=64) == len(sample[1]) > 8

    def check(content, place, removed, added):
        at = place % len(content)
        assert read(content[:at] + added + content[at + removed :]) in (None, len(sample[1]))

    forms = st.booleans().map(lambda compressed: whole if compressed else plain(whole))
    fuzz(check, forms, PLACES, st.sampled_from([0, 1, 7, 900, 10**6]), st.binary(max_size=3), examples=40)


def test_any_value_in_any_line_is_refused_or_read(fuzz, sample, read):
    lines = plain(written(sample[0], sample[1][:2])).splitlines()

    def check(number, place, value):
        front, mark, event = lines[number].partition(format.EVENT)
        line = altered(json.loads(front + b"}" if mark else front), place, value)
        line = line[:-1] + mark + event if mark else line
        assert read(b"\n".join([*lines[:number], line, *lines[number + 1 :]])) in (None, 2)

    fuzz(check, st.integers(0, len(lines) - 1), PLACES, VALUES, examples=40)


def test_any_event_under_a_valid_chain_is_refused_or_read(fuzz, sample, read):
    header, records = sample

    def check(number, place, value):
        forged = replace(records[number], raw=altered(json.loads(records[number].raw), place, value))
        assert read(written(header, [*records[:number], forged, *records[number + 1 :]])) in (None, len(records))

    fuzz(check, st.integers(0, len(records) - 1), PLACES, VALUES, examples=15)


@pytest.mark.parametrize("filler", [pytest.param(b"\n", marks=pytest.mark.full), b"{}\n", b" ", b"a", b"["])
def test_a_small_file_that_expands_without_end_is_refused_soon(sample, read, filler):
    with zstandard.ZstdCompressor().stream_writer(bomb := io.BytesIO(), closefd=False) as out:
        out.write(plain(written(sample[0], [])).splitlines(keepends=True)[0])
        for _ in range(300):
            out.write(filler * ((1 << 20) // len(filler)))
    assert len(bomb.getvalue()) < 100_000
    assert read(bomb.getvalue(), seconds=15, megabytes=200) is None
