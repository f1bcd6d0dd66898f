"""The file: JSON lines under zstd. A header, a line for each event and each chunk of a log, and a line that ends it.

Every later release must read what this writes, so a change of meaning needs a new VERSION.
"""

import io
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from hashlib import sha256
from itertools import chain as concatenated
from itertools import islice
from typing import IO, NamedTuple

import orjson
import zstandard

from rayledger_proto.base import Json, Position
from rayledger_proto.logs import LogChunk
from rayledger_query.ledger import MAX_INTEGER, Damaged, ExportHeader, RawEvent
from rayledger_runtime.errors import UserError
from rayledger_storage import chain

FORMAT = "rayledger-export"
VERSION = 2
VERSION_WITHOUT_LOGS = 1
"""Written whenever it is enough, so that earlier releases can read the file."""
OPENING = b'{"format":"rayledger-'
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
LOG = b'{"log":'
EVENT = b',"event":'

MAX_LINE = 16 << 20
MAX_EVENTS = 5_000_000
MAX_RATIO = 1000
ALWAYS_ALLOWED = 256 << 20
WINDOW_LOG = 27
# zstd cannot expand this much input to more than 32 MiB.
READ_BYTES = 1024
NOT_BLANK = re.compile(rb"\S")


class ExportSummary(NamedTuple):
    events: int
    hash: str
    log_chunks: int = 0


def write(
    file: IO[bytes], header: ExportHeader, records: Iterable[RawEvent], logs: Iterable[LogChunk] = ()
) -> ExportSummary:
    chunks = iter(logs)
    first_chunk = list(islice(chunks, 1))
    version, logged, digest = VERSION if first_chunk else VERSION_WITHOUT_LOGS, 0, sha256()
    parameters = zstandard.ZstdCompressionParameters.from_level(9, window_log=25, enable_ldm=True, write_checksum=True)
    count, last = 0, chain.ORIGIN
    with zstandard.ZstdCompressor(compression_params=parameters).stream_writer(file, closefd=False) as out:
        out.write(orjson.dumps({"format": FORMAT, "version": version, **header.model_dump(mode="json")}) + b"\n")
        for count, record in enumerate(records, 1):
            if count > MAX_EVENTS:
                raise UserError(
                    f"an export holds at most {MAX_EVENTS:,} events", "narrow it with --since, --until or -n"
                )
            last = chain.link(last, record.position, record.raw)
            out.write(_line(replace(record, hash=last.hex())))
        for chunk in concatenated(first_chunk, chunks):
            digest.update(line := LOG + chunk.model_dump_json().encode() + b"}")
            out.write(line + b"\n")
            logged += 1
        of_logs = {"logs_hash": digest.hexdigest()} if logged else {}
        out.write(orjson.dumps({"end": True, "events": count, "hash": last.hex(), **of_logs}) + b"\n")
    return ExportSummary(count, last.hex(), logged)


def _line(record: RawEvent) -> bytes:
    fields = {"position": str(record.position), "time": record.time, "hash": record.hash}
    if record.readable and b"\n" not in record.raw:
        return orjson.dumps(fields, option=orjson.OPT_UTC_Z)[:-1] + EVENT + record.raw + b"}\n"
    return orjson.dumps(fields | {"base64": b64encode(record.raw).decode()}, option=orjson.OPT_UTC_Z) + b"\n"


