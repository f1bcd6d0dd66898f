"""The planners' recent actions on an owner, and how those went. Field names are stored in checkpoints.

None of it is needed for safety. Losing it costs a repeated Event, a reset backoff or one redundant write.
"""

from datetime import datetime, timedelta
from typing import TypeVar

from pydantic import BaseModel

from rayledger_core.kube import nested
from rayledger_core.kube.digests import digest
from rayledger_core.ray import labels
from rayledger_core.state.restoring import stored_as
from rayledger_proto.actions import Action, Announce, PatchStatus, RayAction, SubmitServeConfig, Update
from rayledger_proto.base import Json, Model, Time
from rayledger_proto.decisions import Acted, Decided, Outcome, Written

T = TypeVar("T")

EXPECTATIONS_TIMEOUT = timedelta(seconds=30)
"""How long to wait for the next outcome of a decision, or for the watcher to report a write."""
BACKOFF_RESETS_AFTER = timedelta(minutes=10)
EVENTS_KEPT = 32
LANES_KEPT = 64
_HOLD_DIGESTS = (labels.BUILT_FROM, labels.SERVE_RECORD, labels.SPEC_HASH, labels.RECREATE_HASH)


class ExpectedAction(Model):
    """An action that was decided, and whose outcome has not been reported."""

    model_config = stored_as(digest="mark")

    lane: str
    noun: str
    do: str
    digest: str
    """Tells this action from others in its lane."""


class Expectations(BaseModel):
    """The unfinished part of the last decision. The owner is not planned again before it ends, or `until` passes."""

    decision: str
    generation: int
    until: Time
    steps: dict[int, ExpectedAction]


class ActionFailure(Model):
    """The last failure in a lane."""

    step: ExpectedAction
    outcome: Outcome
    message: str
    count: int
    at: Time
    generation: int
    error: str = ""
    """The last real failure's message, which outlasts a stale attempt."""
    stale: int = 0
    """How many of the `count` tries were never made, because the view was behind."""


class Submission(Model):
    """A Serve config handed to the prober."""

    decision: str
    index: int
    config_id: str
    attempt: int
    head_uid: str = ""
    incarnation: str = ""
    term: str = ""
    expires_at: Time | None = None
    expired: bool = False
    outcome: Outcome | None = None
    message: str = ""


class PendingRayAction(Model):
    """The last action of a lane that was handed to the prober, other than a Serve config."""

    decision: str
    index: int
    at: Time
    count: int
    expires_at: Time | None = None
    expired: bool = False
    outcome: Outcome | None = None
    message: str = ""


ProberAction = TypeVar("ProberAction", Submission, PendingRayAction)


class Backoff(Model):
    """How often something was done in quick succession, and when last."""

    count: int
    at: Time


class ValidSpec(Model):
    body: Json
    fingerprints: dict[str, str]


