"""What Serve runs on a cluster, and whether that answers requests."""

import re

from rayledger_core.ray.model.service import ReportedApp
from rayledger_core.state.objects import Pod, RayService
from rayledger_proto.probes import HeadProbed, ServeApp, ServeDeployment, ServeState

ACCESS_DENIED = ("unauthorized", "proxy-forbidden")
"""The failures of a probe that say nothing about the head's health."""
FAILED = ("DEPLOY_FAILED", "UNHEALTHY")
"""Statuses of an app or a deployment. Neither says whether any replica still runs."""
_START_FAILURE = re.compile(r"A (?:replica|deployment actor) failed to start|The deployment failed to start")
"""Ray 2.41 and 2.61 say the first at each failed attempt. Ray 2.9 says only the second, once three have failed."""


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


def awaits_replica(deployment: ServeDeployment) -> bool:
    """Whether requests must wait for its first replica, even if only because it was scaled to zero."""
    return not deployment.running_replicas and (deployment.target_replicas > 0 or deployment.status in FAILED)


def fails_to_start(deployment: ServeDeployment) -> bool:
    """Whether the last attempt to start a replica failed, and Ray has no other verdict yet."""
    if deployment.status == "DEPLOY_FAILED":
        return True
    return deployment.status != "HEALTHY" and bool(_START_FAILURE.search(deployment.message))


def cannot_start(app: ServeApp) -> bool:
    """Whether its build failed, or the start of a replica."""
    return app.status == "DEPLOY_FAILED" or any(map(fails_to_start, app.deployments.values()))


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
