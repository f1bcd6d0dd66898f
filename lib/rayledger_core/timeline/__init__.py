"""An object's history in plain sentences, derived from successive versions of it and of its children."""

from rayledger_core.timeline.entries import Entry, Tone
from rayledger_core.timeline.folding import fold
from rayledger_core.timeline.narrator import Missing, narrate, with_gaps

__all__ = ["Entry", "Missing", "Tone", "fold", "narrate", "with_gaps"]
