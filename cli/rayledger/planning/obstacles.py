"""What should be settled before a take-over, and what a look at the cluster could not tell."""

from collections.abc import Iterator

from rayledger.planning.steps import Step
from rayledger_core import labels, specs
from rayledger_core.planners.adoption import unobserved
from rayledger_core.planners.job.run import Run
from rayledger_core.planners.service.roles import BuiltFrom, cast, named_pending
from rayledger_core.validation import validate
from rayledger_core.view import Seen, View


def obstacles(view: View, owner: Seen, *, zero_downtime: bool) -> Iterator[Step]:
    problems = (
        [f"spec: {owner.omitted}"] if owner.omitted else [str(each) for each in validate(owner.body) if each.blocks]
    )
    if owner.serve and owner.serve.error:
        problems.append(owner.serve.error)
    for problem in problems:
        if Run.is_over(owner):
            yield Step("warning", problem, "the job is over, but its clean-up rules would not be applied")
        else:
            yield Step("blocker", problem, "rayledger would replace none of its pods until that is corrected")
    if owner.ref.kind == "RayService" and not owner.deleted_at:
        yield from _upgrade(view, owner, zero_downtime and not problems)
        yield from _unheard(view, owner)
    if owner.annotations.get(labels.PAUSED) == "true":
        yield Step("warning", f"it has the annotation {labels.PAUSED}, so nothing but its status would be written")


def _upgrade(view: View, service: Seen, upgrades: bool) -> Iterator[Step]:
    roles = cast(view, service)
    if roles.active is None:
        return
    pending = roles.pending.name if roles.pending else named_pending(service)
    if pending and pending != roles.active.name:
        yield Step(
            "blocker", f"an upgrade from {roles.active.name} to {pending} is pending", "let it finish, or revert it"
        )
        return
    recorded, wanted = BuiltFrom.recorded_on(roles.active), BuiltFrom.of(service)
    if (recorded or BuiltFrom.of(roles.active)).can_become(wanted):
        return
    if recorded is None and unobserved(service):
        text = f"an edit of spec.rayClusterConfig may not have reached {roles.active.name}; it would roll out or stall"
        yield Step("blocker", text, "let KubeRay roll it out, or revert it")
    elif recorded and (_strategy(service) == "NewCluster" or (upgrades and not _strategy(service))):
        text = f"an upgrade is pending: {roles.active.name} was built from an earlier spec.rayClusterConfig"
        yield Step("blocker", text, "let it finish, or revert it")


def _strategy(service: Seen) -> str:
    return specs.string(service.spec, "upgradeStrategy", "type")


def _unheard(view: View, service: Seen) -> Iterator[Step]:
    for cluster in cast(view, service).in_use:
        probe = view.probe(cluster)
        if probe is None or probe.answer.serve is None:
            why = probe.answer.message if probe else "its head is not running"
            yield Step("warning", f"cannot tell whether {cluster.name} would be sent the Serve config", why)
