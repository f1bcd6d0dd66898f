"""Saved logs. They are not events: they travel on a stream of their own, and expire apart from the ledger."""

from typing import Annotated, Literal, Self

import zstandard
from pydantic import Field

from rayledger_proto.base import Model, Ref, Time

HEAD_BYTES = 8 << 20
TAIL_BYTES = 1 << 20
"""Of a log that is longer than both together, only this much of its start and of its end is kept."""
MAX_PACKED_BYTES = 4 << 20
"""The most that one chunk may expand to."""

Offset = Annotated[int, Field(ge=0, lt=2**63)]


class LogChunk(Model):
    """A stretch of one log, masked. One with no text only says that the log has ended, or why it is not saved."""

    owner: Ref
    """The RayJob, or the object of the incident."""
    log: str
    """The same in all chunks of one log."""
    source: Literal["driver", "container", "replica"]
    name: str
    """The job's id in Ray, the container's name, or the replica's."""
    cluster: str = ""
    pod: str = ""
    attempt: int | None = None
    """Of a job, from 1."""
    incident: str = ""
    """The incident for which it was saved."""
    began_at: Time
    """When the driver started, or the incident opened."""
    time: Time
    """When it was read."""
    start: Offset = 0
    end: Offset = 0
    """Offsets in the log as it was printed, in bytes. Whatever lies between two chunks was left out."""
    estimated: bool = False
    """The log was too long to measure, so more may have been left out than the offsets say."""
    text: str = ""
    outlined: bool = False
    """The text is only an outline."""
    last: bool = False
    """Nothing follows."""
    problem: str = ""
    """Why the text is not being saved, or not whole."""

    def pack(self) -> bytes:
        """JSON in a zstd frame, as NATS and the database hold it."""
        return zstandard.ZstdCompressor(write_checksum=True).compress(self.model_dump_json().encode())

    @classmethod
    def unpack(cls, packed: bytes) -> Self | None:
        """None if it is damaged."""
        try:
            if not 0 <= zstandard.frame_content_size(packed) <= MAX_PACKED_BYTES:
                return None
            return cls.model_validate_json(zstandard.decompress(packed))
        except (zstandard.ZstdError, ValueError, TypeError, OverflowError):
            return None
