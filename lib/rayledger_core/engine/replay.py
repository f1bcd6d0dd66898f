"""Runs today's planners and diagnoses over recorded history, and compares."""

from collections import deque
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from rayledger_core.engine.engine import Engine, Output
from rayledger_core.engine.unrecorded import GRACE, Unrecorded
from rayledger_core.kube.diffs import unified
from rayledger_core.state.checkpoints import LOOKAHEAD, Rehydrator
from rayledger_core.state.objects import EPOCH
from rayledger_core.state.reconcile_state import PATIENCE
from rayledger_proto.base import Basis, Json, Position, Ref
from rayledger_proto.decisions import Checkpoint, Decided, TermBegan
from rayledger_proto.envelope import Stored
from rayledger_proto.gaps import Gap
from rayledger_proto.incidents import IncidentChanged
from rayledger_proto.lag import Lagged

GATHER = timedelta(seconds=0.5)
"""Between recorded rounds, one look serves the events and timers of this long."""


@dataclass(frozen=True)
class Difference:
    subject: Ref | None
    position: Position
    now: datetime
    diff: str


@dataclass
class ReplayReport:
    decisions: int = 0
    incidents: int = 0
    skipped: int = 0
    """Recorded decisions and incident changes whose inputs are not all in the ledger."""
    differences: list[Difference] = field(default_factory=list)
    unusable: str = ""


@dataclass
class _Round:
    basis: Basis
    today: dict[str, Output] | None
    """None if the round cannot be rerun."""
    recorded: set[str] = field(default_factory=set)
    """Event ids. One that is published again after a long outage of NATS is stored twice."""
    closed: bool = False


