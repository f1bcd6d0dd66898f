"""Runs the planners over a view without writing to Kubernetes.

A take-over goes in steps: a planner first annotates what it adopts, and only then plans the rest. A dry run therefore
applies annotations and status patches to its own view, and plans again.
"""

from collections.abc import Iterable
from datetime import datetime

from rayledger_core.engine.merge_patch import merge_patch
from rayledger_core.planners import PLANNERS, decide
from rayledger_core.state import KubeObject, View
from rayledger_core.state.reconcile_state import action_digest
from rayledger_proto.actions import Action, Announce, PatchMetadata, PatchStatus, Update
from rayledger_proto.base import Json, Payload, Position, Ref
from rayledger_proto.envelope import Stored, wrap
from rayledger_proto.observations import ObjectObserved
from rayledger_proto.policy import Policy

PASSES = 12


class DryRun:
    def __init__(self, now: datetime, policy: Policy) -> None:
        self.view, self.now, self.policy = View(), now, policy
        self._observed: dict[str, ObjectObserved] = {}

    def apply(self, payloads: Iterable[Payload]) -> None:
        for payload in payloads:
            if isinstance(payload, ObjectObserved):
                self._observed[payload.ref.uid] = payload
            position = Position(0, self.view.position.sequence + 1)
            self.view.apply(Stored(position, wrap(payload, id=str(position), source="/rayledger/plan", time=self.now)))

    def actions(self) -> list[tuple[KubeObject, Action]]:
        """Each action once, with its owner as the planner saw it. What waits for a pod or for Ray is not reached."""
        found: dict[tuple[str, ...], tuple[KubeObject, Action]] = {}
        for _ in range(PASSES):
            dirty, self.view.dirty = self.view.dirty, set()
            for uid in sorted(dirty):
                if (owner := self.view.objects.get(uid)) and owner.ref.kind in PLANNERS:
                    for action in decide(self.view, owner, self.now, self.policy).actions:
                        status = action_digest(action) if isinstance(action, PatchStatus) else ""
                        # Names of new objects differ in every pass, so it is the reason that tells two actions apart.
                        if (key := (uid, action.lane, action.do, action.because, status)) not in found:
                            found[key] = owner, action
                            self._simulate(owner, action)
        return list(found.values())

    def _simulate(self, owner: KubeObject, action: Action) -> None:
        state = self.view.reconcile_states[owner.uid]
        match action:
            case PatchMetadata():
                self._patch(action.target, {"metadata": action.metadata})
            case PatchStatus():
                self._patch(action.target, {"status": action.status})
            case Update():
                live = self.view.objects.get(action.target.uid)
                state.last_updates[action.lane] = action_digest(action), live.version if live else ""
            case Announce():
                state.recorded_events.append(action.key)
        self.view.mark_dirty(owner.uid)

    def _patch(self, target: Ref, patch: Json) -> None:
        observed = self._observed[target.uid]
        self.apply([observed.model_copy(update={"change": "modified", "body": merge_patch(observed.body, patch)})])
