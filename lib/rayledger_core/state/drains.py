"""Which clusters and workers are being drained, and what the prober has seen of that."""

from rayledger_core.kube.text import counted
from rayledger_core.ray import labels
from rayledger_core.state.cache import Cache
from rayledger_core.state.current import CurrentState
from rayledger_core.state.objects import KubeObject, Pod, RayCluster, RayService, Service
from rayledger_core.state.rollout import Rollout
from rayledger_proto.drains import Drain, DrainProbed


def sender_to(objects: Cache, service: RayService, rollout: Rollout, cluster: RayCluster) -> KubeObject | None:
    """A Service or a route of the RayService that still sends requests to the cluster."""
    selecting = (each for each in objects.children(service, Service) if each.selected_cluster == cluster.name)
    return next(selecting, rollout.route if rollout.share(cluster) else None)


def mark_of_cluster(objects: Cache, cluster: RayCluster) -> str:
    """Empty unless it is retiring and has lost the traffic."""
    mark, service = cluster.annotations.get(labels.RETIRE_AT, ""), objects.parent(cluster, RayService)
    if not (mark and service) or cluster.deleted_at:
        return ""
    return "" if sender_to(objects, service, Rollout.of(objects, service), cluster) else mark


def mark_of_worker(pod: Pod) -> str:
    """Empty unless it is being drained."""
    return "" if pod.deleted_at else pod.annotations.get(labels.DRAINING_SINCE, "")


def of_cluster(state: CurrentState, cluster: RayCluster) -> Drain | None:
    """None while the prober has said nothing of the present drain."""
    probe = state.latest(DrainProbed).get(cluster.uid)
    drain = probe.answer.whole if probe else None
    return drain if drain and drain.mark == cluster.annotations.get(labels.RETIRE_AT) else None


def of_worker(state: CurrentState, cluster: RayCluster, pod: Pod) -> Drain | None:
    probe = state.latest(DrainProbed).get(cluster.uid)
    drain = probe.answer.workers.get(pod.name) if probe else None
    return drain if drain and drain.mark == mark_of_worker(pod) else None


def describe(drain: Drain | None) -> str:
    """A clause that says what is left."""
    if drain is None:
        return "its requests have not been counted yet"
    if drain.open:
        return f"it has {counted(drain.open, 'open request')}"
    if drain.arriving:
        return "it has been answering requests"
    if drain.state == "unread":
        return f"its requests cannot be counted ({drain.unread})"
    return "no request is open on it" + ("" if drain.state == "quiet" else ", which Ray's next metrics must confirm")
