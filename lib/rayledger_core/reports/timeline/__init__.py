"""An object's history in plain sentences, derived from successive versions of it and of its children."""

from rayledger_core.reports.timeline.builder import Missing, TimelineBuilder, narrate, with_gaps
from rayledger_core.reports.timeline.collapsing import fold
from rayledger_core.reports.timeline.entries import Entry, Tone

__all__ = ["Entry", "Missing", "TimelineBuilder", "Tone", "fold", "narrate", "with_gaps"]
