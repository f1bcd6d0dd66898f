"""What a cluster can serve at its capacity, and whether it has given up the workers that it no longer needs."""

from collections.abc import Collection, Iterable
from datetime import timedelta

from rayledger_core.kube import nested
from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.planners.service import capacity
from rayledger_core.planners.service.serve_record import ServeRecord
from rayledger_core.ray import labels
from rayledger_core.state import RayCluster, RayService, View
from rayledger_core.state.serve import cannot_start, serves
from rayledger_proto.probes import ServeApp, ServeState

GROWS_WITHIN = timedelta(minutes=10)
"""A cluster that still lacks some replicas this long after its capacity was raised is not waiting for them to start."""
IDLE_TIMEOUT_SECONDS = 60


def is_down(view: View, cluster: RayCluster) -> bool:
    """Whether requests to it are known to fail."""
    if not any(pod.ready and pod.labels.get(labels.SERVE) == "true" for pod in view.objects.pods(cluster)):
        return True
    serve, sent = _serve(view, cluster), ServeRecord.on(cluster).last_sent
    return serve is not None and not any(serves(serve.apps.get(name)) for name in (sent.apps if sent else serve.apps))


def is_broken(view: View, cluster: RayCluster) -> bool:
    """Whether it is down because its apps cannot start, which no repair of its pods will end."""
    serve = _serve(view, cluster)
    return serve is not None and any(map(cannot_start, serve.apps.values())) and is_down(view, cluster)


def is_ready(plan: PlanBuilder[RayService], cluster: RayCluster) -> bool:
    """Whether Ray has taken its present capacity, and runs every replica of it."""
    serve = _serve(plan.view, cluster)
    if serve is None or not capacity.is_applied(plan, cluster, serve) or is_down(plan.view, cluster):
        return False
    return all(app.status == "RUNNING" for app in serve.apps.values()) and _running_part(serve.apps.values()) == 1


def share_served(plan: PlanBuilder[RayService], cluster: RayCluster, unhealthy: Collection[str]) -> int:
    """How much of the traffic a rollback can give it now.

    A few missing replicas must not keep a bad release alive, nor may the apps that were `unhealthy` before it.
    """
    wanted, serve = capacity.of(plan.owner, cluster), _serve(plan.view, cluster)
    if is_down(plan.view, cluster):
        return 0
    growing = wanted.raised_at is not None and not plan.is_due(wanted.raised_at + GROWS_WITHIN)
    if serve is None:
        return 0 if growing else wanted.percent
    if growing and not (capacity.is_applied(plan, cluster, serve) and _has_new_targets(serve)):
        return 0
    percent = min(wanted.percent, serve.target_capacity or 100)
    part = _running_part(app for name, app in serve.apps.items() if name not in unhealthy)
    return int(percent if part >= 0.5 and not growing else percent * part)


def is_still_shrinking(plan: PlanBuilder[RayService], cluster: RayCluster) -> bool:
    """Whether Ray has yet to take a lowered capacity, or to remove the workers that it frees. Unknown counts as yes."""
    wanted, serve = capacity.of(plan.owner, cluster), _serve(plan.view, cluster)
    workers = [pod for pod in plan.objects.pods(cluster) if pod.is_worker and not pod.dead]
    can_shrink = ServeRecord.on(cluster).last_sent is not None and not is_down(plan.view, cluster)
    if can_shrink and not (serve and capacity.is_applied(plan, cluster, serve)):
        return True
    if len(workers) * 100 <= wanted.workers * wanted.percent:
        return False
    if serve is None or not _has_new_targets(serve):
        return True
    deployments = [each for app in serve.apps.values() for each in app.deployments.values()]
    # Ray lowers a deployment's target a moment before it stops any replica.
    if any(each.running_replicas > each.target_replicas for each in deployments):
        return True
    busy = {ip for each in deployments for ip in each.replica_ips}
    for group in cluster.spec.groups:
        pods = [pod for pod in workers if pod.group == group.name]
        # Of a replica that spans several hosts, only one is named.
        needed = max(group.min_replicas, sum(pod.ip in busy and not pod.deleted_at for pod in pods))
        if len(pods) > needed * group.hosts:
            return True
    return False


def stopping_early(plan: PlanBuilder[RayService], cluster: RayCluster) -> list[str]:
    """The deployments that were not given the longer shutdown timeout that the cluster's capacity was lowered with."""
    serve, sent = _serve(plan.view, cluster), ServeRecord.on(cluster).accepted
    if not (serve and sent and sent.shutdown_seconds and capacity.is_applied(plan, cluster, serve)):
        return []
    return [
        f"{name} of app {app_name}"
        for app_name, app in serve.apps.items()
        for name, each in app.deployments.items()
        if 0 < (each.shutdown_seconds or 0) < sent.shutdown_seconds
    ]


def idle_timeout(cluster: RayCluster) -> timedelta:
    """The longest that Ray's autoscaler keeps an idle worker."""
    default = nested.integer(cluster.spec.autoscaler_options, "idleTimeoutSeconds", default=IDLE_TIMEOUT_SECONDS)
    own = (nested.integer(group, "idleTimeoutSeconds", default=default) for group in cluster.spec.groups)
    return timedelta(seconds=max(own, default=default))


def _serve(view: View, cluster: RayCluster) -> ServeState | None:
    probe = view.probe(cluster)
    return probe.answer.serve if probe else None


def _has_new_targets(serve: ServeState) -> bool:
    """Ray reports a new capacity a moment before it passes that on to the deployments."""
    deploying = (app for app in serve.apps.values() if app.status == "DEPLOYING")
    return all(any(each.status != "HEALTHY" for each in app.deployments.values()) for app in deploying)


def _running_part(apps: Iterable[ServeApp]) -> float:
    """Of the deployment that lacks the most replicas."""
    deployments = [each for app in apps for each in app.deployments.values() if each.target_replicas]
    return min((1, *(each.running_replicas / each.target_replicas for each in deployments)))
