"""The hash chain. Its formula is part of the ledger's format, and must never change."""

from hashlib import sha256

from rayledger_proto.base import Position

ORIGIN = bytes(32)


def link(previous: bytes, position: Position, raw: bytes) -> bytes:
    place = position.stream.to_bytes(8, "big") + position.sequence.to_bytes(8, "big")
    return sha256(previous + place + sha256(raw).digest()).digest()