class ExportReader:
    """Reads an export once, checking its chain on the way."""

    def __init__(self, file: io.BufferedReader, name: str) -> None:
        self._file, self._name = file, name
        self._lines = self._split(self._chunks())
        self._logs_hash, self._has_logs = sha256(), False
        self.header = self._header(next(self._lines, b""))

    def _header(self, line: bytes) -> ExportHeader:
        fields = _object(line.removeprefix(b"\xef\xbb\xbf"))
        if fields.get("format") != FORMAT:
            raise UserError(
                f"{self._name} is neither an export nor a SQLite ledger, or its start is damaged", "check --ledger"
            )
        if isinstance(version := fields.get("version"), int) and version > VERSION:
            raise UserError(f"{self._name} is from a later release (export format {version})", "upgrade rayledger")
        try:
            return ExportHeader.model_validate(fields)
        except (ValueError, OverflowError):
            raise self._damaged("its header cannot be read") from None

    def records(self, on_log: Callable[[LogChunk], None] = lambda _: None) -> Iterator[RawEvent]:
        count, last = 0, chain.ORIGIN
        reached: dict[int, int] = {}
        for line in self._lines:
            if line.startswith(b'{"end"'):
                self._check_end(_object(line), count, last)
                return
            if line.startswith(LOG):
                on_log(self._log_chunk(line))
                continue
            record = self._record(line, count + 1)
            count, last = count + 1, chain.link(last, record.position, record.raw)
            if record.hash != last.hex():
                raise Damaged(record.position, "its hash does not follow from its content and the event before it")
            if record.position.sequence - max(1, record.omits) < reached.get(record.position.stream, 0):
                raise Damaged(record.position, "it is out of order")
            if count > MAX_EVENTS:
                raise self._too_large(f"it holds over {MAX_EVENTS:,} events")
            reached[record.position.stream] = record.position.sequence
            yield record
        raise self._truncated()

    def _record(self, line: bytes, number: int) -> RawEvent:
        # The event's bytes are sliced out and not encoded again, since its hash covers exactly those.
        front, found, raw = line.partition(EVENT)
        fields = _object(front + b"}" if found else line)
        try:
            position, time = Position.parse(fields["position"]), datetime.fromisoformat(fields["time"])
            if max(position) > MAX_INTEGER or time.tzinfo is None or not 1970 <= time.year < 9000:
                raise ValueError("out of range")
            return RawEvent(position, time, fields["hash"], raw[:-1] if found else b64decode(fields["base64"]), True)
        except (AttributeError, KeyError, TypeError, ValueError):
            raise self._damaged(f"event {number} cannot be read") from None

    def _log_chunk(self, line: bytes) -> LogChunk:
        self._logs_hash.update(line)
        self._has_logs = True
        try:
            return LogChunk.model_validate_json(line[len(LOG) : -1])
        except (ValueError, OverflowError):
            raise self._damaged("a part of a log cannot be read") from None

    def _check_end(self, end: Json, count: int, last: bytes) -> None:
        if not end:
            raise self._damaged("its last line cannot be read")
        if (end.get("events"), end.get("hash")) != (count, last.hex()):
            raise self._damaged(f"its {count} events do not lead to its last line, so the newest were removed")
        if end.get("logs_hash") != (self._logs_hash.hexdigest() if self._has_logs else None):
            raise self._damaged("its logs are not those that it was written with")
        if next(self._lines, None) is not None:
            raise self._damaged("something follows its last line")

    def _split(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        rest, begun = bytearray(), False
        for chunk in chunks:
            rest += chunk
            if b"\n" in chunk:
                # Line by line, skipping runs of blank ones in one step: one chunk can hold millions.
                at, end, begun = 0, rest.rindex(b"\n"), True
                while start := NOT_BLANK.search(rest, at, end):
                    at = rest.index(b"\n", start.start())
                    yield bytes(self._bounded(rest[start.start() : at]).strip())
                del rest[: end + 1]
            self._bounded(rest)
        if _object(bytes(rest)):
            yield bytes(rest).strip()
        elif rest.strip() and (begun or rest.startswith(OPENING)):
            raise self._truncated()

    def _bounded(self, line: bytearray) -> bytearray:
        if len(line) > MAX_LINE:
            raise self._too_large(f"it has a line of over {MAX_LINE >> 20} MiB")
        return line

    def _chunks(self) -> Iterator[bytes]:
        if not self._file.peek(4).startswith(ZSTD_MAGIC):
            yield from iter(lambda: self._file.read(1 << 16), b"")
            return
        frame = zstandard.ZstdDecompressor(max_window_size=1 << WINDOW_LOG).decompressobj()
        read = expanded = 0
        while not frame.eof:
            if not (compressed := self._file.read(READ_BYTES)):
                raise self._truncated()
            try:
                chunk = frame.decompress(compressed)
            except zstandard.ZstdError:
                raise self._damaged("it does not decompress") from None
            read, expanded = read + len(compressed), expanded + len(chunk)
            if expanded > max(ALWAYS_ALLOWED, MAX_RATIO * read):
                raise self._too_large(f"it expands to over {MAX_RATIO:,} times its size")
            yield chunk
        if frame.unused_data or self._file.read(1):
            raise self._damaged("something follows its end")

    def _truncated(self) -> UserError:
        return UserError(f"{self._name} is truncated: it ends before its last line", "copy or export it again")

    def _damaged(self, reason: str) -> UserError:
        return UserError(f"{self._name} is damaged: {reason}", "copy or export it again")

    def _too_large(self, reason: str) -> UserError:
        return UserError(f"{self._name} is refused: {reason}, which is beyond the limits of an export")


def _object(line: bytes) -> Json:
    try:
        value = orjson.loads(line)
    except orjson.JSONDecodeError:
        return {}
    return value if isinstance(value, dict) else {}
