"""What Serve runs on a cluster, and whether that answers requests."""

from rayledger_core.ray.model.service import ReportedApp
from rayledger_core.state.objects import Pod, RayService
from rayledger_proto.probes import HeadProbed, ServeApp, ServeDeployment, ServeState

ACCESS_DENIED = ("unauthorized", "proxy-forbidden")
"""The failures of a probe that say nothing about the head's health."""
FAILED = ("DEPLOY_FAILED", "UNHEALTHY")
"""Statuses of an app or a deployment. Neither says whether any replica still runs."""


def serve_state(answer: HeadProbed, service: RayService, head: Pod | None) -> ServeState | None:
    """What Ray said or, where we may not ask it, what the operator has reported since the head started."""
    if answer.serve is not None or answer.failure not in ACCESS_DENIED:
        return answer.serve
    status, started = service.status, head.ray.running_since if head and head.ray else None
    if not (head and head.ready and started and status.last_update_time and status.last_update_time > started):
        return None
    for report in (status.reported_active, status.reported_pending):
        # During a rollout KubeRay stops asking the active cluster, and reports it as empty.
        is_asked = report.apps or report is status.reported_pending or not status.reported_pending.cluster_name
        if report.cluster_name == answer.cluster.name and is_asked:
            return ServeState(apps={name: _as_probed(app) for name, app in report.apps.items()})
    return None


def _as_probed(app: ReportedApp) -> ServeApp:
    deployments = {
        name: ServeDeployment(status=each.status, message=each.message) for name, each in app.deployments.items()
    }
    return ServeApp(status=app.status, message=app.message, deployments=deployments)


def lacks_replica(deployment: ServeDeployment) -> bool:
    """Whether it needs a replica and has none. Ray 2.9 and an operator's status give no target, only a failed state."""
    needed = deployment.status in FAILED or (deployment.target_replicas > 0 and deployment.status != "UPSCALING")
    return needed and not deployment.running_replicas


def is_unbuilt(app: ServeApp | None) -> bool:
    """Whether Ray is importing the app's code, or failed to.

    It then lists no deployments, but leaves the route and the replicas of the last build as they were.
    """
    return app is not None and app.status in ("DEPLOYING", "DEPLOY_FAILED") and not app.deployments


def serves(app: ServeApp | None) -> bool:
    """Whether requests get answers. A deployment that is scaled to zero, or waking from it, makes them wait."""
    if app is None or app.status in ("NOT_STARTED", "DELETING"):
        return False
    deployments = app.deployments.values()
    if any(map(lacks_replica, deployments)):
        return False
    return app.status == "RUNNING" or any(
        each.running_replicas or (each.status == "HEALTHY" and not each.target_replicas) for each in deployments
    )
