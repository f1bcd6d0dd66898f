"""As much of an object's saved logs as fits on a page."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from rayledger_query.ledger import Ledger, ObjectQuery, RecordedObject
from rayledger_query.logs.saved import SavedLog
from rayledger_query.logs.search import LogFilter, LogSearch

MAX_DRIVERS, MAX_OTHERS = 10, 40
FIRST_LINES, LAST_LINES = 500, 1500
MAX_LINE_LENGTH = 2000


class ShownLog(NamedTuple):
    log: SavedLog
    text: str
    running: bool


@dataclass(frozen=True)
class LogsDetail:
    target: RecordedObject
    at: datetime | None
    logs: list[ShownLog]
    """A job's attempts and then all others, each newest first."""
    older: int
    damaged: int
    why_nothing: str
    remarks: list[str]


def logs_detail(ledger: Ledger, uid: str, at: datetime | None) -> LogsDetail | None:
    if not (found := ledger.objects(ObjectQuery(uid=uid)).objects):
        return None
    search = LogSearch(ledger, found[0], LogFilter(at=at, everything=True, ends=(FIRST_LINES, LAST_LINES)))
    logs = search.read()[::-1]
    drivers, others = [log for log in logs if log.source == "driver"], [log for log in logs if log.source != "driver"]
    shown = [ShownLog(log, _text(log), search.is_running(log)) for log in drivers[:MAX_DRIVERS] + others[:MAX_OTHERS]]
    why_nothing, remarks = "" if logs else search.why_nothing(), list(search.remarks(logs))
    return LogsDetail(found[0], at, shown, len(logs) - len(shown), search.damaged, why_nothing, remarks)


def _text(log: SavedLog) -> str:
    log.end_line()
    log.shorten(FIRST_LINES, LAST_LINES)
    lines = [line.text for line in log.lines]
    if log.skipped:
        lines.insert(FIRST_LINES, f"[... {log.skipped:,} more saved lines, which `rayledger logs` prints ...]")
    return "\n".join(line if len(line) <= MAX_LINE_LENGTH else f"{line[:MAX_LINE_LENGTH]} [...]" for line in lines)
