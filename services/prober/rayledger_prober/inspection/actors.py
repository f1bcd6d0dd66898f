"""Reads the actors that died unasked, and those that wait to be created."""

import re
from collections import Counter
from datetime import datetime
from typing import Any

from rayledger_core.kube import nested
from rayledger_core.kube.timestamps import EPOCH
from rayledger_prober.inspection.fields import Fields
from rayledger_prober.parsing import identifier, milliseconds, number, resource_amounts, rounded
from rayledger_proto.inspections import DeadActor, PendingActors

MAX_DEAD = 10
MAX_DEAD_OF_A_CLASS = 3
MAX_PENDING = 16

INTENDED = re.compile(
    r"killed by `ray\.kill`|all references to the actor were removed|exit type: INTENDED_|intentionally (?:killed|exit)"
    r"|as driver exits|exit_actor\(\) is called"
)
_WAITING = ("DEPENDENCIES_UNREADY", "PENDING_CREATION", "RESTARTING")
_REASONS = {
    "creation_task_failure_context": "CREATION_FAILED",
    "runtime_env_failed_context": "RUNTIME_ENV_FAILED",
    "actor_unschedulable_context": "UNSCHEDULABLE",
    "oom_context": "OUT_OF_MEMORY",
}
_REASONS_BY_PHRASE = {
    "running low on memory": "OUT_OF_MEMORY",
    "its node has died": "NODE_DIED",
    "its owner has died": "OWNER_DIED",
    "its worker process has died": "WORKER_DIED",
}
_GROUP_RESOURCE = re.compile(r"_group_(?:\d+_)?[0-9a-f]{36}$")


def read_dead_actors(
    actors: list[Any], workers: list[Any], tasks: list[Any], nodes: list[Any], fields: Fields
) -> tuple[DeadActor, ...]:
    """The latest, oldest first. An actor's row has no time, so that is its worker's, its node's or a failed call's."""
    ends = _ends(workers, tasks, nodes)
    failed = [(_died_at(row, ends), row) for row in actors if _has_failed(row)]
    failed.sort(key=lambda each: (each[0] or EPOCH, identifier(each[1], "actor_id")), reverse=True)
    counts: Counter[str] = Counter()
    kept: list[DeadActor] = []
    for died_at, row in failed:
        counts[name := identifier(row, "class_name")] += 1
        if counts[name] <= MAX_DEAD_OF_A_CLASS and len(kept) < MAX_DEAD:
            kept.append(_dead_actor(row, died_at, fields))
    return tuple(reversed(kept))


def read_pending_actors(actors: list[Any], fields: Fields) -> tuple[PendingActors, ...]:
    counts = Counter(
        (
            fields.name(row, "class_name"),
            identifier(row, "state"),
            tuple(required_resources(row).items()),
            identifier(row, "placement_group_id").strip("f") and identifier(row, "placement_group_id"),
        )
        for row in actors
        if identifier(row, "state") in _WAITING
    )
    return tuple(
        PendingActors(class_name=name, state=state, resources=dict(needs), placement_group_id=group, count=rounded(n))
        for (name, state, needs, group), n in sorted(counts.items())[:MAX_PENDING]
    )


def required_resources(row: Any) -> dict[str, float]:
    """Within a placement group, Ray renames each resource after the group."""
    named = {_GROUP_RESOURCE.sub("", name): n for name, n in nested.mapping(row, "required_resources").items()}
    return resource_amounts({name: n for name, n in named.items() if name != "bundle"})


def _cause(row: Any) -> tuple[str, str]:
    for kind, context in nested.mapping(row, "death_cause").items():
        text = nested.string(context, "formatted_exception_string") or nested.string(context, "error_message")
        by_phrase = (reason for phrase, reason in _REASONS_BY_PHRASE.items() if phrase in text)
        return _REASONS.get(kind) or next(by_phrase, ""), text
    return "", ""


def _has_failed(row: Any) -> bool:
    if identifier(row, "state") != "DEAD":
        return _restarts(row) > 0
    reason, text = _cause(row)
    return reason in _REASONS.values() or bool(text and not INTENDED.search(text))


def _restarts(row: Any) -> int:
    return int((number(row, "num_restarts") or 0) - (number(row, "num_restarts_due_to_lineage_reconstruction") or 0))


def _ends(workers: list[Any], tasks: list[Any], nodes: list[Any]) -> dict[object, datetime]:
    ends: dict[object, datetime] = {}
    calls = [row for row in tasks if identifier(row, "error_type") != "TASK_EXECUTION_EXCEPTION"]
    # Calls go on failing after an actor's death, so the first is nearest to it.
    for row in sorted(calls, key=lambda row: -(number(row, "end_time_ms") or 0)):
        if ended := milliseconds(row, "end_time_ms"):
            ends[identifier(row, "actor_id")] = ended
    ends |= {_process(row): ended for row in workers if (ended := milliseconds(row, "end_time_ms"))}
    return ends | {identifier(row, "node_id"): ended for row in nodes if (ended := milliseconds(row, "end_time_ms"))}


def _died_at(row: Any, ends: dict[object, datetime]) -> datetime | None:
    own = (_process(row), identifier(row, "node_id")) if identifier(row, "state") == "DEAD" else ()
    return next((ends[key] for key in (*own, identifier(row, "actor_id")) if key and key in ends), None)


def _process(row: Any) -> tuple[str, int]:
    return identifier(row, "node_id"), nested.integer(row, "pid")


def _dead_actor(row: Any, died_at: datetime | None, fields: Fields) -> DeadActor:
    reason, text = _cause(row)
    return DeadActor(
        id=identifier(row, "actor_id"),
        class_name=fields.name(row, "class_name"),
        state=identifier(row, "state"),
        reason=reason,
        error=fields.error(text),
        restarts=max(0, _restarts(row)),
        job_id=identifier(row, "job_id"),
        pid=nested.integer(row, "pid") or None,
        died_at=died_at,
        **fields.place_of(row),
    )
