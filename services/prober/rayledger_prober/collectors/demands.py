"""The tasks, actors and placement groups that wait for resources, from the autoscaler's status report."""

import ast
import re
from collections import Counter
from collections.abc import Iterator

from rayledger_core.kube import nested
from rayledger_prober.collectors.base import Collector
from rayledger_prober.masker import Masker
from rayledger_prober.parsing import resource_amounts
from rayledger_proto.base import Json
from rayledger_proto.probes import Demand

_DEMANDS_HEADING = re.compile(r"^(?:Pending |Total )?Demands:$", re.MULTILINE)
_DEMAND = re.compile(r" (?P<shapes>\{.{0,2000}): (?P<count>\d{1,12})\+ pending ")
_SHAPE = re.compile(r"(?P<resources>\{[^{}]*\})(?: \* (?P<copies>\d{1,12}))?")


class Demands(Collector):
    field = "demands"
    # Only the formatted report is the same for both autoscalers. Version 2 leaves the structured report empty.
    route = "/api/cluster_status?format=1"
    max_items = 32

    def parse(self, reply: Json, masker: Masker) -> tuple[Demand, ...] | None:
        """None until the autoscaler, or the monitor that stands in for it, has reported."""
        _, *sections = _DEMANDS_HEADING.split(nested.string(reply, "data", "clusterStatus"), maxsplit=1)
        if not sections:
            return None
        counts: Counter[tuple[tuple[str, float], ...]] = Counter()
        for line in sections[0].splitlines()[:1000]:
            for resources, count in _shapes(line):
                counts[tuple(resources.items())] += count
        shapes = sorted(counts)[: self.max_items]
        return tuple(Demand(resources=dict(shape), count=_rounded(counts[shape])) for shape in shapes)


def _shapes(line: str) -> Iterator[tuple[dict[str, float], int]]:
    """One for tasks and actors, and one for each kind of bundle in a placement group."""
    if not (demand := _DEMAND.match(line)):
        return
    for shape in _SHAPE.finditer(demand["shapes"]):
        try:
            resources = ast.literal_eval(shape["resources"])
        except (ValueError, SyntaxError, TypeError):
            continue
        if isinstance(resources, dict) and (asked := resource_amounts(resources)):
            yield asked, int(demand["count"]) * int(shape["copies"] or 1)


def _rounded(count: int) -> int:
    """Rounds down to one significant digit, so that a long queue is not published each time it moves."""
    return count - count % int(10 ** (len(str(count)) - 1))
