"""Runs today's planners and diagnosis rules over recorded history, and compares the results with the record."""

from collections import deque
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from rayledger_core.engine.effects import Effects
from rayledger_core.engine.engine import Engine, Output
from rayledger_core.engine.unrecorded import GRACE, Interval, UnrecordedOutputs
from rayledger_core.kube.diffs import unified
from rayledger_core.kube.timestamps import EPOCH
from rayledger_core.state.checkpoints import LOOKAHEAD, Rehydrator
from rayledger_core.state.reconcile_state import EXPECTATIONS_TIMEOUT
from rayledger_proto.base import Basis, Json, Position, Ref
from rayledger_proto.decisions import Checkpoint, Decided, Lagged, TermBegan
from rayledger_proto.envelope import Stored
from rayledger_proto.gaps import Gap
from rayledger_proto.incidents import IncidentChanged

DEBOUNCE = timedelta(seconds=0.5)
"""Between recorded passes, one pass handles the events and timers of this long."""


@dataclass(frozen=True)
class Difference:
    subject: Ref | None
    position: Position
    now: datetime
    diff: str
    """Shows both sides with their wording, although wording alone is never a difference."""


@dataclass
class ReplayReport:
    decisions: int = 0
    incidents: int = 0
    skipped: int = 0
    """Recorded decisions and incident changes whose inputs are not all in the ledger."""
    differences: list[Difference] = field(default_factory=list)
    unusable: str = ""
    """Why nothing could be compared, if so."""


@dataclass
class _RecordedPass:
    basis: Basis
    today: dict[str, Output] | None
    """Today's outputs that have not been matched with recorded ones yet. None if the pass cannot be run again."""
    event_ids: set[str] = field(default_factory=set)
    """An event that is published again after a long outage of NATS is stored twice, and is compared once."""
    closed: bool = False


