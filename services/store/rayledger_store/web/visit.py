"""One request for a page, and how far its answer can be trusted."""

from dataclasses import dataclass
from datetime import datetime

from rayledger_core.lanes import SUCCEEDED, State
from rayledger_core.sight import Blindness, blindness
from rayledger_core.times import Calendar
from rayledger_store.queries import Head, RecordedObject
from rayledger_store.sight import Coverage, Sight, obscured
from rayledger_store.web.address import Address
from rayledger_store.web.bulletin import Bulletin
from rayledger_store.web.ledger import Ledger


@dataclass(frozen=True)
class Visit:
    address: Address
    ledger: Ledger
    head: Head
    sight: Sight
    calendar: Calendar

    @property
    def now(self) -> datetime:
        return self.sight.present


@dataclass(frozen=True)
class Trust:
    head: Head
    coverage: Coverage
    blind: Blindness | None
    damaged: int

    @classmethod
    async def of(cls, visit: Visit, bulletin: Bulletin) -> "Trust":
        """To be asked last, since it counts the damage so far."""
        gaps = (gap for _, gap in bulletin.gaps.values())
        blind = blindness(gaps, visit.sight.silence, visit.now if visit.head.export else None)
        return cls(visit.head, await visit.ledger.coverage(), blind, len(visit.ledger.damaged))

    @property
    def is_blind(self) -> bool:
        return self.blind is not None and not self.blind.stopped

    @property
    def is_doubtful(self) -> bool:
        return bool(self.is_blind or self.damaged or self.coverage.lost)

    def judge(self, state: State, top: RecordedObject) -> State:
        """Trouble that was last seen still shows. Health needs present proof."""
        if state.level in ("bad", "warn") or state[:2] == SUCCEEDED:
            return state
        if reason := obscured(self.head, self.coverage, top):
            return State("unknown", "unknown", reason)
        if self.is_blind:
            return State("unknown", "cannot see", f"last seen as {state.word}")
        if self.damaged and state.level == "good":
            return State("unknown", "unconfirmed", f"{state.word}, by a damaged ledger")
        return state