class ReconcileState(BaseModel):
    model_config = stored_as(
        expectations="work",
        failures="setbacks",
        ray_actions="errands",
        expected_writes="awaited",
        expected_writes_until="awaited_until",
        last_updates="settled",
        recorded_events="announced",
    )

    expectations: Expectations | None = None
    expected_writes: list[Written] = []
    """Writes that succeeded, and that the watcher may not have reported yet."""
    expected_writes_until: Time | None = None
    failures: dict[str, ActionFailure] = {}
    """By lane."""
    last_updates: dict[str, tuple[str, str]] = {}
    """By lane: the digest of the last update, and the version that it produced."""
    recorded_events: list[str] = []
    """The keys of the last Kubernetes Events that were recorded."""
    pruned: list[str] = []
    """The status fields that the installed CRD drops."""
    deletions: dict[str, Backoff] = {}
    """By lane."""
    submissions: dict[str, Submission] = {}
    """By cluster UID."""
    ray_actions: dict[str, PendingRayAction] = {}
    """By lane."""
    last_valid: ValidSpec | None = None
    """Of a RayCluster or RayJob whose spec is invalid now."""

    def job_submission(self, cluster_name: str) -> PendingRayAction | None:
        """The last request to that cluster to run this RayJob."""
        return self.ray_actions.get(submit_lane(cluster_name))

    def decided(self, decision: str, decided: Decided) -> None:
        steps = {}
        for index, action in enumerate(decided.actions):
            if isinstance(action, SubmitServeConfig):
                submission = Submission(
                    decision=decision,
                    index=index,
                    config_id=action.config_id,
                    attempt=action.attempt,
                    head_uid=action.head.uid,
                    incarnation=action.incarnation,
                    term=decided.basis.term,
                    expires_at=action.expires_at,
                )
                _put(self.submissions, action.cluster.uid, submission, limit=4)
            elif isinstance(action, RayAction):
                count = self.ray_actions[action.lane].count + 1 if action.lane in self.ray_actions else 1
                pending = PendingRayAction(
                    decision=decision, index=index, at=decided.basis.now, count=count, expires_at=action.expires_at
                )
                _put(self.ray_actions, action.lane, pending)
            else:
                steps[index] = ExpectedAction(
                    lane=action.lane, noun=action.noun, do=action.do, digest=action_digest(action)
                )
        until = decided.basis.now + EXPECTATIONS_TIMEOUT
        self.expectations = (
            Expectations(decision=decision, generation=decided.generation, until=until, steps=steps) if steps else None
        )
        self.expected_writes = []

    def acted(self, acted: Acted, at: datetime) -> None:
        _record_outcome(self.submissions, acted, at)
        _record_outcome(self.ray_actions, acted, at)
        expected = self.expectations
        if (
            expected is None
            or expected.decision != acted.decision
            or (step := expected.steps.pop(acted.index, None)) is None
        ):
            return
        expected.until = self.expected_writes_until = at + EXPECTATIONS_TIMEOUT
        self.expectations = expected if expected.steps else None
        self.expected_writes += acted.written
        if acted.outcome == "done":
            self._succeeded(step, acted, at, last=all(other.lane != step.lane for other in expected.steps.values()))
        elif acted.outcome != "skipped":
            self._failed(step, acted, at, expected.generation)

    def forget_digests(self) -> None:
        """For when the masking key changes. They match nothing afterwards, and some may have had no key at all."""
        self.last_updates = {lane: ("", version) for lane, (_, version) in self.last_updates.items()}
        self.submissions = {uid: each.model_copy(update={"config_id": ""}) for uid, each in self.submissions.items()}
        if self.last_valid:
            metadata = nested.mapping(self.last_valid.body, "metadata")
            annotations = nested.strings(metadata, "annotations")
            kept = {key: text for key, text in annotations.items() if key not in _HOLD_DIGESTS}
            body = self.last_valid.body | {"metadata": metadata | {"annotations": kept}}
            self.last_valid = ValidSpec(body=body, fingerprints={})

    def _succeeded(self, step: ExpectedAction, acted: Acted, at: datetime, *, last: bool) -> None:
        if last:
            self.failures.pop(step.lane, None)
        if step.do == "announce":
            self.recorded_events = [*self.recorded_events, step.digest][-EVENTS_KEPT:]
        elif step.do == "delete":
            recent = self.deletions.get(step.lane)
            count = recent.count + 1 if recent and at - recent.at < BACKOFF_RESETS_AFTER else 1
            _put(self.deletions, step.lane, Backoff(count=count, at=at))
        elif step.digest and acted.written:
            _put(self.last_updates, step.lane, (step.digest, acted.written[0].version))
        if acted.pruned:
            self.pruned = sorted({*self.pruned, *acted.pruned})

    def _failed(self, step: ExpectedAction, acted: Acted, at: datetime, generation: int) -> None:
        before = self.failures.get(step.lane)
        stale = acted.outcome == "stale"
        recent = before if before and at - before.at < BACKOFF_RESETS_AFTER else None
        failure = ActionFailure(
            step=step,
            outcome=acted.outcome,
            message=acted.message,
            count=recent.count + 1 if recent else 1,
            stale=(recent.stale if recent else 0) + stale,
            at=at,
            generation=generation,
            error=(before.error if before else "") if stale else acted.message,
        )
        _put(self.failures, step.lane, failure)


def submit_lane(cluster_name: str) -> str:
    return f"submit/{cluster_name}"


def _record_outcome(table: dict[str, ProberAction], acted: Acted, at: datetime) -> None:
    for key, each in table.items():
        if (each.decision, each.index) == (acted.decision, acted.index):
            expired = acted.outcome == "stale" and each.expires_at is not None and at >= each.expires_at
            table[key] = each.model_copy(
                update={"outcome": acted.outcome, "message": acted.message, "expired": expired}
            )


def action_digest(action: Action) -> str:
    """The same for two actions that write the same thing. Empty for those that are never compared."""
    match action:
        case Announce():
            return action.key
        case Update():
            return action.recipe.digest
        case PatchStatus():
            return digest(without_times(action.status))
    return ""


def without_times(value: object) -> object:
    if isinstance(value, list):
        return [without_times(item) for item in value]
    if isinstance(value, dict):
        # A tick comes from the schedule, and not from the clock.
        kept = (key for key in value if key.endswith("ScheduleTime") or not key.endswith(("Time", "Times")))
        return {key: without_times(value[key]) for key in kept}
    return value


def _put(table: dict[str, T], key: str, value: T, limit: int = LANES_KEPT) -> None:
    table.pop(key, None)
    table[key] = value
    if len(table) > limit:
        del table[next(iter(table))]
