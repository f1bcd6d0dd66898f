"""Reads the placement groups that are placed, or wait to be."""

from collections import Counter
from typing import Any

from rayledger_core.kube import nested
from rayledger_prober.inspection.fields import Fields
from rayledger_prober.parsing import identifier, number, resource_amounts, time_of
from rayledger_proto.inspections import Bundles, PlacementGroup

MAX_GROUPS = 16
MAX_SHAPES = 8


def read_placement_groups(
    rows: list[Any], waiting: list[tuple[str, tuple[Bundles, ...]]], fields: Fields
) -> tuple[PlacementGroup, ...]:
    """Those that wait come first. `waiting` has their strategies and bundles, by the autoscaler's report."""
    live = [row for row in rows if identifier(row, "state") != "REMOVED"]
    live.sort(key=lambda row: (identifier(row, "state") == "CREATED", _created(row) or 0))
    return tuple(_group(row, waiting, fields) for row in live[:MAX_GROUPS])


def _created(row: Any) -> float | None:
    nanoseconds = number(row, "stats", "creation_request_received_ns")
    return nanoseconds and nanoseconds / 1e9


def _group(row: Any, waiting: list[tuple[str, tuple[Bundles, ...]]], fields: Fields) -> PlacementGroup:
    shapes = Counter(
        tuple(resource_amounts(nested.mapping(each, "unit_resources")).items())
        for each in nested.sequence(row, "bundles")
    )
    bundles = tuple(Bundles(resources=dict(shape), count=count) for shape, count in sorted(shapes.items()))
    state = identifier(row, "state")
    strategies = {name for name, asked in waiting if len(asked) == len(bundles) and all(b in asked for b in bundles)}
    return PlacementGroup(
        id=identifier(row, "placement_group_id"),
        name=fields.given_name(row),
        state=state,
        strategy=strategies.pop() if len(strategies) == 1 and state != "CREATED" else "",
        bundles=bundles[:MAX_SHAPES],
        scheduling_state=identifier(row, "stats", "scheduling_state"),
        job_id=identifier(row, "creator_job_id"),
        detached=nested.boolean(row, "is_detached"),
        created_at=time_of(_created(row)),
    )
