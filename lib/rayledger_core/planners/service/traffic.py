"""Where requests go: the head's serve label, the two stable Services, and the switch to a new cluster."""

from rayledger_core.planners.plan_builder import PlanBuilder, annotate
from rayledger_core.planners.service.roles import PROMOTED_AT, Rollout, serve_service
from rayledger_core.planners.service.serve_record import Config, ServeRecord
from rayledger_core.ray import labels, specs
from rayledger_core.state import KubeObject, View
from rayledger_core.state.objects import format_time
from rayledger_core.state.view import usable
from rayledger_proto.actions import PatchMetadata


def label_head(draft: PlanBuilder, cluster: KubeObject) -> None:
    """The head takes requests only while its proxy answers. While that is unknown, the label stays."""
    head, probe = draft.view.objects.head(cluster), draft.view.probe(cluster)
    excluded = draft.owner.spec.get("excludeHeadPodFromServeSvc") is True
    healthy = False if excluded else probe.answer.proxy_healthy if probe else None
    if head is None or healthy is None or head.labels.get(labels.SERVE) == (value := str(healthy).lower()):
        return
    because = "it is excluded" if excluded else f"its Serve proxy {'answers' if healthy else 'does not answer'}"
    metadata = {"labels": {labels.SERVE: value}}
    lane = f"label/{cluster.name}"
    draft.do(PatchMetadata(lane=lane, noun="HeadPodServeLabel", because=because, target=head.ref, metadata=metadata))


def plan(draft: PlanBuilder, roles: Rollout, config: Config | None) -> None:
    """`config` is what the pending cluster must run to be promoted; None if it is not to be."""
    if roles.pending and config and _serves(draft.view, roles.pending, config):
        _promote(draft, roles.pending)
    elif roles.active and usable(roles.active):
        # The head Service follows the serve Service by itself, so a fault in one cannot strand the other.
        for builder in ("serve-service", "head-service"):
            because = f"it must match the spec and select {roles.active.name}"
            if action := draft.converge(*draft.recipe(builder, using=roles.active), because):
                draft.do(action)
        if current := serve_service(draft.view, draft.owner):
            renamed = [each for each in _fronts(draft.view, draft.owner) if each is not current]
            # One that only carries our labels may be the user's own.
            renamed = [each for each in renamed if each.owner_uid == draft.owner.uid]
            draft.delete("renamed", "Service", f"the serve Service is now {current.name}", renamed)


def _fronts(view: View, service: KubeObject) -> list[KubeObject]:
    return [each for each in view.objects.children(service, "Service") if labels.SERVE in each.labels]


def _serves(view: View, cluster: KubeObject, config: Config) -> bool:
    record, probe = ServeRecord.on(cluster), view.probe(cluster)
    if record.intent or record.accepted is None or record.accepted.config_id != config.config_id or not config.apps:
        return False
    if probe is None or (serve := probe.answer.serve) is None:
        return False
    if record.accepted.echoed and serve.config_id != config.config_id:
        return False
    running = all(name in serve.apps and serve.apps[name].status == "RUNNING" for name in config.apps)
    pods = view.objects.pods(cluster)
    return running and any(pod.ready and not pod.deleted_at and pod.labels.get(labels.SERVE) == "true" for pod in pods)


def _promote(draft: PlanBuilder, cluster: KubeObject) -> None:
    because = f"every app is running on {cluster.name}"
    if not usable(cluster) or not (switch := draft.converge(*draft.recipe("serve-service", using=cluster), because)):
        return
    # Marked first: a cluster that never served is deleted without delay, and this one must not pass for such.
    mark = annotate(cluster, {PROMOTED_AT: format_time(draft.now)}, lane=switch.lane, because=because)
    draft.do(*([] if PROMOTED_AT in cluster.annotations else [mark]), switch.model_copy(update={"because": because}))


def endpoints(view: View, service: KubeObject) -> int:
    """How many pods are ready behind the serve Service."""
    slices = [piece for front in _fronts(view, service) for piece in view.objects.children(front, "EndpointSlice")]
    listed = [endpoint for piece in slices for endpoint in specs.sequence(piece.body, "endpoints")]
    return len({specs.at(each, "targetRef", "uid") for each in listed if specs.at(each, "conditions", "ready")})
