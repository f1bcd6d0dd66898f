"""Compresses an event against an earlier one that resembles it, and restores its exact bytes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import zstandard
from cachetools import LRUCache

ZSTD = 1
"""The codec: one zstd frame, with the base event's bytes, if there is a base, as its dictionary."""
MAX_DEPTH = 16
"""The most rows that must be read to restore another."""
CACHE_BYTES = 32 << 20
MAX_EVENT = 64 << 20
"""The most that NATS can be set to carry."""


class Undecodable(Exception):
    """A row's body cannot be decompressed into an event."""


def compress(raw: bytes, base: bytes | None) -> bytes:
    return zstandard.ZstdCompressor(level=3, dict_data=_dictionary(base), write_checksum=True).compress(raw)


def decompress(codec: int, body: bytes, base: bytes | None) -> bytes:
    if codec != ZSTD:
        raise Undecodable(f"its codec, {codec}, is unknown")
    try:
        if not 0 <= zstandard.frame_content_size(body) <= MAX_EVENT:
            raise Undecodable("its body claims an impossible size")
        frame = zstandard.ZstdDecompressor(dict_data=_dictionary(base)).decompressobj()
        raw = frame.decompress(body)
    except (zstandard.ZstdError, TypeError):
        raise Undecodable("its body does not decompress") from None
    if not frame.eof or frame.unused_data:
        raise Undecodable("its body has the wrong length")
    return raw


def _dictionary(base: bytes | None) -> zstandard.ZstdCompressionDict | None:
    return zstandard.ZstdCompressionDict(base, dict_type=zstandard.DICT_TYPE_RAWCONTENT) if base else None


@dataclass(frozen=True, slots=True)
class Version:
    """An event's bytes, its row number, and how many other rows must be read to restore it."""

    number: int
    raw: bytes
    depth: int = 0


class VersionCache:
    """The most recently used events, uncompressed, up to a total size."""

    def __init__(self) -> None:
        self._versions = LRUCache[Hashable, Version](CACHE_BYTES, getsizeof=lambda version: len(version.raw))

    def get(self, key: Hashable) -> Version | None:
        return self._versions.get(key)

    def put(self, key: Hashable, version: Version) -> None:
        if len(version.raw) <= CACHE_BYTES:
            self._versions[key] = version


class Encoder:
    """Picks each event's base: the earlier row that it is compressed against. A new encoder knows of no rows."""

    def __init__(self) -> None:
        self._recent = VersionCache()

    def encode(self, number: int, raw: bytes, own: Hashable, groups: Sequence[Hashable]) -> tuple[int | None, bytes]:
        """The base's number and the body. The base is the last event of `own`, or else the first of a group."""
        candidates = map(self._recent.get, (own, *groups))
        base = next((version for version in candidates if version and version.depth < MAX_DEPTH), None)
        version = Version(number, raw, base.depth + 1 if base else 0)
        self._recent.put(own, version)
        for group in groups:
            if self._recent.get(group) is None:
                self._recent.put(group, version)
        return (base.number, compress(raw, base.raw)) if base else (None, compress(raw, None))
