"""Sends each event to the part of the memory that it concerns."""

from datetime import timedelta

from rayledger_core.ray import names
from rayledger_core.ray.specs import UNWRITTEN_STATUS
from rayledger_core.state import OWNER_KINDS, KubeObject, Pod, View
from rayledger_core.state.coverage import is_only_noticed
from rayledger_core.state.history import edits, jobs, roles, serving, terminations
from rayledger_core.state.history.projection import OPERATOR, SHARED, Flag, HistoryProjection
from rayledger_core.state.history.records import (
    FAILURES_LAST,
    History,
    RecentlyResolved,
    TerminationRecord,
    Timestamped,
)
from rayledger_proto.decisions import Decided
from rayledger_proto.envelope import Stored
from rayledger_proto.incidents import Incident, IncidentChanged
from rayledger_proto.jobs import JobProbed
from rayledger_proto.observations import SnapshotEnded
from rayledger_proto.probes import ContainerCaptured, HeadProbed

ENDINGS_LAST = timedelta(hours=1)
LAST_WRITES = timedelta(seconds=60)
"""A pod made this soon after the operator's end may still be its work."""


def fold(past: HistoryProjection, view: View, stored: Stored) -> None:
    match data := stored.event.data:
        case HeadProbed():
            # The first answer of a known head since a snapshot or a gap.
            late = data.cluster.uid not in view.probes and bool(past.of(data.cluster.uid).incarnation)
            _probed(past, view, data, _mark(stored, late=late))
        case JobProbed() if job := view.objects.get(data.job.uid):
            jobs.probed(_history(past, job.uid), job, data, _mark(stored))
        case ContainerCaptured():
            _captured(past, view, data, _mark(stored))
        case Decided() if view.objects.get(data.owner.uid):
            history = _history(past, data.owner.uid)
            history.planner_error = data.error
            history.planner_failed = (history.planner_failed or _mark(stored)) if data.error else None
        case IncidentChanged():
            _incident(past, data.incident, stored)
            if data.restored:
                view.mark_dirty(data.incident.owner.uid)
        case SnapshotEnded():
            _tidy(past, view)
            time = stored.event.time
            past.failures = {key: each for key, each in past.failures.items() if time - each.last < FAILURES_LAST}


def gone(past: HistoryProjection, view: View, obj: KubeObject, stored: Stored) -> None:
    mark = _mark(stored)
    for flagged in past.flags.values():
        flagged.discard(obj.uid)
    if roles.is_operator(obj) and not _out_of_sight(view, obj, stored):
        _operator_leaving(past, view, obj, mark)
    if isinstance(obj, Pod):
        if (uid := _keeper(view, obj)) and not _is_spare(view, obj):
            _bury(past, view, uid, terminations.of_vanished(view, obj, mark, past.of(uid)))
    elif obj.ref.kind in OWNER_KINDS:
        _cluster_going(past, view, obj, mark)
        _touch_clusters(view, obj)
        past.histories.pop(obj.uid, None)
        past.nodes = {name: rest for name, uids in past.nodes.items() if (rest := uids - {obj.uid})}
    elif obj.ref.kind in ("Service", "EndpointSlice"):
        _endpoints_changing(past, view, obj, mark)


def observed(past: HistoryProjection, view: View, obj: KubeObject, change: str, stored: Stored) -> None:
    if obj.ref.kind == "Event":
        return
    before, mark = view.objects.get(obj.uid), _mark(stored)
    if roles.is_operator(obj):
        _flag(past, "operator", obj.uid, True)
    _note_operator(past, view, obj, mark)
    if isinstance(obj, Pod):
        _pod(past, view, before if isinstance(before, Pod) else None, obj, mark)
    elif obj.ref.kind in OWNER_KINDS:
        _owner(past, view, before, obj, mark)
    elif obj.ref.kind == "EndpointSlice" and before:
        _endpoints_changing(past, view, before, mark)
    elif obj.ref.kind == "Node" and terminations.is_down(obj) and change != "listed":
        _note_stranded(past, view, {obj.name})
    if change == "deleted" and before:
        gone(past, view, obj if obj.deleted_at else before, stored)


def _note_operator(past: HistoryProjection, view: View, obj: KubeObject, mark: Timestamped) -> None:
    """An operator that is out of sight shows itself by the Ray pods that it makes."""
    if roles.is_operator(obj) and obj.deleted_at:
        _operator_leaving(past, view, obj, mark)
    elif isinstance(obj, Pod) and (history := past.histories.get(OPERATOR)) and history.left:
        made_since = (obj.is_head or obj.is_worker) and obj.created > history.left.at + LAST_WRITES
        if made_since or roles.is_operator(obj):
            history.left = None


