"""Finds the warnings, errors and tracebacks in the end of the log of one of Ray's processes."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Literal

from rayledger_core.kube import nested
from rayledger_prober.parsing import json_object

Level = Literal["warning", "error", "fatal"]

MAX_RECORDS = 4
LINES_BEFORE_CRASH = 20

_TIME = r"(?P<time>\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3})"
_LEVEL = r"(?P<level>DEBUG|INFO|WARNING|ERROR|CRITICAL)"
_HEADINGS = (
    re.compile(rf"\[{_TIME} (?P<level>[DIWEFC]) \d+ \d+\] "),  # Ray's C++.
    re.compile(rf"{_TIME}\s{_LEVEL} "),  # Its Python.
    re.compile(rf"{_LEVEL} {_TIME} "),  # Serve.
)
_LEVELS: dict[str, Level] = {"W": "warning", "E": "error", "F": "fatal", "C": "fatal"}
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_CRASH = re.compile(
    r"Traceback \(most recent call last\)|Fatal Python error|terminate called|\*\*\* SIG|Check failed"
    r"|^(?:ERROR|error): ",
    re.MULTILINE,
)
# What Ray logs as information, although it explains a fault.
_NOTABLE = re.compile(
    r"Spilled \d+ MiB|Shared memory store full|Out-of-disk|[Oo]bject store is full|Killing worker|above threshold"
    r"|No available node types|[Mm]ax number of (?:worker )?nodes reached|[Aa]ddress already in use"
)
# What a healthy Ray logs, and what reading its logs and state makes it log.
_NOISE = re.compile(
    r"DeprecationWarning|FutureWarning|GpuProfilingManager|Disconnecting client due to connection error"
    r"|failed to send SIGTERM to process group|Actor with name '.{0,300}' was not found|have not registered with GCS"
    r"|state_head\.py|log_agent\.py|has_creation_task_exception|has creation_task_exception|[Uu]sage stat|usage_lib"
    r"|[Gg]rafana|[Pp]rometheus healthcheck|default value for `|is deprecated|metrics exporter agent"
    r"|raylet_?client.{0,40}already disconnected|Failed to publish error: Raylet is terminated"
    r"|Handle GET /api/v0/logs|LogService/StreamLog"
)
_VARYING = re.compile(r"\b(?=[\w-]*\d)[\w-]+|#\w+|id='\w+'")


@dataclass(frozen=True)
class LogRecord:
    level: Level
    logged_at: datetime | None
    text: str

    @cached_property
    def fingerprint(self) -> int:
        """The same for the repeats of one error, which differ in their times, their ids and the data they quote."""
        lines = self.text.splitlines()
        if frames := [line for line in lines if line.startswith('  File "')]:
            return hash((*frames, lines[-1].partition(":")[0][:100]))
        return hash(_VARYING.sub("", lines[0][:400].rpartition(" -- ")[2]))


def notable_records(log: str, utc_offset: timedelta) -> list[LogRecord]:
    """The latest of each of a few different records, errors before warnings, in the order of the log."""
    latest: dict[int, LogRecord] = {}
    for level, time, text in _records(_COLOUR.sub("", log)):
        if (found := _level(level, text)) and not _NOISE.search(text.partition("\n")[0][:1000]):
            record = LogRecord(found, _moment(time, utc_offset), text.strip())
            latest.pop(record.fingerprint, None)
            latest[record.fingerprint] = record
    kept = sorted(latest.values(), key=lambda record: record.level != "warning")[-MAX_RECORDS:]
    return [record for record in latest.values() if record in kept]


def _level(level: str, text: str) -> Level | None:
    if level in _LEVELS:
        return _LEVELS[level]
    if not level:
        return "error" if _CRASH.search(text) else None
    first, _, rest = text.partition("\n")
    if _NOTABLE.search(first[:1000]):
        return "warning"
    # Ray's C++ quotes tracebacks that the state API has too.
    return "error" if not first.startswith("[") and _CRASH.search(rest) else None


def _records(log: str) -> Iterator[tuple[str, str, str]]:
    """The first letter of each record's level, its time and its text. Lines before the first heading have neither."""
    level, time = "", ""
    lines: list[str] = []
    for line in map(_from_json, log.splitlines()):
        found = next(filter(None, (heading.match(line) for heading in _HEADINGS)), None)
        # A crash's stack has a heading on every line.
        if found and not (level in ("E", "F", "C") and "logging.cc" in line[:80] and found["time"][:19] == time[:19]):
            # What a process printed just before a signal, such as a C++ exception, is part of its crash.
            if lines and (level or "*** SIG" not in line):
                yield level, time, "\n".join(lines)
                lines = []
            level, time, lines = found["level"][0], found["time"], lines[-LINES_BEFORE_CRASH:]
        lines.append(line)
    if lines:
        yield level, time, "\n".join(lines)


def _from_json(line: str) -> str:
    """Serve and Ray can be set to log in JSON."""
    if not (line.startswith("{") and (fields := json_object(line)) and "levelname" in fields):
        return line
    level = {"I": "INFO", "W": "WARNING", "E": "ERROR", "F": "CRITICAL"}.get(nested.string(fields, "levelname"))
    heading = f"{level or nested.string(fields, 'levelname')} {nested.string(fields, 'asctime')}"
    return f"{heading} {nested.string(fields, 'message')}\n{nested.string(fields, 'exc_text')}".rstrip()


def _moment(time: str, utc_offset: timedelta) -> datetime | None:
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(f"{time}Z") - utc_offset
    return None
