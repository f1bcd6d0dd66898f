"""What should be settled before a take-over, and what a look at the cluster could not tell."""

from collections.abc import Iterator

from rayledger.planning.steps import PlanStep
from rayledger_core.planners.adoption import unobserved
from rayledger_core.planners.job.context import JobContext
from rayledger_core.planners.service.roles import Revision, cast, named_pending
from rayledger_core.ray import labels, specs
from rayledger_core.ray.validation import validate
from rayledger_core.state import KubeObject, View


def obstacles(view: View, owner: KubeObject, *, zero_downtime: bool) -> Iterator[PlanStep]:
    problems = (
        [f"spec: {owner.omitted}"] if owner.omitted else [str(each) for each in validate(owner.body) if each.blocks]
    )
    if owner.serve and owner.serve.error:
        problems.append(owner.serve.error)
    for problem in problems:
        if JobContext.is_over(owner):
            yield PlanStep("warning", problem, "the job is over, but its clean-up rules would not be applied")
        else:
            yield PlanStep("blocker", problem, "rayledger would replace none of its pods until that is corrected")
    if owner.ref.kind == "RayService" and not owner.deleted_at:
        yield from _upgrade(view, owner, zero_downtime and not problems)
        yield from _unheard(view, owner)
    if owner.annotations.get(labels.PAUSED) == "true":
        yield PlanStep("warning", f"it has the annotation {labels.PAUSED}, so nothing but its status would be written")


def _upgrade(view: View, service: KubeObject, upgrades: bool) -> Iterator[PlanStep]:
    roles = cast(view, service)
    if roles.active is None:
        return
    pending = roles.pending.name if roles.pending else named_pending(service)
    if pending and pending != roles.active.name:
        yield PlanStep(
            "blocker", f"an upgrade from {roles.active.name} to {pending} is pending", "let it finish, or revert it"
        )
        return
    recorded, wanted = Revision.recorded_on(roles.active), Revision.of(service)
    if (recorded or Revision.of(roles.active)).can_become(wanted):
        return
    if recorded is None and unobserved(service):
        text = f"an edit of spec.rayClusterConfig may not have reached {roles.active.name}; it would roll out or stall"
        yield PlanStep("blocker", text, "let KubeRay roll it out, or revert it")
    elif recorded and (_strategy(service) == "NewCluster" or (upgrades and not _strategy(service))):
        text = f"an upgrade is pending: {roles.active.name} was built from an earlier spec.rayClusterConfig"
        yield PlanStep("blocker", text, "let it finish, or revert it")


def _strategy(service: KubeObject) -> str:
    return specs.string(service.spec, "upgradeStrategy", "type")


def _unheard(view: View, service: KubeObject) -> Iterator[PlanStep]:
    for cluster in cast(view, service).in_use:
        probe = view.probe(cluster)
        if probe is None or probe.answer.serve is None:
            why = probe.answer.message if probe else "its head is not running"
            yield PlanStep("warning", f"cannot tell whether {cluster.name} would be sent the Serve config", why)