def _operator_leaving(past: HistoryProjection, view: View, obj: KubeObject, mark: Timestamped) -> None:
    others = filter(None, (view.objects.get(uid) for uid in past.flagged("operator") if uid != obj.uid))
    # At a snapshot's end, the view still holds those that are about to be found gone too.
    present = (each for each in others if not view.snapshot or each.position >= view.snapshot.began)
    if not any(isinstance(each, Pod) and not each.deleted_at for each in present):
        history = _history(past, OPERATOR)
        history.left = history.left or TerminationRecord(**dict(mark), how="deleted", pod=obj.ref)


def _out_of_sight(view: View, operator: KubeObject, stored: Stored) -> bool:
    """Whether a snapshot lacks it only because its list was refused."""
    ended, named = stored.event.data, view.snapshot.namespaces if view.snapshot else ()
    return (
        isinstance(ended, SnapshotEnded) and "KubeRayOperator" in ended.unseen and operator.ref.namespace not in named
    )


def _pod(past: HistoryProjection, view: View, before: Pod | None, pod: Pod, mark: Timestamped) -> None:
    if (uid := _keeper(view, pod)) and not _is_spare(view, pod):
        _bury(past, view, uid, terminations.between(view, before, pod, mark, past.of(uid)))
        if uid != OPERATOR and terminations.is_down(view.objects.named("Node", "", pod.node)):
            past.nodes.setdefault(pod.node, set()).add(uid)


def _keeper(view: View, pod: Pod) -> str:
    """Whose history a pod belongs to. While a snapshot is under way, its cluster may be yet to come."""
    if roles.is_operator(pod):
        return OPERATOR
    if not (pod.is_head or pod.is_worker):
        return ""
    cluster = view.objects.parent(pod)
    return cluster.uid if cluster else "" if view.complete else pod.owner_uid


def _is_spare(view: View, pod: Pod) -> bool:
    """The end of a second head costs nothing while the first one lives."""
    cluster = view.objects.parent(pod) if pod.is_head else None
    others = (each for each in view.objects.pods(cluster) if each.is_head and each.uid != pod.uid) if cluster else ()
    living = (each for each in others if not (each.deleted_at or each.dead))
    return any((each.created, not each.ready) <= (pod.created, not pod.ready) for each in living)


def _bury(past: HistoryProjection, view: View, uid: str, ended: list[TerminationRecord]) -> None:
    for death in ended:
        history, cluster = _history(past, uid), view.objects.get(uid)
        terminations.remember(history, death)
        if death.node_fault and uid != OPERATOR:
            past.nodes.setdefault(death.node, set()).add(uid)
        if death.head and death.main:
            history.answering = history.failing = None
            if cluster and not roles.keeps_state(cluster):
                serving.lose_state(history, death)


def _owner(
    past: HistoryProjection, view: View, before: KubeObject | None, owner: KubeObject, mark: Timestamped
) -> None:
    _flag(past, "unattended", owner.uid, owner.status in ({}, UNWRITTEN_STATUS) and owner.ref.kind != "RayJob")
    if owner.ref.kind == "RayCluster":
        _flag(past, "conditionless", owner.uid, "head" in owner.status and "conditions" not in owner.status)
        if owner.deleted_at:
            _cluster_going(past, view, owner, mark)
    if owner.ref.kind == "RayJob":
        host = view.objects.named("RayCluster", owner.ref.namespace, str(owner.status.get("rayClusterName")))
        jobs.changed(_history(past, owner.uid), view, past.of(host.uid if host else ""), owner, mark)
    if before:
        edits.remember(_history(past, owner.uid), before, owner, mark)
    else:
        _touch_clusters(view, owner)
    for cluster in view.objects.children(owner, "RayCluster") if owner.ref.kind == "RayService" else ():
        if (probe := view.probe(cluster)) and probe.answer.failure in roles.REFUSALS:
            _list_apps(past, view, probe.answer, owner, cluster, mark)


def _touch_clusters(view: View, owner: KubeObject) -> None:
    """A cluster is diagnosed with its owner or by itself, so it matters when that owner comes or goes."""
    view.dirty.update(cluster.uid for cluster in view.objects.children(owner, "RayCluster"))


def _cluster_going(past: HistoryProjection, view: View, cluster: KubeObject, mark: Timestamped) -> None:
    service = roles.service_of(view, cluster)
    if service and not service.deleted_at and roles.active_name(view, service) == cluster.name:
        history = _history(past, service.uid)
        if not (history.cluster_lost and history.cluster_lost.pod == cluster.ref):
            history.cluster_lost = TerminationRecord(**dict(mark), how="deleted", pod=cluster.ref)


