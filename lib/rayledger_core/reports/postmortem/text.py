"""Wording that the sections share."""

from collections.abc import Sequence
from datetime import datetime

from rayledger_core.reports.postmortem.markdown import code, text
from rayledger_core.reports.timeline.text import counted, duration
from rayledger_proto.incidents import Claim, Incident

ROWS_AT_EACH_END = 60


def utc(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S} UTC"


def between(start: datetime, end: datetime) -> str:
    """In whole seconds, so that it agrees with the two times as they are printed."""
    return duration(end.replace(microsecond=0) - start.replace(microsecond=0))


def clock(time: datetime, day: datetime) -> str:
    """With the date only if it is not that of `day`."""
    return f"{time:%H:%M:%S}" if time.date() == day.date() else f"{time:%Y-%m-%d %H:%M:%S}"


def claim(each: Claim) -> str:
    where = f", at {code(each.evidence[0])}" if each.evidence else ""
    output = f" {code(' '.join(each.output.split()))}" if each.output.strip() else ""
    return f"{text(each.text)}{output} *({'seen' if each.seen else 'inferred'}{where})*"


def named(incident: Incident) -> str:
    return f"{code(incident.id)} ({text(incident.kind)})"


def abridged(rows: Sequence[Sequence[str]]) -> list[Sequence[str]]:
    if (excess := len(rows) - 2 * ROWS_AT_EACH_END) <= 1:
        return list(rows)
    remark = [*[""] * (len(rows[0]) - 1), f"*{counted(excess, 'row')} left out*"]
    return [*rows[:ROWS_AT_EACH_END], remark, *rows[-ROWS_AT_EACH_END:]]
