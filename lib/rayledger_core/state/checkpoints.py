"""Checkpoints, and rebuilding a view from a recorded stream that holds them."""

import zlib
from collections import deque

import orjson

from rayledger_core.kube.timestamps import EPOCH
from rayledger_core.state.view import View
from rayledger_proto.base import Json, Position
from rayledger_proto.decisions import Checkpoint
from rayledger_proto.envelope import Stored, decode
from rayledger_proto.policy import Policy

PART_BYTES = 200_000
LOOKAHEAD = 50_000
KEPT_DECODED = 1000
"""A decoded event takes some 25 KB, so the rest of the lookahead is kept compressed."""
EVENTS_PER_CHECKPOINT = 100_000
EVENTS_PER_LISTED = 10
"""So that snapshots stay a small part of a large installation's events."""


def is_overdue(view: View) -> bool:
    """A restart applies everything since the last checkpoint, which the stream must also still hold."""
    if not (view.snapshot and view.snapshot.ended):
        return False
    since = view.position.sequence - view.snapshot.ended.sequence
    return since > max(EVENTS_PER_CHECKPOINT, EVENTS_PER_LISTED * view.snapshot.listed)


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


class Rehydrator:
    """Rebuilds a view. It lags behind what it is fed, as checkpoints and decisions refer to earlier positions."""

    def __init__(self) -> None:
        self.view = View()
        self._ahead: deque[Stored] = deque()
        self._packed: deque[tuple[Position, bytes]] = deque()
        """These come before `_ahead`."""
        self._parts: list[Checkpoint] = []

    def feed(self, stored: Stored) -> Checkpoint | None:
        """Returns a checkpoint when it has just been restored, with the view standing at its snapshot's end."""
        self._ahead.append(stored)
        if len(self._ahead) > KEPT_DECODED:
            oldest = self._ahead.popleft()
            self._packed.append((oldest.position, zlib.compress(oldest.event.encode(), 1)))
        if len(self._packed) > LOOKAHEAD:
            self._apply_next()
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
        """Applies events up to a position. False if there is no complete view exactly there."""
        while self._ahead and (self._packed[0][0] if self._packed else self._ahead[0].position) <= position:
            self._apply_next()
        return self.view.position == position and self.view.complete

    def finish(self) -> View:
        while self._ahead:
            self._apply_next()
        return self.view

    def _apply_next(self) -> None:
        if self._packed:
            position, packed = self._packed.popleft()
            self.view.apply(Stored(position, decode(zlib.decompress(packed), EPOCH)))
        else:
            self.view.apply(self._ahead.popleft())
