"""The tasks, actors and placement groups that wait for resources, from the autoscaler's status report."""

from collections import Counter

from rayledger_prober.autoscaler_report import ROUTE, AutoscalerReport
from rayledger_prober.collectors.base import Collector
from rayledger_prober.masker import Masker
from rayledger_prober.parsing import rounded
from rayledger_proto.base import Json
from rayledger_proto.probes import Demand


class Demands(Collector):
    field = "demands"
    route = ROUTE
    max_items = 32

    def parse(self, reply: Json, masker: Masker) -> tuple[Demand, ...] | None:
        if not (report := AutoscalerReport(reply)).has_demands:
            return None
        counts: Counter[tuple[tuple[tuple[str, float], ...], bool]] = Counter()
        for strategy, waiting, needs in report.demands():
            for each in needs:
                counts[tuple(each.resources.items()), strategy is not None] += waiting * each.count
        return tuple(
            Demand(resources=dict(shape), count=rounded(count), bundles=bundles)
            for (shape, bundles), count in sorted(counts.items())[: self.max_items]
        )
