"""Changes a cluster's capacity, and says with which capacity its Serve config is to be sent."""

from datetime import timedelta
from typing import NamedTuple

from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.planners.service.serve_record import SentConfig, ServeRecord
from rayledger_core.ray.target_capacity import Capacity
from rayledger_core.state import RayCluster, RayService
from rayledger_proto.probes import ServeState

RECONFIGURES_WITHIN = timedelta(seconds=30)
"""How long to wait for running replicas to take a longer shutdown timeout."""


class Sizing(NamedTuple):
    """What the prober adds to a config. None leaves the config's own."""

    target_capacity: int | None = None
    shutdown_seconds: int | None = None

    @classmethod
    def of(cls, sent: SentConfig) -> "Sizing":
        return cls(sent.target_capacity, sent.shutdown_seconds)


def of(service: RayService, cluster: RayCluster) -> Capacity:
    """An upgrade that KubeRay began has only the status."""
    if recorded := Capacity.among(cluster.annotations):
        return recorded
    reported = service.status.report_on(cluster.name).target_capacity
    return Capacity(percent=100 if reported is None else min(100, max(0, reported)))


def resize(
    plan: PlanBuilder[RayService], cluster: RayCluster, percent: int, because: str, shutdown: timedelta | None = None
) -> None:
    """`shutdown` is how long the replicas that this stops may take."""
    before = of(plan.owner, cluster)
    # An update from the spec carries the present capacity, and would undo this.
    if before.percent == percent or plan.has_planned("cluster"):
        return
    # At full size the cluster's own bounds count, since an edit may have changed them.
    after = Capacity(percent=percent, min_replicas=before.min_replicas if before.percent < 100 else {})
    if percent > before.percent:
        after = after.model_copy(update={"raised_at": plan.now})
    else:
        workers = before.workers or sum(pod.is_worker for pod in plan.objects.pods(cluster)) * 100 // before.percent
        seconds = int(shutdown.total_seconds()) if shutdown else None
        after = after.model_copy(update={"lowered_at": plan.now, "workers": workers, "shutdown_seconds": seconds})
    too_small = [group.name for group in cluster.spec.groups if group.replicas < after.least_replicas(group)]
    params = {"capacity": after.model_dump(mode="json"), "resize": too_small}
    resized = plan.build("resized-cluster", params, using=cluster)
    plan.do(resized.update(cluster, lane=f"capacity/{cluster.name}", because=f"its capacity is {percent}%, {because}"))


def sizing(plan: PlanBuilder[RayService], cluster: RayCluster, serve: ServeState, record: ServeRecord) -> Sizing:
    """Ray stops a replica by the timeout that it had before, so a longer one is sent ahead of a lower capacity."""
    wanted, last = of(plan.owner, cluster), record.last_sent
    if wanted.percent == 100:
        return Sizing()
    if last is None or not serve.apps:
        return Sizing(wanted.percent)
    if wanted.shutdown_seconds and wanted.percent < (100 if last.target_capacity is None else last.target_capacity):
        deploying = any(app.status == "DEPLOYING" for app in serve.apps.values())
        if not last.shutdown_seconds:
            return Sizing(last.target_capacity, wanted.shutdown_seconds)
        if record.intent or (deploying and not plan.is_due(last.at + RECONFIGURES_WITHIN)):
            return Sizing.of(last)
    return Sizing(wanted.percent, last.shutdown_seconds)


def is_applied(plan: PlanBuilder[RayService], cluster: RayCluster, serve: ServeState) -> bool:
    """Whether Ray has been given the cluster's present capacity. A probe is published before a submission's outcome."""
    percent, record = of(plan.owner, cluster).percent, ServeRecord.on(cluster)
    if record.intent or record.accepted is None:
        return False
    if percent == 100:
        return record.accepted.target_capacity is None
    return record.accepted.target_capacity == percent == serve.target_capacity
