"""What must be settled before a take-over, and warnings about what the dry run cannot predict."""

from collections.abc import Iterator

from rayledger_core.planners.adoption import unobserved
from rayledger_core.ray import labels
from rayledger_core.state import RayJob, RayObject, RayService, View
from rayledger_core.state.rollout import BuiltFrom, Rollout
from rayledger_query.takeover.steps import PlanStep


def blockers(view: View, owner: RayObject, *, zero_downtime: bool) -> Iterator[PlanStep]:
    problems = [f"spec: {owner.omitted}"] if owner.omitted else [str(each) for each in owner.problems if each.blocks]
    if owner.serve and owner.serve.error:
        problems.append(owner.serve.error)
    for problem in problems:
        if isinstance(owner, RayJob) and owner.status.finished:
            yield PlanStep("warning", problem, "the job is over, but its clean-up rules would not be applied")
        else:
            yield PlanStep("blocker", problem, "rayledger would replace none of its pods until that is corrected")
    if isinstance(owner, RayService) and not owner.deleted_at:
        rollout = Rollout.of(view.objects, owner)
        yield from _pending_upgrade(owner, rollout, zero_downtime and not problems)
        yield from _unknown_serve_state(view, rollout)
    if owner.annotations.get(labels.PAUSED) == "true":
        yield PlanStep("warning", f"it has the annotation {labels.PAUSED}, so nothing but its status would be written")


def _pending_upgrade(service: RayService, rollout: Rollout, upgrades_by_default: bool) -> Iterator[PlanStep]:
    if (active := rollout.active) is None:
        return
    pending = rollout.pending.name if rollout.pending else service.status.reported_pending.cluster_name
    if pending and pending != active.name:
        text = f"an upgrade from {active.name} to {pending} is pending"
        yield PlanStep("blocker", text, "let it finish, or revert it")
        return
    recorded, strategy = BuiltFrom.recorded_on(active), service.spec.upgrade_strategy
    if (recorded or BuiltFrom.of(active)).can_become(BuiltFrom.of(service)):
        return
    if recorded is None and unobserved(service):
        text = f"an edit of spec.rayClusterConfig may not have reached {active.name}; it would roll out or stall"
        yield PlanStep("blocker", text, "let KubeRay roll it out, or revert it")
    elif recorded and (strategy == "NewCluster" or (upgrades_by_default and not strategy)):
        text = f"an upgrade is pending: {active.name} was built from an earlier spec.rayClusterConfig"
        yield PlanStep("blocker", text, "let it finish, or revert it")


def _unknown_serve_state(view: View, rollout: Rollout) -> Iterator[PlanStep]:
    for cluster in rollout.in_use:
        probe = view.probe(cluster)
        if probe is None or probe.answer.serve is None:
            why = probe.answer.message if probe else "its head is not running"
            yield PlanStep("warning", f"cannot tell whether {cluster.name} would be sent the Serve config", why)
