"""What was left on a cluster or a worker while it was drained."""

from collections.abc import Iterator

from rayledger_core.reports.timeline.entries import Line
from rayledger_core.state import drains
from rayledger_proto.drains import DrainProbed
from rayledger_proto.envelope import Stored


def describe_drain(probed: DrainProbed, _: Stored) -> Iterator[Line]:
    for name, drain in {probed.cluster.name: probed.whole, **probed.workers}.items():
        if drain:
            yield Line("draining", f"Draining {name}: {drains.describe(drain)}", "routine")
