"""What a planner writes to: the actions so far, what the status should report, and when to look again.

Every action has a lane. The actions of one lane run in order and back off together; lanes are independent.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Generic, Literal, TypeVar

from rayledger_core.builders import recipes, updates
from rayledger_core.kube.digests import digest
from rayledger_core.kube.durations import parse_duration
from rayledger_core.ray import labels, names
from rayledger_core.ray.kinds import KINDS, kind_of
from rayledger_core.ray.validation import Problem
from rayledger_core.state import KubeObject, RayCluster, RayObject, View, add_ons, scheduling
from rayledger_core.state.reconcile_state import ActionFailure, PendingRayAction, Submission
from rayledger_proto.actions import (
    Action,
    Announce,
    Create,
    CreatePods,
    Delete,
    PatchMetadata,
    Recipe,
    StoredRevision,
    Update,
)
from rayledger_proto.base import Json, Ref
from rayledger_proto.policy import Policy

Owner_co = TypeVar("Owner_co", bound=RayObject, covariant=True)

MESSAGE_LENGTH = 900
PROBLEMS_SHOWN = 5
MAX_PODS = 1000
"""In one action, so that a decision fits in a message. The rest follow in the next decision."""


@dataclass(frozen=True)
class Reason:
    """A condition's reason and message."""

    reason: str
    message: str = ""


@dataclass(frozen=True)
class DesiredObject:
    """An object as built from the masked owner, and the recipe by which the executor builds the real one."""

    ref: Ref
    body: Json
    recipe: Recipe

    def create(self, *, lane: str, noun: str, because: str) -> Create:
        return Create(lane=lane, noun=noun, because=because, target=self.ref, recipe=self.recipe)

    def update(self, live: KubeObject | None = None, *, lane: str, because: str) -> Update:
        """Leave out `live` for a kind that is not watched. It is then created if it is missing, with no Event."""
        target, noun = (live.ref, self.body["kind"]) if live else (self.ref, "")
        return Update(lane=lane, noun=noun, because=because, target=target, recipe=self.recipe)


