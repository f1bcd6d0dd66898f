"""One request for a page, and how far its answer can be trusted."""

from dataclasses import dataclass
from datetime import datetime

from rayledger_core.reports.lanes import SUCCEEDED, State
from rayledger_core.reports.times import Calendar
from rayledger_core.state.coverage import Blindness, blindness
from rayledger_query.freshness import Coverage, Freshness, obscured
from rayledger_query.ledger import Head, RecordedObject
from rayledger_store.web.incident_projection import IncidentProjection
from rayledger_store.web.ledger import RequestLedger
from rayledger_store.web.page_url import PageUrl


@dataclass(frozen=True)
class RequestContext:
    address: PageUrl
    ledger: RequestLedger
    head: Head
    sight: Freshness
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
    async def of(cls, visit: RequestContext, bulletin: IncidentProjection) -> "Trust":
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