class Replayer:
    """Reruns each recorded round in full, and runs today's code at the events and timers between those too."""

    def __init__(self, only: set[str] | None = None, since: datetime | None = None, until: datetime | None = None):
        self._only, self._since, self._until = only, since, until
        self._refold = Rehydrator()
        self._report = ReplayReport()
        self._checkpoint: Checkpoint | None = None
        self._agenda = Engine("", "")
        self._round: _Round | None = None
        self._unrecorded = Unrecorded()
        self._ahead: deque[tuple[Position, datetime]] = deque()
        """The events that are read but not yet folded. A round's events come after the position that it looked at."""
        self._now = EPOCH
        """Never goes back, although publishers' clocks differ."""
        self._look_due: datetime | None = None
        self._last_own: tuple[Position, datetime] = Position(0, 0), EPOCH
        """The last event of a round or a checkpoint. A live reconciler does not look again until it has folded that."""
        self._handover: tuple[datetime, datetime] | None = None

    def feed(self, stored: Stored) -> None:
        data = stored.event.data
        self._note_lag(stored)
        if isinstance(data, Checkpoint):
            self._run_to(data.ended, stored.event.time)
        elif len(self._ahead) >= LOOKAHEAD - 1:
            self._run_to(self._ahead[0][0], stored.event.time)
        self._ahead.append((stored.position, stored.event.time))
        if restored := self._refold.feed(stored):
            self._checkpoint, self._agenda = restored, Engine(restored.term, "")
            self._last_own = stored.position, stored.event.time
        if isinstance(data, Decided) or (isinstance(data, IncidentChanged) and not data.restored):
            if self._round is None or self._round.basis != data.basis:
                self._begin_round(data.basis)
            if self._round and stored.event.id not in self._round.recorded:
                self._round.recorded.add(stored.event.id)
                self._compare(self._round, data, stored.position)
            self._last_own = stored.position, stored.event.time

    def finish(self, until: datetime | None = None) -> ReplayReport:
        """`until` is the last time at which a reconciler is known to have kept up. Default: that of the last event."""
        end = until or max([self._now, *(time for _, time in self._ahead)])
        end = min(end, self._until + GRACE) if self._until else end
        self._run_to(self._ahead[-1][0] if self._ahead else self._refold.view.position, end + GRACE)
        self._unrecorded.look({}, max(end, self._now))
        self._unrecorded.lags.append((end, max(end, self._now)))
        report = self._report
        for today in self._unrecorded.confirmed(self._since, self._until):
            self._differ(None, today, today.basis.position, today.basis.now, "nothing recorded")
        report.differences.sort(key=lambda each: each.now)
        report.unusable = self._why_unusable()
        return report

    def _why_unusable(self) -> str:
        report = self._report
        if self._checkpoint is None:
            return "this history holds no complete snapshot with a checkpoint to start from"
        if report.decisions or report.incidents or report.differences:
            return ""
        if report.skipped:
            return "events that these decisions rested on are missing from the ledger"
        return "nothing was compared, as no decision and no change of an incident was recorded there"

    def _note_lag(self, stored: Stored) -> None:
        data, time, lags = stored.event.data, stored.event.time, self._unrecorded.lags
        last, last_time = self._ahead[-1] if self._ahead else (self._refold.view.position, self._now)
        if stored.position != (last.stream, last.sequence + 1):
            lags.append((min(last_time, self._last_own[1]), time))
        match data:
            case TermBegan():
                # Unless its successor says, nothing shows how long a reconciler lived after its last event.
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

    def _run_to(self, position: Position, recorded_at: datetime) -> None:
        """Folds up to a position at which the recorded code looked, and looks on the way."""
        self._close_round()
        while self._ahead and self._ahead[0][0] <= position:
            reached, time = self._ahead.popleft()
            self._look_until(time, recorded_at)
            self._now = max(self._now, min(time, recorded_at))
            self._look_due = self._look_due or self._now + GATHER
            if not self._refold.advance(reached):
                self._unrecorded.look({}, self._now)
        self._look_until(self._ahead[0][1] if self._ahead else recorded_at, recorded_at)

    def _look_until(self, limit: datetime, recorded_at: datetime) -> None:
        while self._can_look() and self._refold.view.position >= self._last_own[0]:
            wake_at = self._agenda.wake_at
            due = min(filter(None, (self._look_due, wake_at and max(wake_at, self._now) + GATHER)), default=None)
            # What is first wanted just before a recorded round is compared in that round.
            if due is None or due >= min(limit, recorded_at if self._unrecorded.wanted else recorded_at - GRACE):
                return
            self._now = max(self._now, due)
            self._unrecorded.look(self._compared(self._look(self._now)), self._now)

    def _can_look(self) -> bool:
        view, checkpoint = self._refold.view, self._checkpoint
        return bool(checkpoint and view.snapshot and view.snapshot.ended == checkpoint.ended)

    def _look(self, now: datetime, room: int | None = None) -> dict[str, Output]:
        assert self._checkpoint
        view, self._look_due = self._refold.view, None
        # Nothing comes of what was not recorded, so only another look shows whether it is still wanted.
        for each in self._unrecorded.wanted.values():
            view.dirty |= {each.about.uid, *([each.incident.key] if isinstance(each, IncidentChanged) else [])}
        return {_key(verdict): verdict for verdict in self._agenda.run(view, now, self._checkpoint.policy, room)}

    def _compared(self, today: dict[str, Output]) -> dict[str, Output]:
        return {key: verdict for key, verdict in today.items() if self._is_compared(verdict)}

    def _begin_round(self, basis: Basis) -> None:
        self._run_to(basis.position, basis.now)
        self._now = max(self._now, basis.now)
        same_term = self._checkpoint is not None and self._checkpoint.term == basis.term
        rerun = self._refold.advance(basis.position) and same_term and self._can_look()
        # Which owners got their turn in a crowd is known only from the record, so they are planned as they are read.
        self._round = _Round(basis, self._look(basis.now, 0 if basis.crowded else None) if rerun else None)
        if basis.crowded:
            self._unrecorded.lags.append((basis.now - PATIENCE, basis.now + PATIENCE))

    def _counterpart(self, round: _Round, recorded: Output) -> Output | None:
        if round.today is None or self._checkpoint is None:
            return None
        if round.basis.crowded and isinstance(recorded, Decided):
            return self._agenda.decide_now(self._refold.view, recorded.owner.uid, round.basis, self._checkpoint.policy)
        return round.today.pop(_key(recorded), None)

    def _compare(self, round: _Round, recorded: Output, position: Position) -> None:
        today = self._counterpart(round, recorded)
        if not (self._is_compared(recorded) and self._in_window(round.basis.now)):
            return
        other_inputs = isinstance(recorded, Decided) and isinstance(today, Decided) and recorded.inputs != today.inputs
        if round.today is None or other_inputs:
            self._report.skipped += 1
            return
        if isinstance(recorded, Decided):
            self._report.decisions += 1
        else:
            self._report.incidents += 1
        if _substance(recorded) != _substance(today):
            self._differ(recorded, today, position, round.basis.now, f"recorded by {round.basis.version}")

    def _close_round(self) -> None:
        # Of a round that was cut short, nobody knows what else it held.
        if (round := self._round) is None or round.closed or len(round.recorded) < round.basis.count:
            return
        round.closed = True
        basis, left = round.basis, self._compared(round.today or {})
        self._unrecorded.look(left, basis.now)
        if self._in_window(basis.now):
            for today in (today for key, today in left.items() if self._unrecorded.report(key)):
                self._differ(None, today, basis.position, basis.now, f"recorded by {basis.version}")

    def _differ(
        self, recorded: Output | None, today: Output | None, position: Position, now: datetime, label: str
    ) -> None:
        either = recorded or today
        diff = unified(_substance(recorded), _substance(today), label, "today")
        self._report.differences.append(Difference(either.about if either else None, position, now, diff))

    def _in_window(self, now: datetime) -> bool:
        return not (self._since and now < self._since) and not (self._until and now > self._until)

    def _is_compared(self, verdict: Output) -> bool:
        return self._only is None or verdict.about.uid in self._only


def _key(verdict: Output) -> str:
    return verdict.owner.uid if isinstance(verdict, Decided) else f"{verdict.incident.key} {verdict.change}"


def _substance(verdict: Output | None) -> Json:
    if verdict is None:
        return {}
    return verdict.model_dump(
        mode="json",
        include={"actions", "error", "change", "incident"},
        exclude={"incident": {"output_separated"}},
        exclude_none=True,
    )
