"""Reads the tasks that failed, and those that have waited long."""

from collections import defaultdict
from datetime import datetime, timedelta
from typing import Any

from rayledger_core.kube import nested
from rayledger_prober.inspection.actors import INTENDED, required_resources
from rayledger_prober.inspection.fields import Fields
from rayledger_prober.parsing import identifier, milliseconds, number, rounded
from rayledger_proto.inspections import FailedTasks, PendingTasks

MAX_FAILED = 10
MAX_PENDING = 16
LONG_WAIT = timedelta(seconds=10)
NAME = "func_or_class_name"
"""A task's `name` may be made from its actor's repr, and so from any data."""

_FAIL_BY_DESIGN = ("ProxyActor.", "ServeController.")


def read_failed_tasks(tasks: list[Any], fields: Fields) -> tuple[FailedTasks, ...]:
    """The groups that failed last, oldest first."""
    groups: dict[tuple[str, str], list[Any]] = {}
    for row in sorted(filter(_has_failed, tasks), key=lambda row: number(row, "end_time_ms") or 0):
        key = nested.string(row, NAME), identifier(row, "error_type")
        groups[key] = groups.pop(key, [])
        groups[key].append(row)
    return tuple(_failed(rows[-1], len(rows), fields) for rows in list(groups.values())[-MAX_FAILED:])


def read_pending_tasks(tasks: list[Any], now: datetime, fields: Fields) -> tuple[PendingTasks, ...]:
    groups: defaultdict[tuple[str, str, tuple[tuple[str, float], ...]], list[datetime]] = defaultdict(list)
    for row in tasks:
        state, created = identifier(row, "state"), milliseconds(row, "creation_time_ms")
        waits = identifier(row, "type") == "NORMAL_TASK" and state.startswith("PENDING_")
        if waits and created and now - created >= LONG_WAIT:
            groups[fields.name(row, NAME), state, tuple(required_resources(row).items())].append(created)
    return tuple(
        PendingTasks(name=name, state=state, resources=dict(needs), count=rounded(len(times)), since=min(times))
        for (name, state, needs), times in sorted(groups.items())[:MAX_PENDING]
    )


def _has_failed(row: Any) -> bool:
    error_type, message = identifier(row, "error_type"), nested.string(row, "error_message")
    if identifier(row, "state") != "FAILED" or nested.string(row, NAME).startswith(_FAIL_BY_DESIGN):
        return False
    if error_type == "TASK_EXECUTION_EXCEPTION":
        return True
    # Ray calls it WORKER_DIED, with no message, whatever kept an actor from being created.
    unexplained = identifier(row, "type") == "ACTOR_CREATION_TASK" and not message
    return error_type != "TASK_CANCELLED" and not unexplained and not INTENDED.search(message)


def _failed(row: Any, count: int, fields: Fields) -> FailedTasks:
    return FailedTasks(
        name=fields.name(row, NAME),
        error_type=identifier(row, "error_type"),
        error=fields.error(nested.string(row, "error_message")),
        kind=identifier(row, "type"),
        count=rounded(count),
        job_id=identifier(row, "job_id"),
        failed_at=milliseconds(row, "end_time_ms"),
        **fields.place_of(row),
    )
