"""How a RayCronJob's ticks become runs. A run's RayJob is named after its minute, so no minute has two."""

import re
from datetime import datetime

from rayledger_core.ray.schedules import Schedule

JOB_COUNT = re.compile("[0-9]{1,9}")
"""A history limit."""


def job_name(cron_job: str, tick: datetime) -> str:
    return f"{cron_job}-{_minute(tick)}"


def run_after(schedule: Schedule, last: datetime) -> datetime | None:
    """The first tick in a later minute than the last run's."""
    tick = schedule.next(last)
    while tick and _minute(tick) == _minute(last):
        tick = schedule.next(tick)
    return tick


def _minute(tick: datetime) -> int:
    return int(tick.timestamp()) // 60
