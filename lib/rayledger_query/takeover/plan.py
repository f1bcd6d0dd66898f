"""The take-over plan: every step, listed under the Ray object that a user created."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from rayledger_core.diagnosis.context import top_owner
from rayledger_core.engine.dry_run import DryRun
from rayledger_core.ray.kinds import RAY_KINDS
from rayledger_core.state import View, add_ons
from rayledger_proto.actions import Announce
from rayledger_proto.base import Model, Ref
from rayledger_query.takeover.blockers import blockers
from rayledger_query.takeover.steps import LEVELS, Level, PlanStep, step_of

_INVALID_SPEC = ("UnsupportedField", *(f"Invalid{kind}Spec" for kind in RAY_KINDS))
_CANNOT_ACT = ("PlannerError", "MissingCRD")
"""A missing right is only a warning, since the account that asks for the plan is not the one that will act."""


class ObjectPlan(Model):
    object: str
    namespace: str
    uid: str
    steps: list[PlanStep]
    """The most serious first."""


class TakeoverPlan(Model):
    ok: bool
    """Whether nothing blocks the take-over."""
    counts: dict[Level, int]
    objects: list[ObjectPlan]
    """Those with the most serious steps first."""
    notes: list[str]


def plan_takeover(run: DryRun, notes: Iterable[str] = ()) -> TakeoverPlan:
    """`run` must hold a complete view."""
    steps = _steps_by_object(run)
    objects = [
        ObjectPlan(object=str(ref), namespace=ref.namespace, uid=ref.uid, steps=sorted(found, key=_rank))
        for ref, found in steps.items()
    ]
    objects.sort(key=lambda each: (min(map(_rank, each.steps), default=len(LEVELS)), each.namespace, each.object))
    counts = Counter(step.level for each in objects for step in each.steps)
    return TakeoverPlan(
        ok=not counts["blocker"],
        counts={level: counts[level] for level in LEVELS},
        objects=objects,
        notes=[*_coverage_notes(run.view), *notes],
    )


def _steps_by_object(run: DryRun) -> dict[Ref, list[PlanStep]]:
    view, policy = run.view, run.policy
    found: defaultdict[Ref, list[PlanStep]] = defaultdict(list)
    for obj in view.objects.ray_objects():
        if top_owner(view, obj) is obj and not obj.spec.managed_elsewhere:
            found[obj.ref] += blockers(view, obj, zero_downtime=policy.zero_downtime)
    blocked = {ref for ref, steps in found.items() if any(step.level == "blocker" for step in steps)}
    for owner, action in run.actions():
        ref, step = top_owner(view, owner).ref, step_of(view, owner, action, policy)
        if isinstance(action, Announce) and action.reason in (*_INVALID_SPEC, *_CANNOT_ACT):
            # `blockers` has listed these field by field, and a cluster inherits those of its RayService or RayJob.
            if action.reason in _INVALID_SPEC and (ref == owner.ref or ref in blocked):
                continue
            step = PlanStep("blocker", f"{owner.ref}: {action.because}")
        if step not in found[ref]:
            found[ref].append(step)
    return found


def _coverage_notes(view: View) -> Iterator[str]:
    namespaces = view.snapshot.namespaces if view.snapshot else ()
    unseen = (each for namespace in namespaces or ("",) for each in view.unseen_in(namespace).items())
    for kind, why in dict.fromkeys(unseen):
        if (kind in RAY_KINDS or kind == "Job") and not add_ons.is_absent(view, kind):
            yield f"Could not list {kind}: {why}"
    for name, why in view.lost_namespaces.items():
        yield f"Could not look at the namespace {name}: {why}"


def _rank(step: PlanStep) -> int:
    return LEVELS.index(step.level)
