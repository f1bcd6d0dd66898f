"""A plan in the making: the actions so far, what stands in the way, and when to look again."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from rayledger_core.builders import recipes, updates
from rayledger_core.kube.digests import digest
from rayledger_core.ray import labels, names
from rayledger_core.ray.validation import Problem
from rayledger_core.state import KubeObject, View
from rayledger_core.state.reconcile_state import ActionFailure, PendingRayAction, Submission
from rayledger_proto.actions import Action, Announce, Create, Delete, PatchMetadata, Recipe, Update
from rayledger_proto.base import Json, Ref
from rayledger_proto.policy import Policy

MESSAGE_LENGTH = 900
PROBLEMS_SHOWN = 5
MAX_PODS = 1000
"""In one action, so that a decision fits in a message. The rest follow in the next."""


@dataclass(frozen=True)
class Reason:
    """A condition's reason and message."""

    reason: str
    message: str = ""


def backoff(count: int, first: float, longest: float) -> timedelta:
    """The pause after the `count`th try in a row."""
    return timedelta(seconds=min(first * 2 ** min(count - 1, 20), longest))


def expiry(last: Submission | PendingRayAction | None) -> timedelta:
    """How long the prober has to begin an action. A slow API server can use up the usual time on every try."""
    return timedelta(seconds=60 if last and last.expired else 15)


def retry_at(setback: ActionFailure) -> datetime:
    if setback.outcome == "stale":
        return setback.at + backoff(setback.count, 0.05, 10)
    return setback.at + backoff(setback.count, 1, 10 if setback.outcome == "deferred" else 60)


