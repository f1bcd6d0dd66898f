"""What was seen inside a Ray cluster: Serve's replicas, Ray's state API, and the logs of Ray's own processes."""

from abc import abstractmethod
from typing import TypeVar

from rayledger_core.masking.outlines import outline
from rayledger_core.masking.output import M, updated
from rayledger_core.state.current import CurrentState
from rayledger_core.state.evidence.source import EvidenceSource
from rayledger_core.state.history import HistoryProjection, inspections
from rayledger_core.state.history.records import Inspection, Timestamped
from rayledger_proto.inspections import ClusterInspected, Inspected, RayLogsInspected, ServeInspected

E = TypeVar("E", bound=Inspected)


class _Inspections(EvidenceSource[E]):
    polled = False

    def record(self, history: HistoryProjection, state: CurrentState, payload: E, when: Timestamped) -> None:
        owner = state.objects.get(payload.owner_uid) or state.objects.get(payload.cluster.uid)
        if owner is None or owner.namespace != payload.cluster.namespace:
            return

        def exists(cluster: str) -> bool:
            return state.objects.named("RayCluster", owner.namespace, cluster) is not None

        self.add(inspections.for_update(history.for_update(owner.uid), payload, exists), payload, when)
        state.mark_dirty(owner.uid)

    @abstractmethod
    def add(self, inspection: Inspection, payload: E, when: Timestamped) -> None: ...

    def for_reader_without_logs(self, payload: E) -> E:
        return self.outline_log_data(payload)


class ServeInspections(_Inspections[ServeInspected]):
    payload_type = ServeInspected

    def add(self, inspection: Inspection, payload: ServeInspected, when: Timestamped) -> None:
        inspections.record_serve(inspection, payload, when)

    def outline_log_data(self, payload: ServeInspected) -> ServeInspected:
        return payload


class ClusterInspections(_Inspections[ClusterInspected]):
    payload_type = ClusterInspected

    def add(self, inspection: Inspection, payload: ClusterInspected, when: Timestamped) -> None:
        inspections.record_state(inspection, payload, when)

    def outline_log_data(self, payload: ClusterInspected) -> ClusterInspected:
        if capacity := payload.capacity:
            capacity = updated(
                capacity, error=outline(capacity.error), launches=_outlined(capacity.launches, "message")
            )
        return updated(
            payload,
            dead_actors=_outlined(payload.dead_actors, "error"),
            failed_tasks=_outlined(payload.failed_tasks, "error"),
            runtime_envs=_outlined(payload.runtime_envs, "error"),
            dead_nodes=_outlined(payload.dead_nodes, "message"),
            capacity=capacity,
        )


class RayLogInspections(_Inspections[RayLogsInspected]):
    payload_type = RayLogsInspected

    def add(self, inspection: Inspection, payload: RayLogsInspected, when: Timestamped) -> None:
        inspections.record_logs(inspection, payload, when)

    def outline_log_data(self, payload: RayLogsInspected) -> RayLogsInspected:
        return updated(payload, excerpts=_outlined(payload.excerpts, "text"))


def _outlined(items: tuple[M, ...] | None, field: str) -> tuple[M, ...] | None:
    return items and tuple(updated(item, **{field: outline(getattr(item, field))}) for item in items)
