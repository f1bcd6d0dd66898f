"""Detects that a RayService which was serving no longer can, going by its replicas and the route to them."""

from datetime import datetime, timedelta

from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import ClusterContext, Outage, OwnerContext, head_was_replaced
from rayledger_core.diagnosis.request_impact import is_harmless
from rayledger_core.diagnosis.requests import Requests
from rayledger_core.diagnosis.text import name_apps
from rayledger_core.kube import nested
from rayledger_core.kube.text import clock, duration, sentence
from rayledger_core.ray.model.cluster import SERVE_PORT
from rayledger_core.ray.requests import EXPORT_LAG
from rayledger_core.state import EndpointSlice
from rayledger_core.state.history.records import AppHistory
from rayledger_core.state.serve import is_unbuilt
from rayledger_proto.incidents import Claim

ENDPOINT_SWITCH_SECONDS = 5
"""A Service has no endpoints for a moment when it is pointed at another cluster."""
POD_CREATION_SECONDS = 10
HEAD_RESTART_SECONDS = 600
CLAIMS_SHOWN = 5
FIGURES_SECONDS = 40
"""How long to wait for Serve's metrics to show whether a missing replica costs any request."""
REPEATED_WITHIN = timedelta(minutes=10)


def with_outage(owner: OwnerContext) -> OwnerContext:
    """Sets `owner.outage`, and returns the same context."""
    if not (owner.is_service and owner.wanted and owner.active_name):
        return owner
    if cluster := owner.active:
        # At the last step of an incremental upgrade, the active cluster is emptied on purpose.
        emptied = owner.rollout is not None and owner.rollout.share(owner.rollout.pending) == 100
        stopped = None if emptied else _apps_stopped(cluster) or _apps_found_stopped(cluster)
        if stopped and all(_callers_are_answered(cluster, name, stopped.since) for name in stopped.apps):
            stopped = None
        owner.outage = stopped or _no_endpoints(owner, cluster) or _wrong_port(cluster)
    else:
        owner.outage = _no_cluster(owner)
    return owner


def ready_endpoints(owner: OwnerContext) -> int | None:
    """How many ready pods are behind the serve Service or the route, or None if rayledger may not see that."""
    if not all(owner.view.covers(kind, owner.ref.namespace) for kind in ("Service", "EndpointSlice")):
        return None
    # Unlike `Rollout.ready_endpoints`, this counts a Service that was made again by hand: clients reach that too.
    slices = owner.view.objects.children(owner.serve_service, EndpointSlice) if owner.serve_service else []
    routed = owner.rollout.routed_pods if owner.rollout else set()
    return len(routed.union(*(each.ready_pods for each in slices)))


def misdirected_ports(cluster: ClusterContext) -> tuple[list[int], int] | None:
    """The ports that the serve Service sends to and the one that Serve answers on, if that is not among them."""
    service, port = cluster.owner.serve_service, cluster.obj.spec.head.named_port("serve", SERVE_PORT)
    if not (service and cluster.probe and cluster.probe.answer.proxy_healthy):
        return None
    targets = [each.get("targetPort") or each.get("port") for each in nested.sequence(service.spec, "ports")]
    return (targets, port) if targets and all(type(each) is int and each != port for each in targets) else None


def _wrong_port(cluster: ClusterContext) -> Outage | None:
    changed, ports = cluster.owner.endpoint_lost, misdirected_ports(cluster)
    if not (changed and ports and cluster.timer.passed(changed.at, ENDPOINT_SWITCH_SECONDS)):
        return None
    # Such a Service is no obstacle to callers who come in by another.
    if Requests.of(cluster.owner).since(changed.at + EXPORT_LAG).figures.succeeded:
        return None
    text = "The serve Service sends to a port that Serve does not answer on, so no request gets through."
    return Outage(changed.at, (), (inferred(text, cluster.owner.serve_service, cluster.probe),))


def _callers_are_answered(cluster: ClusterContext, name: str, since: datetime) -> bool:
    """Whether an app that lacks a replica answers its requests even so, or its figures may yet show that it does.

    Requests may not need the deployment that has no replica, and they wait while one is being replaced.
    """
    app, record = cluster.serve.apps.get(name) if cluster.serve else None, cluster.history.apps.get(name)
    if record is None or record.lost or record.vanished or cluster.head_up_since is None:
        return False
    requests = Requests.of(cluster.owner).on(cluster.name).to(name)
    unlisted = app is None or cluster.apps_from_status or is_unbuilt(app)
    in_part = unlisted or bool(app and any(each.running_replicas for each in app.deployments.values()))
    if in_part and (later := requests.since(since + EXPORT_LAG).figures).total:
        return is_harmless(later)
    earlier = [each for each in record.outages if not each.requested and since - each.until < REPEATED_WITHIN]
    so_far = requests.since(earlier[0].at if earlier else since).figures
    unharmed = is_harmless(so_far) if so_far.total else requests.recent.figures.succeeded > 0
    return bool(in_part or earlier) and unharmed and not cluster.timer.passed(since, FIGURES_SECONDS)


def _no_cluster(owner: OwnerContext) -> Outage | None:
    lost = owner.history.cluster_lost
    if lost is None or lost.pod.name != owner.active_name:
        return _no_endpoints(owner, None)
    wanted = owner.wanted_apps or ()
    return Outage(lost.at, wanted, (seen(f"No cluster has served since {clock(lost.at)}.", lost, at=lost.at),))