class PlanBuilder(Generic[Owner_co]):
    def __init__(self, view: View, owner: Owner_co, now: datetime, policy: Policy) -> None:
        self.view, self.objects, self.owner, self.now, self.policy = view, view.objects, owner, now, policy
        self.reconcile_state = view.reconcile_state(owner)
        self.actions: list[Action] = []
        self.wake_at: datetime | None = None
        self.stalls: list[Reason] = []
        """What will not improve until someone changes something. It becomes the `Stalled` condition."""
        self.waits: list[Reason] = []
        """What is under way, or is being retried. It becomes the `Reconciling` condition."""
        self.refusals: list[str] = []
        """The errors of the writes that are being retried."""
        self.drains: list[Reason] = []
        """Why old clusters are still there. It becomes the `Draining` condition, for which kstatus does not wait."""
        self.hold_observed_generation = False
        """Set while a lagging `observedGeneration` is the only sign of an edit that no operator has acted on."""
        self.pods_wait_for: dict[str | None, Reason] = {}
        """By group, or None for all, what new pods lack. While any is held, no pod is replaced for an edit."""
        self.starting = False
        """Whether the owner is on its way up for the first time, with nothing wrong."""

    def is_due(self, time: datetime) -> bool:
        """Whether that time has come. If not, the owner is planned again when it does."""
        if time > self.now:
            self.wake_at = min(time, self.wake_at or time)
        return time <= self.now

    def name_suffix(self, *parts: object) -> str:
        """Differs in each decision, so that no name is used twice."""
        return names.suffix(self.owner.uid, self.view.position, self.now.timestamp(), *parts)

    # Actions

    def do(self, *actions: Action) -> None:
        """Adds the actions of one lane, unless they would change a paused cluster, or the lane is backing off."""
        if paused := self._paused_cluster(actions):
            self._report_pause(paused)
            return
        if any(isinstance(action, CreatePods) and not self.may_create_pods(action.group) for action in actions):
            return
        failure = self.report_last_failure(actions[0])
        if failure is None or self.is_due(_retry_at(failure)):
            self.actions += actions

    def hold_pods(self, reason: str, message: str, group: str | None = None) -> None:
        """Those of one group, or all. The first reason counts. It is reported only if a pod is wanted."""
        self.pods_wait_for.setdefault(group, Reason(reason, message))

    def may_create_pods(self, group: str | None = None) -> bool:
        """Those of one group, or all. If not, that is reported."""
        holds = (each for held, each in self.pods_wait_for.items() if None in (held, group) or held == group)
        if (hold := next(holds, None)) and hold not in self.waits:
            self.waits.append(hold)
        return hold is None

    def has_planned(self, lane: str) -> bool:
        return any(action.lane == lane for action in self.actions)

    def build(
        self,
        builder: str,
        params: Json | None = None,
        *,
        using: KubeObject | None = None,
        source: Json | None = None,
        body: Json | None = None,
    ) -> DesiredObject:
        """Runs a builder on the owner, or on `source`, its last valid spec. Pass `body` if it is built already."""
        inputs = recipes.BuildInputs(source or self.owner.body, params or {}, self.policy, using.body if using else {})
        body = body or recipes.build(builder, inputs)
        recipe = Recipe(
            builder=builder,
            source=self.owner.ref,
            generation=self.owner.generation,
            using=using.ref if using else None,
            kept=inputs.source is not self.owner.body,
            params=inputs.params,
            digest=digest(body),
        )
        return DesiredObject(Ref(kind=kind_of(body), namespace=self.owner.namespace, name=names.of(body)), body, recipe)

    def build_unseen(
        self,
        builder: str,
        kind: str,
        params: Json,
        *,
        using: KubeObject | None = None,
        revision: StoredRevision | None = None,
    ) -> DesiredObject:
        """For an object that only the executor can build, such as one from a revision. `params` has its name."""
        outline = self.build(builder, params, using=using, body={"kind": kind, "metadata": {"name": params["name"]}})
        return replace(outline, recipe=outline.recipe.model_copy(update={"revision": revision}))

    def create_or_update(self, desired: DesiredObject, because: str = "it differs from the spec") -> None:
        if action := self.action_to_match(desired, because):
            self.do(action)

    def action_to_match(self, desired: DesiredObject, because: str) -> Action | None:
        """The action that makes an object of a watched kind what it should be. None if it already is."""
        ref, lane = desired.ref, str(desired.ref)
        if why := add_ons.why_unseen(self.view, ref.namespace, ref.kind):
            self.stall(add_ons.reason_unseen(self.view, ref.kind), f"cannot keep {ref}: {why}")
            return None
        live = self.objects.named(ref.kind, ref.namespace, ref.name)
        owner = self.objects.get(desired.body["metadata"]["ownerReferences"][0]["uid"]) or self.owner
        if live is None or self.objects.parent(live) is not owner or self._is_users(live, owner):
            return desired.create(lane=lane, noun=desired.body["kind"], because=f"{ref} does not exist")
        if updates.must_be_recreated(live.body, desired.body):
            because = "a headless Service cannot change its type"
            return Delete(lane=lane, noun=ref.kind, because=because, targets=(live.ref,))
        if updates.up_to_date(live.body, desired.body) or self.already_updated(lane, desired, live):
            return None
        return desired.update(live, lane=lane, because=because)

    def _is_users(self, live: KubeObject, owner: KubeObject) -> bool:
        return KINDS[live.kind].add_on and not self.objects.is_made_for(live, owner)

    def already_updated(self, lane: str, desired: DesiredObject, live: KubeObject) -> bool:
        """A webhook or an old CRD may undo an update. Making it again at the same version would go on for ever."""
        return self.reconcile_state.last_updates.get(lane) == (desired.recipe.digest, live.version)

    def delete(self, objects: Iterable[KubeObject], *, lane: str, noun: str, because: str) -> None:
        """Those that are not terminating already."""
        if targets := tuple(obj.ref for obj in objects if not obj.deleted_at):
            self.do(Delete(lane=lane, noun=noun, because=because, targets=targets[:MAX_PODS]))

    def restore_labels(self, child: KubeObject, expected: dict[str, str]) -> None:
        """Puts back only the missing ones, because another operator may have chosen other values."""
        missing = {key: value for key, value in expected.items() if key not in child.labels}
        if missing and child.owner_uid == self.owner.uid and not child.deleted_at:
            because, metadata = f"{child.ref} has lost its labels", {"labels": missing}
            self.do(PatchMetadata(lane=f"relabel/{child.name}", because=because, target=child.ref, metadata=metadata))

    def add_finalizer(self, finalizer: str, because: str) -> None:
        self._set_finalizers([*self.owner.finalizers, finalizer], because)

    def remove_finalizer(self, finalizer: str, because: str) -> None:
        self._set_finalizers([each for each in self.owner.finalizers if each != finalizer], because)

    def _set_finalizers(self, finalizers: list[str], because: str) -> None:
        target, version, metadata = self.owner.ref, self.owner.version, {"finalizers": finalizers}
        self.do(PatchMetadata(lane="finalizer", because=because, target=target, metadata=metadata, version=version))

    # Reporting

    def record_event(
        self, reason: str, message: str, *, key: object = "", type: Literal["Normal", "Warning"] = "Warning"
    ) -> None:
        """A Kubernetes Event on the owner, recorded once for each reason and key."""
        once, lane = f"{reason}/{digest(key)}", f"event/{reason}"
        if once not in self.reconcile_state.recorded_events:
            self.do(Announce(lane=lane, type=type, reason=reason, because=message[:MESSAGE_LENGTH], key=once))

    def stall(self, reason: str, message: str) -> None:
        self.stalls.append(Reason(reason, message))
        self.record_event(reason, message, key=message)

    def wait(self, reason: str, message: str) -> None:
        self.waits.append(Reason(reason, message))

    def report_last_failure(self, action: Action) -> ActionFailure | None:
        """The last failure in this action's lane, unless the spec has changed since."""
        failure = self.reconcile_state.failures.get(action.lane)
        if failure is None or failure.generation != self.owner.generation:
            return None
        if failure.error and not isinstance(action, Announce):
            self.waits.insert(0, Reason(_failure_reason(failure), failure.error))
            self.refusals += [failure.error] if failure.outcome == "failed" else []
        return failure

    def check_valid(self, serve_config_error: str = "") -> bool:
        """Whether the owner's spec can be acted on. Whatever is wrong with it is reported."""
        owner = self.owner
        problems = [Problem("spec", owner.omitted, "invalid")] if owner.omitted else owner.problems
        problems = [*problems, *scheduling.refusals(self.view, owner, self.policy)]
        invalid, unsupported, warnings = (
            [str(each) for each in problems if each.level == level] for level in ("invalid", "unsupported", "warning")
        )
        if serve_config_error and not owner.omitted:
            invalid.append(serve_config_error)
        if invalid:
            self.stall(f"Invalid{owner.kind}Spec", _summary(invalid))
        if unsupported:
            self.stall("UnsupportedField", _summary(unsupported))
        if warnings:
            self.record_event("QuestionableSpec", _summary(warnings), key=_summary(warnings))
        return not (invalid or unsupported)

    def check_paused(self) -> bool:
        """Whether the owner, one of its ancestors or its namespace is paused. If so, that is reported."""
        if paused := self.objects.paused_by(self.owner):
            self._report_pause(paused)
        return paused is not None

    def is_paused(self, child: RayObject) -> bool:
        return _is_paused(child)

    def _paused_cluster(self, actions: Iterable[Action]) -> KubeObject | None:
        """An owner that is not paused itself must still leave a paused cluster alone."""
        changed = (obj for action in actions for ref in _existing_targets(action) if (obj := self.objects.get(ref.uid)))
        owners = (each for obj in changed for each in self.objects.owner_chain(obj))
        return next((each for each in owners if isinstance(each, RayCluster) and _is_paused(each)), None)

    def _report_pause(self, paused: KubeObject) -> None:
        self.wait("Paused", f"{paused.ref} has the annotation {labels.PAUSED}, so it is not changed")


