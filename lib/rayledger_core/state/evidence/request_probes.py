"""What Serve's metrics said of a cluster's requests. It is kept with the RayService, which outlasts its clusters."""

from datetime import timedelta

from rayledger_core.ray.requests import figures_of, merged
from rayledger_core.state.current import CurrentState
from rayledger_core.state.evidence.source import EvidenceSource
from rayledger_core.state.history import HistoryProjection
from rayledger_core.state.history.records import RequestRecord, Timestamped
from rayledger_core.state.objects import RayCluster, RayService
from rayledger_proto.requests import RequestsProbed

PERIODS_KEPT = 24
NEVER_MERGED = 8
"""The latest periods, on which rules decide."""
KEPT_FOR = timedelta(hours=24)


class RequestProbes(EvidenceSource[RequestsProbed]):
    payload_type = RequestsProbed
    polled = True

    def record(
        self, history: HistoryProjection, state: CurrentState, payload: RequestsProbed, when: Timestamped
    ) -> None:
        cluster = state.objects.get(payload.cluster.uid, RayCluster)
        if service := state.objects.parent(cluster, RayService) if cluster else None:
            own = history.for_update(service.uid)
            new = RequestRecord(**dict(when), cluster=payload.cluster.name, period=payload.period)
            # Failures must not come to look usual while an incident is open about them.
            keep_all = service.uid in history.incidents
            kept = [each for each in own.requests if keep_all or when.at - each.at < KEPT_FOR]
            own.requests = _shortened([*kept, new])

    def outline_log_data(self, payload: RequestsProbed) -> RequestsProbed:
        return payload

    def for_reader_without_logs(self, payload: RequestsProbed) -> RequestsProbed:
        return payload


def _shortened(records: list[RequestRecord]) -> list[RequestRecord]:
    """Merges the two older periods of a cluster that are most alike, so that sums stay exact and changes stay dated."""
    if len(records) <= PERIODS_KEPT:
        return records
    previous: dict[str, int] = {}
    pairs = []
    for index, record in enumerate(records[:-NEVER_MERGED]):
        if record.cluster in previous:
            pairs.append((previous[record.cluster], index))
        previous[record.cluster] = index

    def loss(pair: tuple[int, int]) -> float:
        first, second = (records[index].period for index in pair)
        age = max((records[-1].at - second.until).total_seconds(), 1)
        unlike = abs(figures_of([first]).failed_share - figures_of([second]).failed_share)
        return (second.until - first.since).total_seconds() / age * (1 + 100 * unlike) + 10 * unlike

    if not pairs:
        return records[1:]
    first, second = min(pairs, key=loss)
    both = records[second].model_copy(update={"period": merged([records[first].period, records[second].period])})
    return [both if index == second else each for index, each in enumerate(records) if index != first]
