"""An object's history as a list of entries, derived from the events about it and its descendants."""

from rayledger_core.reports.timeline.builder import MissingObject, TimelineBuilder, build_timeline, with_gaps
from rayledger_core.reports.timeline.collapsing import collapse
from rayledger_core.reports.timeline.entries import Entry, Tone

__all__ = ["Entry", "MissingObject", "TimelineBuilder", "Tone", "build_timeline", "collapse", "with_gaps"]
