"""Reads what Ray says about its nodes, its unmet demand and the processes that it killed for memory."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from rayledger_core.ray import specs
from rayledger_prober.masker import Masker
from rayledger_prober.serve_state import amounts, word
from rayledger_proto.base import Json
from rayledger_proto.probes import Demand, MemoryKill, RayNode

NODES = "/api/v0/nodes?limit=5000&timeout=10"
# Only the formatted report is the same for both autoscalers; the second one leaves the structured report empty.
DEMANDS = "/api/cluster_status?format=1"
MEMORY_KILLS = (
    "/api/v0/workers?limit=1000&timeout=10&detail=1"
    "&filter_keys=exit_type&filter_predicates=%3D&filter_values=NODE_OUT_OF_MEMORY"
)

MOST_LIVE_NODES = 2000
MOST_DEAD_NODES = 50
MOST_DEMANDS = 32
MOST_KILLS = 10

_DEMANDS_HEADING = re.compile(r"^(?:Pending |Total )?Demands:$", re.MULTILINE)
_DEMAND = re.compile(r" (?P<shapes>\{.{0,2000}): (?P<count>\d{1,12})\+ pending ")
_SHAPE = re.compile(r"(?P<resources>\{[^{}]*\})(?: \* (?P<copies>\d{1,12}))?")


def _rows(reply: Json) -> list[Any] | None:
    rows = specs.at(reply, "data", "result", "result")
    return rows if isinstance(rows, list) else None


def read_nodes(reply: Json, scrubber: Masker) -> tuple[RayNode, ...] | None:
    """None unless every live node is there, since one that is left out would seem not to have joined."""
    rows = _rows(reply)
    if rows is None or specs.integer(reply, "data", "result", "total") > len(rows):
        return None
    nodes = sorted({_node(row, scrubber) for row in rows}, key=lambda node: (node.ip, not node.alive, node.death))
    live, dead = [node for node in nodes if node.alive], [node for node in nodes if not node.alive]
    return (*live, *dead[-MOST_DEAD_NODES:]) if len(live) <= MOST_LIVE_NODES else None


def _node(row: Any, scrubber: Masker) -> RayNode:
    alive = word(row, "state") == "ALIVE"
    death = "" if alive else scrubber.output(specs.string(row, "state_message"), 300)
    return RayNode(ip=word(row, "node_ip"), alive=alive, head=specs.at(row, "is_head_node") is True, death=death)


def read_demands(reply: Json) -> tuple[Demand, ...] | None:
    """None until the autoscaler, or the monitor that stands in for it, has reported."""
    _, *sections = _DEMANDS_HEADING.split(specs.string(reply, "data", "clusterStatus"), maxsplit=1)
    if not sections:
        return None
    counts: Counter[tuple[tuple[str, float], ...]] = Counter()
    for line in sections[0].splitlines()[:1000]:
        for resources, count in _shapes(line):
            counts[tuple(resources.items())] += count
    return tuple(Demand(resources=dict(key), count=_rounded(counts[key])) for key in sorted(counts)[:MOST_DEMANDS])


def _shapes(line: str) -> Iterator[tuple[dict[str, float], int]]:
    """One for tasks and actors, and one for each kind of bundle in a placement group."""
    if not (demand := _DEMAND.match(line)):
        return
    for shape in _SHAPE.finditer(demand["shapes"]):
        try:
            resources = ast.literal_eval(shape["resources"])
        except (ValueError, SyntaxError, TypeError):
            continue
        if isinstance(resources, dict) and (asked := amounts(resources)):
            yield asked, int(demand["count"]) * int(shape["copies"] or 1)


def _rounded(count: int) -> int:
    """Down to one significant digit, so that a long queue is not news each time it moves."""
    return count - count % int(10 ** (len(str(count)) - 1))


def read_memory_kills(reply: Json, scrubber: Masker) -> tuple[MemoryKill, ...] | None:
    """The latest, oldest first."""
    if (rows := _rows(reply)) is None:
        return None
    killed = [row for row in rows if word(row, "exit_type") == "NODE_OUT_OF_MEMORY"]
    killed.sort(key=lambda row: (_ended(row), word(row, "worker_id")))
    return tuple(_kill(row, scrubber) for row in killed[-MOST_KILLS:])


def _ended(row: Json) -> float:
    ended = row.get("end_time_ms")
    return ended if isinstance(ended, int | float) else 0


def _kill(row: Json, scrubber: Masker) -> MemoryKill:
    detail, pid = specs.string(row, "exit_detail"), specs.integer(row, "pid")
    # Newer Ray describes every worker that it considered, so the name is the one beside this pid.
    named = re.search(rf"\bname=([^\s,]{{1,200}}),[^\n]{{0,500}}?\bpid={pid}\b", detail)
    victim = f"{scrubber.short(named[1], 200)} (pid {pid})" if named else f"pid {pid}"
    # The rest is advice, statistics, and the command lines of other processes.
    opening = re.split(r";? [Tt]o see more information", "\n".join(detail.splitlines()[:2]))[0]
    return MemoryKill(victim=victim, ip=word(row, "ip"), message=scrubber.output(opening, 800))
