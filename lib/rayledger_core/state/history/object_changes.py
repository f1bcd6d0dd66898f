"""Records what a change to a Kubernetes object means. The cache still holds the version from before the change."""

from datetime import datetime, timedelta

from rayledger_core.ray import names
from rayledger_core.state.cache import Cache
from rayledger_core.state.current import CurrentState
from rayledger_core.state.history import cron_jobs, edits, job_failures, serve_apps, terminations
from rayledger_core.state.history.projection import OPERATOR, HistoryProjection
from rayledger_core.state.history.records import ERRORS_KEPT_FOR, TerminationRecord, Timestamped
from rayledger_core.state.objects import (
    EndpointSlice,
    Gateway,
    HTTPRoute,
    KubeObject,
    Pod,
    RayCluster,
    RayCronJob,
    RayJob,
    RayObject,
    RayService,
    Service,
)
from rayledger_core.state.rollout import Rollout
from rayledger_core.state.serve import ACCESS_DENIED
from rayledger_proto.envelope import Stored
from rayledger_proto.observations import SnapshotEnded

LAST_WRITES = timedelta(seconds=60)
"""A pod made this soon after the operator's end may still be its work."""


def observed(history: HistoryProjection, state: CurrentState, obj: KubeObject, change: str, stored: Stored) -> None:
    if obj.kind == "Event":
        if terminations.is_eviction(obj):
            _eviction_reported(history, state, obj)
        return
    before, when = state.objects.get(obj.uid), Timestamped.of(stored)
    _track_operator(history, state, obj, when)
    if isinstance(obj, Pod):
        _pod_changed(history, state, obj, when)
    elif isinstance(obj, RayObject):
        _ray_object_changed(history, state, obj, when)
    elif isinstance(before, EndpointSlice) or (isinstance(before, Service) and _ports_differ(before, obj)):
        _endpoints_changing(history, state.objects, before, when)
    elif isinstance(obj, Gateway | HTTPRoute):
        _route_changed(history, state.objects, obj, when)
    elif obj.kind == "Node" and terminations.is_down(obj) and change != "listed":
        _record_failed_nodes(history, state.objects, {obj.name})
    if change == "deleted" and before:
        gone(history, state, obj if obj.deleted_at else before, stored)


def gone(history: HistoryProjection, state: CurrentState, obj: KubeObject, stored: Stored) -> None:
    """The object was deleted, or was missing from a snapshot."""
    objects, when = state.objects, Timestamped.of(stored)
    for flagged in history.flags.values():
        flagged.discard(obj.uid)
    if obj.is_operator and not _only_unlisted(state, obj, stored):
        _operator_leaving(history, state, obj, when)
    if isinstance(obj, Pod):
        if (key := history_key(state, obj)) and not _is_spare_head(objects, obj):
            _record_terminations(history, objects, key, terminations.of_vanished(objects, obj, when, history.of(key)))
    elif isinstance(obj, RayObject):
        _cluster_leaving(history, objects, obj, when)
        _mark_clusters_dirty(state, obj)
        history.histories.pop(obj.uid, None)
        history.nodes = {name: rest for name, uids in history.nodes.items() if (rest := uids - {obj.uid})}
    elif isinstance(obj, Service | EndpointSlice):
        _endpoints_changing(history, objects, obj, when)


def relisted(history: HistoryProjection, state: CurrentState, now: datetime) -> None:
    """At a snapshot's end: drops what belongs to no object, and links objects that were listed out of order."""
    objects = state.objects
    kept = {uid for uid in history.histories if objects.get(uid)}
    if history.flagged("operator") or history.of(OPERATOR).operator_gone:
        kept.add(OPERATOR)
    history.histories = {key: each for key, each in history.histories.items() if key in kept}
    history.nodes = {}
    for key, each in history.histories.items():
        for ended in each.terminations:
            if ended.node_fault:
                history.record_failed_node(ended.node, key)
    if down := {node.name for node in objects.of_kind("Node") if terminations.is_down(node)}:
        _record_failed_nodes(history, objects, down)
    history.failures = {key: each for key, each in history.failures.items() if now - each.last < ERRORS_KEPT_FOR}


