"""Runs today's planners and diagnoses over recorded history, and compares."""

from dataclasses import dataclass, field
from datetime import datetime

from rayledger_core.checkpoints import Refold
from rayledger_core.diffs import unified
from rayledger_core.rounds import Agenda, Verdict
from rayledger_proto.base import Basis, Json, Position, Ref
from rayledger_proto.decisions import Checkpoint, Decided
from rayledger_proto.envelope import Stored
from rayledger_proto.incidents import IncidentChanged


@dataclass(frozen=True)
class Difference:
    subject: Ref | None
    position: Position
    now: datetime
    diff: str


@dataclass
class Report:
    decisions: int = 0
    incidents: int = 0
    skipped: int = 0
    """Recorded decisions and incident changes whose inputs are not all in the ledger."""
    differences: list[Difference] = field(default_factory=list)
    unusable: str = ""


@dataclass
class _Round:
    basis: Basis
    today: dict[str, Verdict] | None
    """None if the round cannot be rerun."""
    recorded: set[str] = field(default_factory=set)
    """Event ids. One that is published again after a long outage of NATS is stored twice."""


class Replayer:
    """Reruns each recorded round in full, so it also finds what today's code would do where nothing was done."""

    def __init__(self, only: set[str] | None = None, since: datetime | None = None, until: datetime | None = None):
        self._only, self._since, self._until = only, since, until
        self._refold = Refold()
        self._report = Report()
        self._checkpoint: Checkpoint | None = None
        self._agenda = Agenda("", "")
        self._round: _Round | None = None

    def feed(self, stored: Stored) -> None:
        if restored := self._refold.feed(stored):
            self._checkpoint = restored
            self._agenda = Agenda(restored.term, "")
        if isinstance(recorded := stored.event.data, Decided | IncidentChanged):
            if self._round is None or self._round.basis != recorded.basis:
                self._close_round()
                self._round = _Round(recorded.basis, self._rerun(recorded.basis))
            if stored.event.id not in self._round.recorded:
                self._round.recorded.add(stored.event.id)
                self._compare(self._round, recorded, stored.position)

    def finish(self) -> Report:
        self._close_round()
        report = self._report
        if self._checkpoint is None:
            report.unusable = "this history holds no complete snapshot with a checkpoint to start from"
        elif report.skipped and not report.decisions + report.incidents:
            report.unusable = "events that these decisions rested on are missing from the ledger"
        return report

    def _rerun(self, basis: Basis) -> dict[str, Verdict] | None:
        view, checkpoint = self._refold.view, self._checkpoint
        if not self._refold.advance(basis.position) or checkpoint is None or checkpoint.term != basis.term:
            return None
        if view.snapshot is None or view.snapshot.ended != checkpoint.ended:
            return None
        # Which owners got their turn in a crowd is known only from the record, so they are planned as they are read.
        verdicts = self._agenda.run(view, basis.now, checkpoint.policy, room=0 if basis.crowded else None)
        return {_key(verdict): verdict for verdict in verdicts}

    def _counterpart(self, round: _Round, recorded: Verdict) -> Verdict | None:
        if round.today is None or self._checkpoint is None:
            return None
        if round.basis.crowded and isinstance(recorded, Decided):
            return self._agenda.decide_now(self._refold.view, recorded.owner.uid, round.basis, self._checkpoint.policy)
        return round.today.pop(_key(recorded), None)

    def _compare(self, round: _Round, recorded: Verdict, position: Position) -> None:
        today = self._counterpart(round, recorded)
        if not self._wanted(recorded):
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
            self._differ(recorded, today, position, round.basis)

    def _close_round(self) -> None:
        round, self._round = self._round, None
        # Of a round that was cut short, nobody knows what else it held.
        if round and round.today and len(round.recorded) >= round.basis.count:
            for today in filter(self._wanted, round.today.values()):
                self._differ(None, today, round.basis.position, round.basis)

    def _differ(self, recorded: Verdict | None, today: Verdict | None, position: Position, basis: Basis) -> None:
        either = recorded or today
        diff = unified(_substance(recorded), _substance(today), f"recorded by {basis.version}", "today")
        self._report.differences.append(Difference(either.about if either else None, position, basis.now, diff))

    def _wanted(self, verdict: Verdict) -> bool:
        now = verdict.basis.now
        if (self._since and now < self._since) or (self._until and now > self._until):
            return False
        return self._only is None or verdict.about.uid in self._only


def _key(verdict: Verdict) -> str:
    return verdict.owner.uid if isinstance(verdict, Decided) else f"{verdict.incident.key} {verdict.change}"


def _substance(verdict: Verdict | None) -> Json:
    if verdict is None:
        return {}
    return verdict.model_dump(mode="json", include={"actions", "error", "change", "incident"}, exclude_none=True)
