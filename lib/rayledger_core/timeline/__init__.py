"""An object's history in plain sentences, derived from successive versions of it and of its children."""

from rayledger_core.timeline.entries import Entry, Tone
from rayledger_core.timeline.folding import fold
from rayledger_core.timeline.narrator import Missing, Narrator, narrate, with_gaps

__all__ = ["Entry", "Missing", "Narrator", "Tone", "fold", "narrate", "with_gaps"]
