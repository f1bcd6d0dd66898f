"""Whether something that should run is still starting, and when that has taken too long."""

from dataclasses import dataclass, replace
from datetime import datetime

from rayledger_core.diagnosis.context import ClusterContext, OwnerContext, changed_at
from rayledger_core.diagnosis.gcs_volumes import volume_wait
from rayledger_core.diagnosis.queue_waits import after_queue, waits_of
from rayledger_core.state import KubeObject

STUCK_SECONDS = 600
DEPLOY_SECONDS = 1800
"""For a Serve app, which may have packages to install and a model to load."""


@dataclass(frozen=True)
class Startup:
    since: datetime
    waits_for: str
    """Completes "It waits for ..."."""
    limit: int = STUCK_SECONDS
    """The seconds after which it counts as stuck."""

    def is_stuck(self, owner: OwnerContext) -> bool:
        return owner.timer.passed(self.since, self.limit)


def startup_of(owner: OwnerContext) -> Startup | None:
    """None if it runs, is not meant to, or waits in a queue. A rollout is left to UpgradeStalled."""
    if not owner.wanted or owner.cron_job or (startup := _startup(owner)) is None or waits_of(owner):
        return None
    return replace(startup, since=after_queue(owner, startup.since))


def _startup(owner: OwnerContext) -> Startup | None:
    cluster = owner.active or next(iter(owner.clusters), None)
    if cluster and cluster.head_up_since is None:
        volume = volume_wait(cluster, cluster.head)
        what = f"GCS's volume: the claim {volume.claim} {volume.what}" if volume else "its head to be ready"
        return Startup(_head_awaited_since(cluster), what)
    if owner.job:
        return _of_job(owner, cluster)
    if cluster is None:
        edit = owner.last_edit()
        return Startup(_latest(owner.obj, edit.at if edit else None), "a cluster to be created")
    return _of_service(cluster) if owner.is_service else None


def _of_job(owner: OwnerContext, cluster: ClusterContext | None) -> Startup | None:
    """A job in the stage Waiting waits for a person to submit it."""
    if owner.job is None or owner.job_stage in ("Running", "Waiting"):
        return None
    failure = owner.history.job_failure
    up = cluster.head_up_since if cluster else None
    since = _latest(owner.obj, owner.job.status.start_time, failure.at if failure else None, up)
    return Startup(since, "its job to be submitted" if cluster else "its cluster")


def _of_service(cluster: ClusterContext) -> Startup | None:
    owner, records = cluster.owner, cluster.history.apps
    edit = owner.last_edit("serve")
    since = max(filter(None, (cluster.head_up_since, edit.at if edit else None)))
    deploying = [name for name in cluster.apps if name in records and records[name].status == "DEPLOYING"]
    if deploying:
        since = max(since, min(records[name].changed.at for name in deploying))
        return Startup(since, "its apps to be deployed", DEPLOY_SECONDS)
    if cluster.active:
        return None
    if cluster.all_serving:
        since = max([since, *(app.changed.at for app in records.values())])
        return Startup(since, "a pod that is ready to take requests")
    return Startup(since, "its apps to run")


def _head_awaited_since(cluster: ClusterContext) -> datetime:
    if cluster.head:
        return max(cluster.head.created, changed_at(cluster.head, "Ready"))
    return _latest(cluster.obj, *(each.at for each in cluster.head_terminations))


def _latest(obj: KubeObject, *times: datetime | None) -> datetime:
    """Its conditions change when it is resumed."""
    changes = (each.last_transition_time for each in obj.conditions)
    return max(filter(None, (obj.created, *changes, *times)))
