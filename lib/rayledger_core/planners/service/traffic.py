"""Where requests go: the head's serve label, the two stable Services, and the switch to a new cluster."""

from rayledger_core.kube.timestamps import format_time
from rayledger_core.planners.plan_builder import PlanBuilder, annotate
from rayledger_core.planners.service.desired import Desired
from rayledger_core.planners.service.serve_record import ConfigRef, ServeRecord
from rayledger_core.ray import labels
from rayledger_core.state import RayCluster, RayService, View
from rayledger_core.state.revisions import is_asked
from rayledger_core.state.rollout import Rollout
from rayledger_proto.actions import PatchMetadata

_FIELDS_OF_SERVICES = ("spec.serveService", "metadata")
"""What the Services are built from. They are kept up while the rest of the spec is invalid."""


def reconcile(plan: PlanBuilder[RayService], rollout: Rollout, desired: Desired | None) -> None:
    """`desired` is what the pending cluster must run to be promoted. None if it is not to be."""
    service = plan.owner
    if service.omitted or any(each.blocks and each.field.startswith(_FIELDS_OF_SERVICES) for each in service.problems):
        return
    if rollout.pending and desired and _may_promote(plan, rollout, rollout.pending, desired):
        _promote(plan, rollout.pending)
    elif rollout.active and rollout.active.usable:
        # The head Service follows the serve Service by itself, so a fault in one cannot strand the other.
        because = f"it must match the spec and select {rollout.active.name}"
        for builder in ("serve-service", "head-service"):
            plan.create_or_update(plan.build(builder, using=rollout.active), because)
        if current := rollout.own_serve_service:
            # One that only carries our labels may be the user's own.
            old = (each for each in rollout.own_serve_services if each is not current and each.owner_uid == service.uid)
            plan.delete(old, lane="renamed", noun="Service", because=f"the serve Service is now {current.name}")


def _may_promote(plan: PlanBuilder[RayService], rollout: Rollout, cluster: RayCluster, desired: Desired) -> bool:
    service, revision = plan.owner, desired.revision
    if revision.may_fail(plan.now) and is_asked(service, labels.ABORT, revision):
        return False
    if desired.paused and rollout.active and not is_asked(service, labels.PROMOTE, revision):
        plan.wait("RolloutPaused", f"traffic stays on {rollout.active.name} until the rollout is resumed or promoted")
        return False
    return is_ready_for_traffic(plan.view, cluster, desired.required)


def is_ready_for_traffic(view: View, cluster: RayCluster, config: ConfigRef) -> bool:
    record, probe = ServeRecord.on(cluster), view.probe(cluster)
    if record.intent or record.accepted is None or record.accepted.config_id != config.config_id or not config.apps:
        return False
    if probe is None or (serve := probe.answer.serve) is None or record.accepted.target_capacity == 0:
        return False
    if record.accepted.echoed and serve.config_id != config.config_id:
        return False
    running = all(name in serve.apps and serve.apps[name].status == "RUNNING" for name in config.apps)
    pods = view.objects.pods(cluster)
    return running and any(pod.ready and not pod.deleted_at and pod.labels.get(labels.SERVE) == "true" for pod in pods)


def _promote(plan: PlanBuilder[RayService], cluster: RayCluster) -> None:
    because = f"every app is running on {cluster.name}"
    if not cluster.usable or not (switch := plan.action_to_match(plan.build("serve-service", using=cluster), because)):
        return
    steps = [switch.model_copy(update={"because": because})]
    if labels.PROMOTED_AT not in cluster.annotations:
        # Marked first: a cluster that never served is deleted without delay, and this one must not pass for such.
        steps.insert(
            0, annotate(cluster, {labels.PROMOTED_AT: format_time(plan.now)}, lane=switch.lane, because=because)
        )
    plan.do(*steps)


def label_head(plan: PlanBuilder[RayService], cluster: RayCluster) -> None:
    """The head takes requests only while its proxy answers. While that is unknown, the label stays."""
    head, probe = plan.objects.head(cluster), plan.view.probe(cluster)
    excluded = plan.owner.spec.exclude_head
    serves = False if excluded else probe.answer.proxy_healthy if probe else None
    if head is None or serves is None or head.labels.get(labels.SERVE) == (value := str(serves).lower()):
        return
    because = "it is excluded" if excluded else f"its Serve proxy {'answers' if serves else 'does not answer'}"
    lane, metadata = f"label/{cluster.name}", {"labels": {labels.SERVE: value}}
    plan.do(PatchMetadata(lane=lane, noun="HeadPodServeLabel", because=because, target=head.ref, metadata=metadata))
