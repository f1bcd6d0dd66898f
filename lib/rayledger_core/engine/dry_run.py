"""Runs the planners on a view, and carries out their bookkeeping in that view alone.

A take-over goes in steps: a planner marks what it adopts, and only then looks at what else is to be done.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from rayledger_core.planners import decide
from rayledger_core.state import OWNER_KINDS, KubeObject, View
from rayledger_core.state.reconcile_state import action_digest
from rayledger_proto.actions import Action, Announce, PatchMetadata, PatchStatus, Update
from rayledger_proto.base import Payload, Position, Ref
from rayledger_proto.envelope import Stored, wrap
from rayledger_proto.observations import ObjectObserved
from rayledger_proto.policy import Policy

ROUNDS = 12


class DryRun:
    def __init__(self, now: datetime, policy: Policy) -> None:
        self.view, self.now, self.policy = View(), now, policy
        self._observed: dict[str, ObjectObserved] = {}

    def fold(self, payloads: Iterable[Payload]) -> None:
        for payload in payloads:
            if isinstance(payload, ObjectObserved):
                self._observed[payload.ref.uid] = payload
            position = Position(0, self.view.position.sequence + 1)
            self.view.apply(Stored(position, wrap(payload, id=str(position), source="/rayledger/plan", time=self.now)))

    def take_over(self) -> list[tuple[KubeObject, Action]]:
        """Each action once, with its owner as the planner saw it. What waits for a pod or for Ray is not reached."""
        found: dict[tuple[str, ...], tuple[KubeObject, Action]] = {}
        for _ in range(ROUNDS):
            touched, self.view.dirty = self.view.dirty, set()
            for uid in sorted(touched):
                if (owner := self.view.objects.get(uid)) and owner.ref.kind in OWNER_KINDS:
                    for action in decide(self.view, owner, self.now, self.policy).actions:
                        mark = action_digest(action) if isinstance(action, PatchStatus) else ""
                        if (key := (uid, action.lane, action.do, action.because, mark)) not in found:
                            found[key] = owner, action
                            self._pretend(owner, action)
        return list(found.values())

    def _pretend(self, owner: KubeObject, action: Action) -> None:
        memory = self.view.reconcile_states[owner.uid]
        match action:
            case PatchMetadata():
                self._patch(action.target, {"metadata": action.metadata})
            case PatchStatus():
                self._patch(action.target, {"status": action.status})
            case Update():
                live = self.view.objects.get(action.target.uid)
                memory.settled[action.lane] = action_digest(action), live.version if live else ""
            case Announce():
                memory.announced.append(action.key)
        self.view.mark_dirty(owner.uid)

    def _patch(self, target: Ref, patch: Any) -> None:
        observed = self._observed[target.uid]
        self.fold([observed.model_copy(update={"change": "modified", "body": _merged(observed.body, patch)})])


def _merged(target: Any, patch: Any) -> Any:
    if not isinstance(patch, dict):
        return patch
    before = target if isinstance(target, dict) else {}
    after = before | {key: _merged(before.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in after.items() if value is not None}
