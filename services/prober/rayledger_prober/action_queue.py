"""Actions meant for Ray, from the decision that asks for one until its turn has come."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from rayledger_prober.shards import Shard
from rayledger_proto.actions import RayAction
from rayledger_proto.base import Ref
from rayledger_proto.decisions import Acted, Decided, Outcome


class Result(NamedTuple):
    outcome: Outcome
    message: str = ""


EXPIRED = Result("stale", "it expired before it could be sent")
DEPOSED = Result("stale", "another reconciler has taken over")
HEAD_CHANGED = Result("stale", "the head has restarted or been replaced")


@dataclass(eq=False)
class QueuedAction:
    decision: str
    index: int
    owner: Ref
    term: str
    action: RayAction
    awaited: set[int]
    """The earlier actions of its lane that are not done yet."""
    blocked: bool = False
    result: Result = HEAD_CHANGED
    """What to report if the head's task ends now."""

    def obstacle(self, term: str, now: datetime) -> Result | None:
        if self.blocked:
            return Result("skipped", "an earlier action in its lane was not done")
        # The term is unknown if its beginning has aged out of the stream. The recorded intent still fences.
        if term and term != self.term:
            return DEPOSED
        return EXPIRED if now >= self.action.expires_at else None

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
        for order in self._waiting:
            if order.decision == acted.decision and acted.index in order.awaited:
                order.awaited.remove(acted.index)
                order.blocked |= acted.outcome != "done"

    def take_void(self, term: str, now: datetime) -> Iterator[QueuedAction]:
        """Those that will never run, each with its result."""
        for order in list(self._waiting):
            if obstacle := order.obstacle(term, now):
                self._waiting.remove(order)
                order.result = obstacle
                yield order

    def take_due(self) -> list[QueuedAction]:
        due = [order for order in self._waiting if not order.awaited and not order.blocked]
        self._waiting = [order for order in self._waiting if order not in due]
        return due