def history_key(state: CurrentState, pod: Pod) -> str:
    """Whose history a pod belongs to, if any. While a snapshot is under way, its cluster may be yet to come."""
    if pod.is_operator:
        return OPERATOR
    if not (pod.is_head or pod.is_worker):
        return ""
    cluster = state.objects.parent(pod)
    return cluster.uid if cluster else "" if state.complete else pod.owner_uid


def _track_operator(history: HistoryProjection, state: CurrentState, obj: KubeObject, when: Timestamped) -> None:
    """An operator that we cannot watch shows itself by the Ray pods that it makes."""
    is_operator = obj.is_operator
    if is_operator:
        history.set_flag("operator", obj.uid, True)
    if is_operator and obj.deleted_at:
        _operator_leaving(history, state, obj, when)
    elif isinstance(obj, Pod) and (operator := history.histories.get(OPERATOR)) and operator.operator_gone:
        made_since = (obj.is_head or obj.is_worker) and obj.created > operator.operator_gone.at + LAST_WRITES
        if made_since or is_operator:
            operator.operator_gone = None


def _operator_leaving(history: HistoryProjection, state: CurrentState, obj: KubeObject, when: Timestamped) -> None:
    others = filter(None, (state.objects.get(uid, Pod) for uid in history.flagged("operator") if uid != obj.uid))
    # At a snapshot's end, the cache still holds those that are about to be found gone too.
    present = (pod for pod in others if not state.snapshot or pod.position >= state.snapshot.began)
    if all(pod.deleted_at for pod in present):
        operator = history.for_update(OPERATOR)
        operator.operator_gone = operator.operator_gone or TerminationRecord(**dict(when), how="deleted", pod=obj.ref)


def _only_unlisted(state: CurrentState, operator: KubeObject, stored: Stored) -> bool:
    """Whether a snapshot lacks the operator only because its list was refused."""
    ended, named = stored.event.data, state.snapshot.namespaces if state.snapshot else ()
    return isinstance(ended, SnapshotEnded) and "KubeRayOperator" in ended.unseen and operator.namespace not in named


def _pod_changed(history: HistoryProjection, state: CurrentState, pod: Pod, when: Timestamped) -> None:
    objects = state.objects
    if (key := history_key(state, pod)) and not _is_spare_head(objects, pod):
        ended = terminations.between(objects, objects.get(pod.uid, Pod), pod, when, history.of(key))
        _record_terminations(history, objects, key, ended)
        if terminations.is_down(objects.named("Node", "", pod.node)):
            history.record_failed_node(pod.node, key)


def _eviction_reported(history: HistoryProjection, state: CurrentState, event: KubeObject) -> None:
    """Events and pods are watched apart, so the pod's end may have been recorded first."""
    pod = state.objects.get(event.owner_uid, Pod)
    if pod and (key := history_key(state, pod)):
        for end in [each for each in history.of(key).terminations if each.pod.uid == pod.uid]:
            if (evicted := terminations.as_evicted(state.objects, end, event)) is not end:
                terminations.record(history.for_update(key), evicted)


def _is_spare_head(objects: Cache, pod: Pod) -> bool:
    """The end of a second head costs nothing while the first one lives."""
    cluster = objects.parent(pod) if pod.is_head else None
    others = (each for each in objects.pods(cluster) if each.is_head and each.uid != pod.uid) if cluster else ()
    living = (each for each in others if not (each.deleted_at or each.dead))
    return any((each.created, not each.ready) <= (pod.created, not pod.ready) for each in living)


def _record_terminations(history: HistoryProjection, objects: Cache, key: str, ended: list[TerminationRecord]) -> None:
    for termination in ended:
        own, cluster = history.for_update(key), objects.get(key, RayCluster)
        terminations.record(own, terminations.as_evicted(objects, termination))
        if termination.node_fault:
            history.record_failed_node(termination.node, key)
        if termination.head and termination.main:
            own.answering_since = own.failing_since = None
            if cluster and not cluster.keeps_gcs_state:
                serve_apps.record_state_lost(own, termination)