def _apps_stopped(cluster: ClusterContext) -> Outage | None:
    known = {name: cluster.history.apps[name] for name in cluster.apps if name in cluster.history.apps}
    down = {name: app.down.at for name, app in known.items() if app.down}
    if not down:
        return None
    # Apps that were lost together stay listed together, even if one comes back before another.
    losses = {known[name].lost_at for name in down if known[name].lost}
    stopped = {name: app for name, app in known.items() if app.down or app.lost_at in losses}
    impact = tuple(_stopped(name, app) for name, app in stopped.items())[:CLAIMS_SHOWN]
    return Outage(min(down.values()), tuple(down), impact, all(known[name].requested for name in down))


def _stopped(name: str, app: AppHistory) -> Claim:
    if app.down and app.serving_since:
        served = duration(app.down.at - app.serving_since)
        text = f'App "{name}" stopped serving at {clock(app.down.at)}, after at least {served} of serving.'
        return seen(text, app.down, at=app.down.at)
    times = [clock(time) for time in (app.lost_at, app.serving_since) if time]
    return seen(f'App "{name}" stopped serving at {" and came back at ".join(times)}.', app.changed, at=app.lost_at)


def _apps_found_stopped(cluster: ClusterContext) -> Outage | None:
    """An outage that began before recording did. A cluster gets traffic only after its apps ran, so they have."""
    records = cluster.history.apps
    if not cluster.apps or any(app.serving_since for app in records.values()):
        return _found_unhealthy(cluster)
    if cluster.serve is None and not _head_recently_lost(cluster):
        return None
    if not cluster.timer.passed(cluster.obj.created, POD_CREATION_SECONDS) or may_serve_old_version(cluster):
        return None
    end = cluster.head_terminations[-1] if cluster.head_terminations else None
    first_seen = cluster.history.answering_since.at if cluster.history.answering_since else cluster.obj.created
    since = end.at if end else _not_ready_since(cluster.owner) or first_seen
    # The apps that served were replaced by ones with other names.
    if cluster.history.has_served and (edit := cluster.owner.last_edit("serve")):
        since = max(since, edit.at)
    impact = (
        seen(
            sentence(f"{name_apps(cluster.apps)} {'is' if len(cluster.apps) == 1 else 'are'} not serving"),
            cluster.probe,
            end,
        ),
        inferred(f"The service did serve, since {cluster.name} was given its traffic.", cluster.owner.obj),
    )
    deploying = any(app.status == "DEPLOYING" for app in records.values())
    return Outage(since, cluster.apps, impact, requested=deploying and not end)


def may_serve_old_version(cluster: ClusterContext) -> bool:
    """For apps that were first seen unbuilt: whether the head that ran them when it was given traffic still runs."""
    head, serve = cluster.head, cluster.serve
    if not (cluster.active and head and serve) or head.restarts or head_was_replaced(cluster):
        return False
    unseen = not (cluster.history.has_served or any(app.serving_since for app in cluster.history.apps.values()))
    return unseen and any(is_unbuilt(serve.apps.get(name)) for name in cluster.apps)


def _head_recently_lost(cluster: ClusterContext) -> bool:
    """Whether the apps must have been lost with the head, even though Ray cannot be asked."""
    if cluster.obj.keeps_gcs_state:
        return False
    if cluster.head_started is None:
        return True
    recent = bool(cluster.head_terminations) and not cluster.timer.passed(
        cluster.head_terminations[-1].at, HEAD_RESTART_SECONDS
    )
    return recent and (cluster.head_up_since is None or ready_endpoints(cluster.owner) == 0)


def _found_unhealthy(cluster: ClusterContext) -> Outage | None:
    """Only an app that has been RUNNING becomes UNHEALTHY."""
    found = {
        name: app for name, app in cluster.history.apps.items() if app.status == "UNHEALTHY" and not app.serving_since
    }
    if not found:
        return None
    since = min(app.changed.at for app in found.values())
    text = sentence(f"{name_apps(sorted(found))} had no running replica when first seen, at {clock(since)}")
    return Outage(since, tuple(sorted(found)), (seen(text, *(app.changed for app in found.values())),))


def _no_endpoints(owner: OwnerContext, cluster: ClusterContext | None) -> Outage | None:
    lost = owner.endpoint_lost
    since = lost.at if lost else _not_ready_since(owner)
    if ready_endpoints(owner) or since is None or (ready_endpoints(owner) is None and not _not_ready_since(owner)):
        return None
    if (cluster and _scaled_to_zero(cluster)) or not owner.timer.passed(since, ENDPOINT_SWITCH_SECONDS):
        return None
    text = f"The serve Service lost its last ready endpoint at {clock(since)}, so no request got through."
    return Outage(since, (), (seen(text, lost or owner.obj, at=since),))


def _not_ready_since(owner: OwnerContext) -> datetime | None:
    ready = owner.obj.condition("Ready")
    return ready.last_transition_time if ready.reason == "ZeroServeEndpoints" else None


def _scaled_to_zero(cluster: ClusterContext) -> bool:
    if not (cluster.serve and cluster.all_serving and cluster.probe and cluster.probe.answer.serve):
        return False
    return not any(each.running_replicas for app in cluster.serve.apps.values() for each in app.deployments.values())