def annotate(
    obj: KubeObject, annotations: Mapping[str, str | None], *, lane: str, because: str, if_unchanged: bool = False
) -> PatchMetadata:
    """None removes an annotation. With `if_unchanged`, the patch applies only at the version that the planner saw."""
    metadata, version = {"annotations": dict(annotations)}, obj.version if if_unchanged else None
    return PatchMetadata(lane=lane, because=because, target=obj.ref, metadata=metadata, version=version)


def duration_annotation(obj: KubeObject, key: str) -> timedelta | None:
    """None if it is missing or cannot be read."""
    try:
        return parse_duration(obj.annotations.get(key, ""))
    except ValueError:
        return None


def backoff(count: int, first: float, longest: float) -> timedelta:
    """The pause after the `count`th try in a row."""
    return timedelta(seconds=min(first * 2 ** min(count - 1, 20), longest))


def prober_timeout(last: Submission | PendingRayAction | None) -> timedelta:
    """How long the prober has to begin an action. A slow API server can use up the usual time on every try."""
    return timedelta(seconds=60 if last and last.expired else 15)


def _retry_at(failure: ActionFailure) -> datetime:
    if failure.outcome == "stale":
        return failure.at + backoff(failure.count, 0.05, 10)
    return failure.at + backoff(failure.count, 1, 10 if failure.outcome == "deferred" else 60)


def _failure_reason(failure: ActionFailure) -> str:
    if failure.outcome == "deferred":
        return "DeleteCapReached"
    verb = {"create": "Create", "create-pods": "Create", "delete": "Delete"}.get(failure.step.do, "Update")
    return f"Failed{verb}{failure.step.noun}"


def _existing_targets(action: Action) -> tuple[Ref, ...]:
    if isinstance(action, Delete):
        return action.targets
    return (action.target,) if isinstance(action, Update | PatchMetadata) else ()


def _is_paused(obj: KubeObject) -> bool:
    return obj.annotations.get(labels.PAUSED) == "true"


def _summary(problems: list[str]) -> str:
    more = len(problems) - PROBLEMS_SHOWN
    return "; ".join(problems[:PROBLEMS_SHOWN]) + (f"; and {more} more" if more > 0 else "")