class PlanBuilder:
    def __init__(self, view: View, owner: KubeObject, now: datetime, policy: Policy) -> None:
        self.view, self.owner, self.now, self.policy = view, owner, now, policy
        self.memory = view.reconcile_state(owner)
        self.actions: list[Action] = []
        self.wake_at: datetime | None = None
        self.stalls: list[Reason] = []
        """What will not mend until someone changes something."""
        self.waits: list[Reason] = []
        """What is under way, or is being retried."""
        self.edit_unsettled = False
        """Whether `observedGeneration` must stay behind, as the only sign of an edit that no operator has acted on."""
        self.starting = False
        """Whether the owner is on its way up for the first time, with nothing wrong."""

    def due(self, time: datetime) -> bool:
        """Whether that time has come. If not, the owner is looked at again when it does."""
        if time > self.now:
            self.wake_at = min(time, self.wake_at or time)
        return time <= self.now

    def do(self, *actions: Action) -> None:
        """Adds the actions of one lane, unless the lane is backing off after a failure."""
        if paused := next(filter(None, map(self._paused_target, actions)), None):
            self.report_pause(paused)
            return
        setback = self.note_setback(actions[0])
        if setback is None or self.due(retry_at(setback)):
            self.actions += actions

    def note_setback(self, action: Action) -> ActionFailure | None:
        """Reports the last failure in this action's lane, unless the spec has changed since."""
        setback = self.memory.failures.get(action.lane)
        if setback is None or setback.generation != self.owner.generation:
            return None
        if setback.error and not isinstance(action, Announce):
            self.waits.insert(0, Reason(_failure(setback), setback.error))
        return setback

    def announce(
        self, reason: str, message: str, *, key: object = "", type: Literal["Normal", "Warning"] = "Warning"
    ) -> None:
        """A Kubernetes Event, made once for each reason and key."""
        mark = f"{reason}/{digest(key)}"
        if mark not in self.memory.announced:
            self.do(
                Announce(lane=f"event/{reason}", type=type, reason=reason, because=message[:MESSAGE_LENGTH], key=mark)
            )

    def stall(self, reason: str, message: str) -> None:
        self.stalls.append(Reason(reason, message))
        self.announce(reason, message, key=message)

    def wait(self, reason: str, message: str) -> None:
        self.waits.append(Reason(reason, message))

    def check_spec(self, more: list[Problem] | None = None) -> list[Problem]:
        """Reports what is wrong with the owner, and returns the problems that block."""
        kind = self.owner.ref.kind
        omitted = [Problem("spec", self.owner.omitted, "invalid")] if self.owner.omitted else []
        problems = omitted or [*self.owner.problems, *(more or ())]
        for level, reason in (("invalid", f"Invalid{kind}Spec"), ("unsupported", "UnsupportedField")):
            if found := [problem for problem in problems if problem.level == level]:
                self.stall(reason, _listed(found))
        if found := [problem for problem in problems if not problem.blocks]:
            self.announce("QuestionableSpec", _listed(found), key=_listed(found))
        return [problem for problem in problems if problem.blocks]

    def paused_by(self) -> Ref | None:
        objects = self.view.objects
        holders = [*objects.owner_chain(self.owner), objects.named("Namespace", "", self.owner.ref.namespace)]
        return next((each.ref for each in holders if each and each.annotations.get(labels.PAUSED) == "true"), None)

    def report_pause(self, holder: Ref) -> None:
        self.wait("Paused", f"{holder} has the annotation {labels.PAUSED}, so it is not changed")

    def _paused_target(self, action: Action) -> Ref | None:
        """An owner that is not paused itself must still leave a paused cluster alone."""
        objects = self.view.objects
        refs = action.targets if isinstance(action, Delete) else ()
        refs = (action.target,) if isinstance(action, Update | PatchMetadata) else refs
        lines = (objects.owner_chain(obj) for ref in refs if (obj := objects.get(ref.uid)))
        clusters = (each for line in lines for each in line if each.ref.kind == "RayCluster")
        return next((each.ref for each in clusters if each.annotations.get(labels.PAUSED) == "true"), None)

    def suffix(self, *parts: object) -> str:
        """Differs in each decision, so that no name is used twice."""
        return names.suffix(self.owner.uid, self.view.position, self.now.timestamp(), *parts)

    def recipe(
        self, builder: str, params: Json | None = None, *, body: Json | None = None, using: KubeObject | None = None
    ) -> tuple[Recipe, Json]:
        """A recipe with the owner as its source, and the masked object that it gives. `body` is the last valid spec."""
        given = recipes.BuildInputs(body or self.owner.body, params or {}, self.policy, using.body if using else {})
        built = recipes.build(builder, given)
        return self.describe(builder, given, built, using), built

    def describe(
        self, builder: str, given: recipes.BuildInputs, built: Json, using: KubeObject | None = None
    ) -> Recipe:
        return Recipe(
            builder=builder,
            source=self.owner.ref,
            generation=self.owner.generation,
            using=using.ref if using else None,
            kept=given.source is not self.owner.body,
            params=given.params,
            digest=digest(built),
        )

    def ref(self, built: Json) -> Ref:
        return Ref(kind=built["kind"], namespace=self.owner.ref.namespace, name=names.of(built))

    def converge(self, recipe: Recipe, built: Json, because: str = "it differs from the spec") -> Action | None:
        """The action that makes a watched object match its recipe, if it does not already."""
        target = self.ref(built)
        lane, noun = str(target), target.kind
        if not self.view.covers(target.kind, target.namespace):
            why = self.view.unseen_in(target.namespace).get(target.kind, "not watched")
            self.stall("MissingRight", f"cannot keep {target}: {why}")
            return None
        live = self.view.objects.named(target.kind, target.namespace, target.name)
        if live is None or self.view.objects.parent(live) is not self.owner:
            return Create(lane=lane, noun=noun, because=f"{target} does not exist", target=target, recipe=recipe)
        if updates.must_be_recreated(live.body, built):
            return Delete(
                lane=lane, noun=noun, because="a headless Service cannot change its type", targets=(live.ref,)
            )
        # A webhook may undo our update. Making it again at the same version would go on for ever.
        if updates.up_to_date(live.body, built) or self.memory.settled.get(lane) == (recipe.digest, live.version):
            return None
        return Update(lane=lane, noun=noun, because=because, target=live.ref, recipe=recipe)

    def delete(self, lane: str, noun: str, because: str, objects: list[KubeObject]) -> None:
        if targets := tuple(obj.ref for obj in objects if not obj.deleted_at):
            self.do(Delete(lane=lane, noun=noun, because=because, targets=targets[:MAX_PODS]))

    def set_finalizer(self, finalizer: str, *, present: bool, because: str) -> None:
        others = [each for each in self.owner.finalizers if each != finalizer]
        metadata = {"finalizers": [*others, finalizer] if present else others}
        owner = self.owner
        self.do(
            PatchMetadata(lane="finalizer", because=because, target=owner.ref, metadata=metadata, version=owner.version)
        )


def annotate(
    obj: KubeObject, annotations: Mapping[str, str | None], *, lane: str, because: str, cas: bool = False
) -> PatchMetadata:
    metadata = {"annotations": dict(annotations)}
    return PatchMetadata(
        lane=lane, because=because, target=obj.ref, metadata=metadata, version=obj.version if cas else None
    )


def _failure(setback: ActionFailure) -> str:
    if setback.outcome == "deferred":
        return "DeleteCapReached"
    verb = {"create": "Create", "create-pods": "Create", "delete": "Delete"}.get(setback.step.do, "Update")
    return f"Failed{verb}{setback.step.noun}"


def _listed(problems: list[Problem]) -> str:
    more = len(problems) - PROBLEMS_SHOWN
    return "; ".join(map(str, problems[:PROBLEMS_SHOWN])) + (f"; and {more} more" if more > 0 else "")
