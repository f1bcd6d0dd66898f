"""Reads why nodes died, and what is on the workers that look idle."""

from collections.abc import Collection, Iterable
from typing import Any

from rayledger_core.kube import nested
from rayledger_prober.autoscaler_report import usage_in
from rayledger_prober.inspection.fields import Fields
from rayledger_prober.inspection.tasks import NAME
from rayledger_prober.parsing import identifier, milliseconds, number
from rayledger_proto.base import Json
from rayledger_proto.inspections import DeadNode, NodeHolder, NodeUsage

MAX_DEAD = 10
MAX_USAGES = 32
MAX_HOLDERS = 10
MAX_NAMES = 5
OBJECT_STORE = "object_store_memory"


def read_dead_nodes(nodes: list[Any], fields: Fields) -> tuple[DeadNode, ...]:
    dead = [row for row in nodes if identifier(row, "state") == "DEAD"]
    dead.sort(key=lambda row: (number(row, "end_time_ms") or 0, identifier(row, "node_id")))
    return tuple(
        DeadNode(
            id=identifier(row, "node_id"),
            message=fields.error(message := nested.string(row, "state_message")),
            expected=message.startswith(("Expected termination", "Terminated due to")),
            died_at=milliseconds(row, "end_time_ms"),
            **fields.place_of(row),
        )
        for row in dead[-MAX_DEAD:]
    )


def read_usages(summary: Json, nodes: list[Any], fields: Fields) -> list[NodeUsage]:
    """From `GET /nodes?view=summary`. The head comes first."""
    reports = nested.strings(summary, "data", "nodeLogicalResources")
    # Older Ray changes the case of the keys, ids included.
    by_id = {node_id.lower(): report for node_id, report in reports.items()}
    usages = [
        NodeUsage(id=node_id, head=nested.boolean(row, "is_head_node"), total=total, used=used, **fields.place_of(row))
        for row in nodes
        if identifier(row, "state") == "ALIVE" and (node_id := identifier(row, "node_id")) in by_id
        for used, total in [usage_in(by_id[node_id])]
    ]
    return sorted(usages, key=lambda each: (not each.head, each.ip))


def looking_idle(usages: Iterable[NodeUsage], pods: Collection[str]) -> list[NodeUsage]:
    return [each for each in usages if each.pod in pods and not each.used.keys() - {OBJECT_STORE}][:MAX_HOLDERS]


def read_holder(
    node: NodeUsage, actors: list[Any], tasks: list[Any], groups: list[Any], objects: list[Any], fields: Fields
) -> NodeHolder:
    def here(rows: Iterable[Any], state: str) -> list[Any]:
        return [row for row in rows if (identifier(row, "node_id"), identifier(row, "state")) == (node.id, state)]

    reserved = (
        fields.given_name(row) or identifier(row, "placement_group_id")
        for row in groups
        if identifier(row, "state") == "CREATED"
        and any(identifier(each, "node_id") == node.id for each in nested.sequence(row, "bundles"))
    )
    stored = int(node.used.get(OBJECT_STORE, 0))
    # Ray does not say where an object is. Smaller ones stay in their owner's memory.
    large = (row for row in objects if stored and (number(row, "object_size") or 0) >= 100 << 10)
    return NodeHolder(
        node_id=node.id,
        ip=node.ip,
        pod=node.pod,
        actors=_few(fields.name(row, "class_name") for row in here(actors, "ALIVE")),
        tasks=_few(fields.name(row, NAME) for row in here(tasks, "RUNNING")),
        object_bytes=stored,
        object_references=_few(f"{identifier(row, 'type')} {identifier(row, 'reference_type')}" for row in large),
        placement_groups=_few(reserved),
    )


def _few(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(names))[:MAX_NAMES])
