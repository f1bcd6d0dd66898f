"""What a Ray head's dashboard answered: its Serve applications, nodes, resource demands and memory kills."""

from rayledger_core.kube.digests import digest
from rayledger_core.masking.outlines import outline
from rayledger_core.masking.output import updated
from rayledger_core.state.current import CurrentState
from rayledger_core.state.evidence.source import EvidenceSource
from rayledger_core.state.history import HistoryProjection, serve_apps
from rayledger_core.state.history.records import History, MemoryKillRecord, Timestamped
from rayledger_core.state.objects import RayCluster, RayService
from rayledger_core.state.serve import ACCESS_DENIED
from rayledger_proto.probes import HeadProbed, ServeApp

KILLS_KEPT = 8


class HeadProbes(EvidenceSource[HeadProbed]):
    payload_type = HeadProbed
    polled = True

    def record(self, history: HistoryProjection, state: CurrentState, payload: HeadProbed, when: Timestamped) -> None:
        cluster = state.objects.get(payload.cluster.uid, RayCluster)
        head = state.objects.head(cluster) if cluster else None
        # An answer may have been on its way while the head that gave it died.
        if not (cluster and head and (head.uid, head.restarts) == (payload.head.uid, payload.restarts)):
            return
        if not (head.ray and head.ray.running_since):
            return
        own = history.for_update(cluster.uid)
        if own.incarnation and cluster.uid not in state.probes:
            # The first answer since a snapshot or a gap may show a change that came earlier.
            when = when.model_copy(update={"noticed": True})
        history.set_flag("unreachable", cluster.uid, payload.failure not in (None, "unauthorized"))
        _record_answer(own, payload, when, keeps_gcs_state=cluster.keeps_gcs_state)
        _record_memory_kills(own, payload, when)
        if service := state.objects.parent(cluster, RayService):
            serve_apps.record(own, payload, service, head, when)

    def outline_log_data(self, payload: HeadProbed) -> HeadProbed:
        serve = payload.serve
        serve = serve and updated(serve, apps={name: _outlined(app) for name, app in serve.apps.items()})
        nodes = payload.nodes and tuple(updated(node, death=outline(node.death)) for node in payload.nodes)
        kills = tuple(updated(kill, message=outline(kill.message)) for kill in payload.memory_kills)
        return updated(payload, serve=serve, nodes=nodes, memory_kills=kills)

    def for_reader_without_logs(self, payload: HeadProbed) -> HeadProbed:
        return self.outline_log_data(payload)


def _record_answer(history: History, answer: HeadProbed, when: Timestamped, *, keeps_gcs_state: bool) -> None:
    history.failing_since = (history.failing_since or when) if answer.failure not in (None, *ACCESS_DENIED) else None
    if answer.incarnation and not answer.failure:
        if history.incarnation not in ("", answer.incarnation):
            history.answering_since = None
            if not keeps_gcs_state:
                serve_apps.record_state_lost(history, when)
        history.incarnation = answer.incarnation
    if not answer.failure:
        history.answering_since = history.answering_since or when
    if answer.demands is not None:
        history.demand_since = (history.demand_since or when) if answer.demands else None


def _record_memory_kills(history: History, answer: HeadProbed, when: Timestamped) -> None:
    for kill in answer.memory_kills:
        if (key := digest(kill.model_dump(exclude={"killed_at"}))) not in history.kills_reported:
            new = MemoryKillRecord(**dict(when), **dict(kill) | {"message": kill.message[:600]})
            history.memory_kills = [*history.memory_kills, new][-KILLS_KEPT:]
            history.kills_reported = [*history.kills_reported, key][-8 * KILLS_KEPT :]


def _outlined(app: ServeApp) -> ServeApp:
    deployments = {name: updated(each, message=outline(each.message)) for name, each in app.deployments.items()}
    return updated(app, message=outline(app.message), deployments=deployments)
