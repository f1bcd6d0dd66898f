"""A RayService's revisions as the ledger shows them, whichever operator made the releases."""

from rayledger_core.reports.revisions.records import RevisionReport, RolloutState, TrafficSplit
from rayledger_core.reports.revisions.tracker import RevisionTracker

__all__ = ["RevisionReport", "RevisionTracker", "RolloutState", "TrafficSplit"]