def _ray_object_changed(history: HistoryProjection, state: CurrentState, obj: RayObject, when: Timestamped) -> None:
    history.set_flag("unattended", obj.uid, obj.status.unwritten and not isinstance(obj, RayJob | RayCronJob))
    if isinstance(obj, RayCluster):
        history.set_flag("conditionless", obj.uid, "head" in obj.status and "conditions" not in obj.status)
        if obj.deleted_at:
            _cluster_leaving(history, state.objects, obj, when)
    if isinstance(obj, RayJob):
        job_failures.record(history, state, obj, when)
        cron_jobs.job_changed(history, state, obj, when)
    if isinstance(obj, RayCronJob):
        cron_jobs.changed(history, state, obj, when)
    if before := state.objects.get(obj.uid, RayObject):
        edits.record(history.for_update(obj.uid), before, obj, when)
    else:
        _mark_clusters_dirty(state, obj)
    if isinstance(obj, RayService):
        # Where we may not ask Ray, the service's status is all that is known of its applications.
        for cluster in state.objects.children(obj, RayCluster):
            if (probe := state.probe(cluster)) and probe.answer.failure in ACCESS_DENIED:
                serve_apps.record(history.for_update(cluster.uid), probe.answer, obj, state.objects.head(cluster), when)


def _mark_clusters_dirty(state: CurrentState, owner: RayObject) -> None:
    """A cluster is diagnosed with its owner or by itself, so it matters when that owner comes or goes."""
    state.dirty.update(cluster.uid for cluster in state.objects.children(owner, RayCluster))


def _cluster_leaving(history: HistoryProjection, objects: Cache, cluster: RayObject, when: Timestamped) -> None:
    service = objects.parent(cluster, RayService)
    if service and not service.deleted_at and Rollout.of(objects, service).active_name == cluster.name:
        own = history.for_update(service.uid)
        if not (own.cluster_lost and own.cluster_lost.pod == cluster.ref):
            own.cluster_lost = TerminationRecord(**dict(when), how="deleted", pod=cluster.ref)


def _ports_differ(before: KubeObject, after: KubeObject) -> bool:
    return before.spec.get("ports") != after.spec.get("ports")


def _endpoints_changing(
    history: HistoryProjection, objects: Cache, before: Service | EndpointSlice, when: Timestamped
) -> None:
    front = before if isinstance(before, Service) else objects.parent(before)
    service = _served_through(objects, front) if front else None
    if service and (isinstance(before, Service) or before.ready_pods):
        history.for_update(service.uid).endpoint_lost = when


def _served_through(objects: Cache, front: KubeObject) -> RayService | None:
    """The RayService whose requests go through this Service."""
    if service := objects.parent(front, RayService):
        return service if front.name == names.serve_service(service.body) else None
    cluster = objects.parent(front, RayCluster)
    if not (cluster and front.name == names.cluster_serve_service(cluster.name)):
        return None
    service = objects.parent(cluster, RayService)
    return service if service and service.spec.incremental and Rollout.of(objects, service).share(cluster) else None


def _route_changed(history: HistoryProjection, objects: Cache, obj: Gateway | HTTPRoute, when: Timestamped) -> None:
    if (service := objects.parent(obj, RayService)) is None:
        return
    own, before, accepted = history.for_update(service.uid), objects.get(obj.uid, type(obj)), obj.acceptance.accepted
    # Without `before` it may only be listed again, after a restart.
    is_new = own.route_changed is None or own.route_changed.at < obj.created
    if (before.generation, before.acceptance.accepted) != (obj.generation, accepted) if before else is_new:
        own.route_changed = when
    if isinstance(obj, HTTPRoute):
        own.route_was_accepted = accepted or (own.route_was_accepted and bool(before or not is_new))


def _record_failed_nodes(history: HistoryProjection, objects: Cache, nodes: set[str]) -> None:
    for cluster in objects.of_kind(RayCluster):
        for node in nodes.intersection(pod.node for pod in objects.pods(cluster)):
            history.record_failed_node(node, cluster.uid)
