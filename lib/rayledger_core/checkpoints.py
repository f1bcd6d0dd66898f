"""Checkpoints, and folding a recorded stream that holds them."""

from collections import deque

import orjson

from rayledger_core.view import View
from rayledger_proto.base import Json, Position
from rayledger_proto.decisions import Checkpoint
from rayledger_proto.envelope import Stored
from rayledger_proto.policy import Policy

PART_BYTES = 200_000
LOOKAHEAD = 50_000


def checkpoint(view: View, term: str, policy: Policy) -> list[Checkpoint]:
    """The view must stand at the end of a snapshot."""
    assert view.snapshot and view.snapshot.ended == view.position
    parts: list[dict[str, Json]] = [{}]
    size = 0
    for key, entry in view.save().items():
        length = len(orjson.dumps(entry))
        if size and size + length > PART_BYTES:
            parts.append({})
            size = 0
        parts[-1][key] = entry
        size += length
    began, ended = view.snapshot.began, view.position
    return [
        Checkpoint(term=term, policy=policy, began=began, ended=ended, part=index, parts=len(parts), entries=entries)
        for index, entries in enumerate(parts)
    ]


class Refold:
    """Folds history, lagging behind what it is fed: checkpoints and decisions refer to a position before their own."""

    def __init__(self) -> None:
        self.view = View()
        self._ahead: deque[Stored] = deque()
        self._parts: list[Checkpoint] = []

    def feed(self, stored: Stored) -> Checkpoint | None:
        """Returns a checkpoint when it has just been restored, with the view standing at its snapshot's end."""
        self._ahead.append(stored)
        if len(self._ahead) > LOOKAHEAD:
            self.view.fold(self._ahead.popleft())
        part = stored.event.data
        if not isinstance(part, Checkpoint):
            return None
        self._parts = [each for each in self._parts if (each.term, each.ended) == (part.term, part.ended)] + [part]
        if len(self._parts) < part.parts or not self.advance(part.ended):
            return None
        self.view.restore({key: entry for each in self._parts for key, entry in each.entries.items()})
        self._parts = []
        return part

    def advance(self, position: Position) -> bool:
        """Folds up to a position. False if there is no complete view exactly there."""
        while self._ahead and self._ahead[0].position <= position:
            self.view.fold(self._ahead.popleft())
        return self.view.position == position and self.view.complete

    def finish(self) -> View:
        while self._ahead:
            self.view.fold(self._ahead.popleft())
        return self.view
