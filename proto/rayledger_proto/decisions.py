"""What the reconciler decided, and what came of it."""

from typing import ClassVar, Literal

from rayledger_proto.actions import Action
from rayledger_proto.base import Basis, Json, Model, Payload, Position, Ref, Time
from rayledger_proto.policy import Policy

Outcome = Literal["done", "stale", "failed", "rejected", "unknown", "skipped", "deferred"]


class TermBegan(Payload):
    """A reconciler became the active one. Unfinished actions of earlier terms will never run."""

    event_type: ClassVar[str] = "io.rayledger.decided.term-began.v1"
    topic: ClassVar[str] = "decided"

    term: str
    version: str
    policy: Policy


class Lagged(Payload):
    """From `since` until this event, no reconciler kept up with the stream: it was down, frozen, cut off or busy.

    A reconcile pass that decides nothing leaves no event. This event tells replay that no pass ran at all.
    """

    event_type: ClassVar[str] = "io.rayledger.decided.lagged.v1"
    topic: ClassVar[str] = "decided"

    term: str
    since: Time


class Decided(Payload):
    """A planner's actions for one Ray object. JetStream acknowledges this event before any of them runs."""

    event_type: ClassVar[str] = "io.rayledger.decided.decision.v1"
    topic: ClassVar[str] = "decided"

    owner: Ref
    generation: int
    version: str
    """The owner's resourceVersion as the planner saw it. If it has moved, creates, updates and deletes are stale."""
    basis: Basis
    policy: Policy
    inputs: str
    """A digest of the versions of the Ray objects and pods that the planner saw."""
    actions: tuple[Action, ...]
    error: str = ""
    """Set if the planner raised an exception. The actions then only report the error."""

    @property
    def about(self) -> Ref:
        return self.owner


class Written(Model):
    ref: Ref
    version: str = ""
    """The resourceVersion that the write produced; empty for a deletion."""


class Acted(Payload):
    """The outcome of one action."""

    event_type: ClassVar[str] = "io.rayledger.acted.outcome.v1"
    topic: ClassVar[str] = "acted"

    decision: str
    """The id of the decision's event."""
    index: int
    """The action's index in the decision."""
    owner: Ref
    outcome: Outcome
    """`stale`: a live read contradicted the decision. `rejected`: Ray refused the request as invalid. `unknown`: it
    may have taken effect. `skipped`: an action that had to come first was not done. `deferred`: over the delete cap."""
    message: str = ""
    written: tuple[Written, ...] = ()
    pruned: tuple[str, ...] = ()
    """Paths of status fields that the installed CRD dropped."""

    @property
    def about(self) -> Ref:
        return self.owner


class Checkpoint(Payload):
    """The reconciler's state at the end of a snapshot, so that a restart or a replay can begin at that snapshot."""

    event_type: ClassVar[str] = "io.rayledger.checkpoint.memory.v1"
    topic: ClassVar[str] = "checkpoint"

    term: str
    policy: Policy
    began: Position
    ended: Position
    part: int
    parts: int
    """A large checkpoint is split into this many events. `part` counts from 0."""
    entries: dict[str, Json]