class Replayer:
    """Runs each recorded reconcile pass again, and runs extra passes at the events and timers between them.

    A pass that decided nothing left no event, so only the extra passes can find what today's code would do there.
    """

    def __init__(self, only: set[str] | None = None, since: datetime | None = None, until: datetime | None = None):
        """`only` limits the comparison to the objects with these UIDs."""
        self._only, self._since, self._until = only, since, until
        self._rehydrator = Rehydrator()
        self._view = self._rehydrator.view
        self._effects = Effects(self._view)
        self._report = ReplayReport()
        self._checkpoint: Checkpoint | None = None
        self._engine = Engine("", "")
        self._pass: _RecordedPass | None = None
        self._unrecorded = UnrecordedOutputs()
        self._unapplied: deque[tuple[Position, datetime]] = deque()
        """Events that are read but not yet applied. A pass's own events come after the position that it saw."""
        self._now = EPOCH
        """Never goes back, although publishers' clocks differ."""
        self._extra_pass_at: datetime | None = None
        self._last_own: tuple[Position, datetime] = Position(0, 0), EPOCH
        """The last event of a pass or a checkpoint. A live reconciler runs no pass until it has applied that."""
        self._handover: Interval | None = None

    def feed(self, stored: Stored) -> None:
        data = stored.event.data
        self._track_lag(stored)
        if isinstance(data, Checkpoint):
            self._advance(data.ended, stored.event.time)
        elif len(self._unapplied) >= LOOKAHEAD - 1:
            self._advance(self._unapplied[0][0], stored.event.time)
        self._unapplied.append((stored.position, stored.event.time))
        if restored := self._rehydrator.feed(stored):
            self._checkpoint, self._engine = restored, Engine(restored.term, "")
            self._last_own = stored.position, stored.event.time
            self._effects.forget_deleted()
        if isinstance(data, Decided) or (isinstance(data, IncidentChanged) and not data.restored):
            if self._pass is None or self._pass.basis != data.basis:
                self._pass = self._rerun(data.basis)
            if stored.event.id not in self._pass.event_ids:
                self._pass.event_ids.add(stored.event.id)
                self._compare(self._pass, data, stored.position)
            if isinstance(data, Decided):
                self._effects.remember(data)
            self._last_own = stored.position, stored.event.time

    def finish(self, until: datetime | None = None) -> ReplayReport:
        """`until` is the last time at which a reconciler is known to have kept up. Default: that of the last event."""
        end = until or max([self._now, *(time for _, time in self._unapplied)])
        end = min(end, self._until + GRACE) if self._until else end
        self._advance(self._unapplied[-1][0] if self._unapplied else self._view.position, end + GRACE)
        self._unrecorded.update({}, max(end, self._now))
        self._unrecorded.lags.append((end, max(end, self._now)))
        for today in self._unrecorded.confirmed(self._since, self._until):
            self._add_difference(None, today, today.basis.position, today.basis.now, "nothing recorded")
        self._report.differences.sort(key=lambda each: each.now)
        self._report.unusable = self._why_unusable()
        return self._report

    def _why_unusable(self) -> str:
        report = self._report
        if self._checkpoint is None:
            return "this history holds no complete snapshot with a checkpoint to start from"
        if report.decisions or report.incidents or report.differences:
            return ""
        if report.skipped:
            return "events that these decisions rested on are missing from the ledger"
        return "nothing was compared, as no decision and no change of an incident was recorded there"

    def _track_lag(self, stored: Stored) -> None:
        """Collects the intervals in which no reconciler kept up, so that no decision is expected in them."""
        data, time, lags = stored.event.data, stored.event.time, self._unrecorded.lags
        last, last_time = self._unapplied[-1] if self._unapplied else (self._view.position, self._now)
        if stored.position != (last.stream, last.sequence + 1):
            lags.append((min(last_time, self._last_own[1]), time))
        match data:
            case TermBegan():
                # Nothing shows how long a reconciler lived after its last event, unless its successor says so.
                lags.append(handover := (self._last_own[1], time))
                self._handover = handover
            case Lagged():
                if self._handover:
                    lags.remove(self._handover)
                lags.append((data.since, time))
                self._handover = None
            case Checkpoint():
                self._handover = None
            case Gap(until=datetime() as until) if data.cause != "prober-silent":
                lags.append((data.since, until))

    def _advance(self, position: Position, recorded_at: datetime) -> None:
        """Applies the events up to a position that the recorded code saw, with extra passes on the way."""
        self._close_pass()
        while self._unapplied and self._unapplied[0][0] <= position:
            reached, time = self._unapplied.popleft()
            self._run_extra_passes(time, recorded_at)
            self._now = max(self._now, min(time, recorded_at))
            self._extra_pass_at = self._extra_pass_at or self._now + DEBOUNCE
            if not self._rehydrator.advance(reached):
                self._unrecorded.update({}, self._now)
        self._run_extra_passes(self._unapplied[0][1] if self._unapplied else recorded_at, recorded_at)

    def _run_extra_passes(self, limit: datetime, recorded_at: datetime) -> None:
        while self._can_run() and self._view.position >= self._last_own[0]:
            wake_at = self._engine.wake_at
            timer = wake_at and max(wake_at, self._now) + DEBOUNCE
            due = min(filter(None, (self._extra_pass_at, timer)), default=None)
            # An output that first appears just before a recorded pass is compared in that pass.
            if due is None or due >= min(limit, recorded_at if self._unrecorded.current else recorded_at - GRACE):
                return
            self._now = max(self._now, due)
            self._unrecorded.update(self._significant(self._run_pass(self._now)), self._now)

    def _can_run(self) -> bool:
        snapshot = self._view.snapshot
        return bool(self._checkpoint and snapshot and snapshot.ended == self._checkpoint.ended)

    def _run_pass(self, now: datetime, capacity: int | None = None) -> dict[str, Output]:
        assert self._checkpoint
        self._extra_pass_at = None
        # An unrecorded output is never carried out, so only another pass shows whether it is still produced.
        for each in self._unrecorded.current.values():
            self._view.dirty |= {each.about.uid, *([each.incident.key] if isinstance(each, IncidentChanged) else [])}
        return {_key(each): each for each in self._engine.run(self._view, now, self._checkpoint.policy, capacity)}

    def _significant(self, outputs: dict[str, Output]) -> dict[str, Output]:
        """Those that are differences if nothing was recorded for them."""
        compared = {key: each for key, each in outputs.items() if self._is_compared(each)}
        return {key: each for key, each in compared.items() if self._effects.differ(None, each)}

    def _rerun(self, basis: Basis) -> _RecordedPass:
        self._advance(basis.position, basis.now)
        self._now = max(self._now, basis.now)
        same_term = self._checkpoint is not None and self._checkpoint.term == basis.term
        possible = self._rehydrator.advance(basis.position) and same_term and self._can_run()
        if basis.crowded:
            self._unrecorded.lags.append((basis.now - EXPECTATIONS_TIMEOUT, basis.now + EXPECTATIONS_TIMEOUT))
        # Only the record says which owners a crowded pass had capacity for, so those are planned as they are read.
        return _RecordedPass(basis, self._run_pass(basis.now, 0 if basis.crowded else None) if possible else None)

    def _counterpart(self, current: _RecordedPass, recorded: Output) -> Output | None:
        if current.today is None or self._checkpoint is None:
            return None
        if current.basis.crowded and isinstance(recorded, Decided):
            return self._engine.decide_now(self._view, recorded.owner.uid, current.basis, self._checkpoint.policy)
        return current.today.pop(_key(recorded), None)

    def _compare(self, current: _RecordedPass, recorded: Output, position: Position) -> None:
        today, basis = self._counterpart(current, recorded), current.basis
        if not (self._is_compared(recorded) and self._in_window(basis.now)):
            return
        other_inputs = isinstance(recorded, Decided) and isinstance(today, Decided) and recorded.inputs != today.inputs
        if current.today is None or other_inputs:
            self._report.skipped += 1
            return
        if isinstance(recorded, Decided):
            self._report.decisions += 1
        else:
            self._report.incidents += 1
        # Most are the same word for word, which is far quicker to check.
        if _shown(recorded) != _shown(today) and self._effects.differ(recorded, today):
            self._add_difference(recorded, today, position, basis.now, f"recorded by {basis.version}")

    def _close_pass(self) -> None:
        """Reports today's outputs that the recorded pass lacks. One that was cut short may have had them."""
        if (current := self._pass) is None or current.closed or len(current.event_ids) < current.basis.count:
            return
        current.closed = True
        basis, unmatched = current.basis, self._significant(current.today or {})
        self._unrecorded.update(unmatched, basis.now)
        for key, today in unmatched.items():
            if self._in_window(basis.now) and self._unrecorded.mark_reported(key):
                self._add_difference(None, today, basis.position, basis.now, f"recorded by {basis.version}")

    def _add_difference(
        self, recorded: Output | None, today: Output | None, position: Position, now: datetime, label: str
    ) -> None:
        either = recorded or today
        diff = unified(_shown(recorded), _shown(today), label, "today")
        self._report.differences.append(Difference(either.about if either else None, position, now, diff))

    def _in_window(self, now: datetime) -> bool:
        return not (self._since and now < self._since) and not (self._until and now > self._until)

    def _is_compared(self, output: Output) -> bool:
        return self._only is None or output.about.uid in self._only


def _key(output: Output) -> str:
    return output.owner.uid if isinstance(output, Decided) else f"{output.incident.key} {output.change}"


def _shown(output: Output | None) -> Json:
    """The part of an output that a diff shows."""
    if output is None:
        return {}
    return output.model_dump(
        mode="json",
        include={"actions", "error", "change", "incident"},
        exclude={"incident": {"output_separated"}},
        exclude_none=True,
    )
