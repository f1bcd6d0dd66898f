"""What real clusters were seen to do, and today's rules run over it."""

import lzma
from datetime import timedelta
from pathlib import Path

from rayledger_core.diagnosis.evaluation import evaluate
from rayledger_core.kube.timestamps import EPOCH
from rayledger_core.state import View
from rayledger_proto.base import Basis, Position
from rayledger_proto.decisions import Checkpoint, Decided, TermBegan
from rayledger_proto.envelope import Stored, decode, wrap
from rayledger_proto.incidents import IncidentChanged
from rayledger_proto.policy import Policy

STREAM = 1772373000000000
FOLDER = Path(__file__).parent.parent / "recordings"


def evidence_in(stored):
    """What diagnoses read. What they concluded is left out, so that it cannot be relied on."""
    return [each.event for each in stored if not isinstance(each.event.data, IncidentChanged | Checkpoint)]


def save(file, events):
    file.write_bytes(lzma.compress(b"\n".join(event.encode() for event in evidence_in(events))))


def load(name):
    return [decode(line, EPOCH) for line in lzma.decompress((FOLDER / f"{name}.jsonl.xz").read_bytes()).splitlines()]


class Rounds:
    """Stands in for the reconciler: a round after every event, and at every time that a rule asks for."""

    def __init__(self, policy=None):
        self.view = View()
        self.policy = policy or Policy()
        self.changes = []
        self.events = []
        self.now = None
        self._wakes = {}

    @classmethod
    def over(cls, name, alter=lambda event: event):
        rounds = cls()
        for event in load(name):
            rounds.feed(alter(event))
        # A scenario may end on an incident that the clock opened, after the last event.
        rounds.advance(rounds.now + timedelta(seconds=15))
        return rounds

    @property
    def incidents(self):
        """The last word on each, in the order of opening."""
        return list({each.incident.id: each.incident for each in self.changes}.values())

    def versions(self, name, kind):
        return [
            each.incident for each in self.changes if (each.incident.owner.name, each.incident.kind) == (name, kind)
        ]

    def feed(self, event):
        self.advance(event.time)
        if isinstance(event.data, TermBegan | Decided):
            self.policy = event.data.policy
        self._fold(event)
        self._round()

    def advance(self, time):
        while self.view.complete and (due := min(self._wakes.values(), default=None)) and due <= time:
            self.now = max(self.now, due)
            self._round()
        self.now = max(self.now or time, time)

    def _fold(self, event):
        self.events.append(Stored(Position(STREAM, len(self.events) + 1), event))
        self.view.apply(self.events[-1])

    def _round(self):
        if not self.view.complete:
            return
        touched, self.view.dirty = self.view.dirty, set()
        due = {key for key, time in self._wakes.items() if time <= self.now}
        evaluation = evaluate(self.view, touched | due, self.now, self.policy)
        wakes = {key: time for key, time in self._wakes.items() if key not in due} | evaluation.wakes
        self._wakes = {key: time for key, time in wakes.items() if time}
        basis = Basis(
            term="test", position=self.view.position, now=self.now, version="0", count=len(evaluation.changes)
        )
        for change, incident in evaluation.changes:
            self.changes.append(IncidentChanged(change=change, incident=incident, basis=basis))
            self._fold(wrap(self.changes[-1], id=f"i{len(self.changes)}", source="/test", time=self.now))
        if evaluation.changes or len(self.events) % 10 == 0:
            self._look_again()

    def _look_again(self):
        """Replay looks at more objects than the reconciler did, and must find nothing more to say."""
        again = evaluate(self.view, {obj.uid for obj in self.view.objects}, self.now, self.policy).changes
        assert not again, f"a second look changed {again[0]}"