def _endpoints_changing(past: HistoryProjection, view: View, before: KubeObject, mark: Timestamped) -> None:
    front = before if before.ref.kind == "Service" else view.objects.parent(before)
    service = view.objects.parent(front) if front else None
    if not (front and service and service.ref.kind == "RayService" and front.name == names.serve_service(service.body)):
        return
    if before is front or roles.ready_endpoints(before):
        _history(past, service.uid).endpoint_lost = mark


def _probed(past: HistoryProjection, view: View, answer: HeadProbed, mark: Timestamped) -> None:
    cluster = view.objects.get(answer.cluster.uid)
    head = view.objects.head(cluster) if cluster else None
    # An answer may have been on its way while the head that gave it died.
    if not (cluster and head and (head.uid, head.restarts) == (answer.head.uid, answer.restarts)):
        return
    if not (head.ray and head.ray.running_since):
        return
    _flag(past, "unreachable", cluster.uid, answer.failure not in (None, "unauthorized"))
    serving.answered(_history(past, cluster.uid), answer, mark, durable=roles.keeps_state(cluster))
    if service := roles.service_of(view, cluster):
        _list_apps(past, view, answer, service, cluster, mark)


def _list_apps(
    past: HistoryProjection, view: View, answer: HeadProbed, service: KubeObject, cluster: KubeObject, mark: Timestamped
) -> None:
    if (state := roles.serve_state(answer, service, view.objects.head(cluster))) is not None:
        config = service.serve if roles.pending_name(service) in ("", cluster.name) else None
        serving.listed(_history(past, cluster.uid), state, mark, config.apps if config and not config.error else None)


def _captured(past: HistoryProjection, view: View, captured: ContainerCaptured, mark: Timestamped) -> None:
    pod = view.objects.get(captured.pod.uid)
    uid = _keeper(view, pod) if isinstance(pod, Pod) else captured.owner_uid
    if uid == OPERATOR or view.objects.get(uid):
        history = _history(past, uid)
        died_as_head = any(death.head and death.pod.uid == captured.pod.uid for death in history.terminations)
        terminations.remember_words(
            history, captured, mark, head=died_as_head or (isinstance(pod, Pod) and pod.is_head)
        )
        view.mark_dirty(uid)


def _incident(past: HistoryProjection, incident: Incident, stored: Stored) -> None:
    filed = past.incidents.get(SHARED if incident.shared else incident.owner.uid, {}).get(incident.key)
    # The end of an earlier one that the view had lost.
    if filed and filed.id != incident.id and incident.state == "resolved":
        return
    past.file(incident)
    past.recently_resolved.pop(incident.key, None)
    height = past.peaks.pop(incident.key, incident)
    if incident.shared and incident.state == "open":
        past.peaks[incident.key] = max(incident, height, key=_extent)
    if incident.ending == "recovered" and (at := incident.resolved_at):
        past.recently_resolved = {
            key: each for key, each in past.recently_resolved.items() if stored.event.time - each.at < ENDINGS_LAST
        }
        past.recently_resolved[incident.key] = RecentlyResolved(
            key=incident.key, episode=incident.episode, repeats=incident.repeats, at=at
        )


def _extent(incident: Incident) -> tuple[bool, bool, int, int]:
    claims = len(incident.cause) + len(incident.effects)
    return incident.severity == "critical", bool(incident.stuck), len(incident.affected), claims


def _tidy(past: HistoryProjection, view: View) -> None:
    """Drops what belongs to nobody, and notes what could not be linked while objects came in any order."""
    known = {uid for uid in past.histories if view.objects.get(uid)} | (
        {OPERATOR} if past.flagged("operator") or past.of(OPERATOR).left else set()
    )
    past.histories = {uid: history for uid, history in past.histories.items() if uid in known}
    past.nodes = {}
    for uid, history in past.histories.items():
        for death in history.terminations if uid != OPERATOR else ():
            if death.node_fault:
                past.nodes.setdefault(death.node, set()).add(uid)
    if down := {node.name for node in view.objects.of_kind("Node") if terminations.is_down(node)}:
        _note_stranded(past, view, down)


def _note_stranded(past: HistoryProjection, view: View, nodes: set[str]) -> None:
    for cluster in view.objects.of_kind("RayCluster"):
        for node in nodes.intersection(pod.node for pod in view.objects.pods(cluster)):
            past.nodes.setdefault(node, set()).add(cluster.uid)


def _flag(past: HistoryProjection, flag: Flag, uid: str, raised: bool) -> None:
    flagged = past.flags.setdefault(flag, set())
    flagged.add(uid) if raised else flagged.discard(uid)


def _history(past: HistoryProjection, uid: str) -> History:
    if uid not in past.histories:
        past.histories[uid] = History()
    return past.histories[uid]


def _mark(stored: Stored, *, late: bool = False) -> Timestamped:
    return Timestamped(
        at=stored.event.time, position=stored.position, noticed=late or is_only_noticed(stored.event.data)
    )
