"""What every answer says about itself: which cluster it is about, and what may be missing from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from rayledger_core.state.coverage import CoverageGap, find_coverage_gap
from rayledger_proto.observations import KubeCluster
from rayledger_query.freshness import UNNAMED, Freshness
from rayledger_query.gaps import GapLog
from rayledger_query.ledger import LedgerHead


@dataclass(frozen=True)
class Reliability:
    cluster: KubeCluster | None
    now: datetime
    """The time that ages are counted from."""
    blind: CoverageGap | None = None
    damaged: int = 0
    """How many of the events that the answer needed could not be read."""
    lost_namespaces: Mapping[str, str] = field(default_factory=dict)
    """The namespaces in question that cannot be watched, each with the reason."""

    @classmethod
    def of(
        cls,
        head: LedgerHead,
        freshness: Freshness,
        gaps: GapLog,
        *,
        lost_namespaces: Mapping[str, str],
        damaged: int,
        at: datetime | None = None,
    ) -> "Reliability":
        """For an answer about the time `at`, or else about the present."""
        if at is None and head.export:
            # An export that was cut short still says how the gaps that reach into it ended.
            at = freshness.present
        blind = find_coverage_gap((gap for _, gap in gaps.overlapping()), freshness.silence, at)
        return cls(head.cluster, freshness.present, blind, damaged, lost_namespaces)

    @property
    def is_blind(self) -> bool:
        """A ledger file that is no longer written is only out of date, which does not count."""
        return self.blind is not None and not self.blind.stopped

    @property
    def is_doubtful(self) -> bool:
        """Whether something may be missing from the time that the answer is about."""
        return bool(self.is_blind or self.damaged or self.lost_namespaces)

    @property
    def cluster_name(self) -> str:
        return str(self.cluster or "") or UNNAMED


@dataclass(frozen=True, kw_only=True)
class QueryResult:
    """The base of what queries return."""

    reliability: Reliability
    notes: Sequence[str] = ()
    """Remarks to show beside the answer."""
