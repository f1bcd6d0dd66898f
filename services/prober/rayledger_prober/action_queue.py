"""Holds each action for Ray from the decision that asks for it until it can be carried out."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from rayledger_core.state import View
from rayledger_prober.shards import Shard
from rayledger_proto.actions import RayAction
from rayledger_proto.base import Ref
from rayledger_proto.decisions import Acted, Decided, Outcome
from rayledger_runtime.clock import now


class ActionResult(NamedTuple):
    outcome: Outcome
    message: str = ""


EXPIRED = ActionResult("stale", "it expired before it could be sent")
SUPERSEDED = ActionResult("stale", "another reconciler has taken over")
HEAD_CHANGED = ActionResult("stale", "the head has restarted or been replaced")


@dataclass(eq=False)
class QueuedAction:
    decision: str
    index: int
    owner: Ref
    term: str
    action: RayAction
    depends_on: set[int]
    """The earlier actions of its lane that are not done yet."""
    blocked: bool = False
    result: ActionResult = HEAD_CHANGED
    """What to report if the poller stops now."""

    def reason_to_drop(self, view: View) -> ActionResult | None:
        if self.blocked:
            return ActionResult("skipped", "an earlier action in its lane was not done")
        # The term is unknown if its first event has aged out of the stream. The recorded intent still guards the send.
        if view.term and view.term != self.term:
            return SUPERSEDED
        return EXPIRED if now() >= self.action.expires_at else None

    def acted(self) -> Acted:
        outcome, message = self.result
        return Acted(decision=self.decision, index=self.index, owner=self.owner, outcome=outcome, message=message)


class ActionQueue:
    def __init__(self, shard: Shard) -> None:
        self._shard = shard
        self._waiting: list[QueuedAction] = []

    def decided(self, decision: str, decided: Decided) -> None:
        for index, action in enumerate(decided.actions):
            if isinstance(action, RayAction) and self._shard.has(action.cluster.namespace, action.cluster.name):
                earlier = {at for at, other in enumerate(decided.actions[:index]) if other.lane == action.lane}
                self._waiting.append(QueuedAction(decision, index, decided.owner, decided.basis.term, action, earlier))

    def acted(self, acted: Acted) -> None:
        for queued in self._waiting:
            if queued.decision == acted.decision and acted.index in queued.depends_on:
                queued.depends_on.remove(acted.index)
                queued.blocked |= acted.outcome != "done"

    def take_dropped(self, view: View) -> Iterator[QueuedAction]:
        """Removes and yields the actions that will never run, each with its result."""
        for queued in list(self._waiting):
            if reason_to_drop := queued.reason_to_drop(view):
                self._waiting.remove(queued)
                queued.result = reason_to_drop
                yield queued

    def take_due(self) -> list[QueuedAction]:
        due = [queued for queued in self._waiting if not queued.depends_on and not queued.blocked]
        self._waiting = [queued for queued in self._waiting if queued not in due]
        return due
