"""The plan: its steps, by the object that a user made."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from rayledger.planning.blockers import obstacles
from rayledger.planning.steps import LEVELS, Level, PlanStep, step_of
from rayledger_core.diagnosis.context import top_owner
from rayledger_core.engine.dry_run import DryRun
from rayledger_core.ray import specs
from rayledger_core.state import OWNER_KINDS
from rayledger_proto.actions import Announce
from rayledger_proto.base import Ref

INVALID = ("UnsupportedField", *(f"Invalid{kind}Spec" for kind in OWNER_KINDS))


@dataclass
class PlanReport:
    objects: dict[Ref, list[PlanStep]]
    notes: list[str] = field(default_factory=list)

    @property
    def counts(self) -> Counter[Level]:
        return Counter(step.level for steps in self.objects.values() for step in steps)


def report_on(run: DryRun) -> PlanReport:
    view, policy = run.view, run.policy
    found: defaultdict[Ref, list[PlanStep]] = defaultdict(list)
    for owner in view.objects.of_kind(*OWNER_KINDS):
        if top_owner(view, owner) is owner and not specs.managed_elsewhere(owner.body):
            found[owner.ref] += obstacles(view, owner, zero_downtime=policy.zero_downtime)
    refused = {ref for ref, steps in found.items() if any(step.level == "blocker" for step in steps)}
    for owner, action in run.actions():
        ref, step = top_owner(view, owner).ref, step_of(view, owner, action, policy)
        if isinstance(action, Announce) and action.reason in (*INVALID, "PlannerError"):
            # Listed above, field by field. A cluster has the faults of the service or job that it was made for.
            if action.reason in INVALID and (ref == owner.ref or ref in refused):
                continue
            step = PlanStep("blocker", f"{owner.ref}: {action.because}")
        if step not in found[ref]:
            found[ref].append(step)
    namespaces = view.snapshot.namespaces if view.snapshot else ()
    unseen = [each for namespace in namespaces or ("",) for each in view.unseen_in(namespace).items()]
    notes = [f"Could not list {kind}: {why}" for kind, why in dict.fromkeys(unseen) if kind in (*OWNER_KINDS, "Job")]
    notes += [f"Could not look at the namespace {name}: {why}" for name, why in view.lost_namespaces.items()]
    return PlanReport(
        {ref: sorted(steps, key=lambda step: LEVELS.index(step.level)) for ref, steps in found.items()}, notes
    )
