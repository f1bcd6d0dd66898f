"""Reads the Secrets that a workload references, so that their values can be masked in its output."""

import asyncio
import base64
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

import structlog
from cachetools import LRUCache

from rayledger_core.ray import tls
from rayledger_proto.base import Json
from rayledger_runtime.kube import ApiError, Kube
from rayledger_runtime.settings import Settings

log = structlog.get_logger()

MAX_PER_WORKLOAD = 64
MAX_CACHED = 1000
MAX_CACHED_BYTES = 32 << 20
MAX_VALUES = 500
"""For one Secret, including its earlier values."""
REISSUED_VALUES = 16
"""How many earlier values are kept of a Secret with the certificate of Ray's pods."""
CONCURRENT_READS = 8
READ_SECONDS = 4.0
RETRY_SECONDS = 10.0


def may_read_secrets(settings: Settings) -> bool:
    return settings.mode == "manage" or settings.read_tokens


@dataclass(frozen=True)
class KnownSecrets:
    values: frozenset[bytes] = field(default=frozenset(), repr=False)
    complete: bool = False
    """Whether these are all the values that the workload can have had from Secrets."""


@dataclass(repr=False)
class _SecretHistory:
    values: dict[bytes, None] = field(default_factory=dict)
    """Oldest first. A running container keeps the value that it started with."""
    exists: bool = False
    """Whether it was ever found."""
    known_from: datetime | None = None
    """When the oldest cached version was written."""
    read_at: float = float("-inf")
    failed: bool = False
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def add(self, secret: Json) -> None:
        present = dict.fromkeys(base64.b64decode(value or "") for value in (secret.get("data") or {}).values())
        earlier = [value for value in self.values if value not in present]
        # One of these is written for each new pod. It holds only a private key, which masking knows by its form too.
        reissued = tls.is_secret_of_pods(secret)
        earlier = earlier[-REISSUED_VALUES:] if reissued else earlier
        if len(earlier) + len(present) > MAX_VALUES:
            earlier, self.exists = [], False
        if not self.exists:
            self.exists, self.known_from = True, None if reissued else _written_at(secret["metadata"])
        self.values = dict.fromkeys(earlier) | present

    def weight(self) -> int:
        """Its size in the cache. The minimum limits the number of Secrets, too."""
        return max(sum(map(len, self.values)), MAX_CACHED_BYTES // MAX_CACHED)

    def covers(self, since: datetime | None, required: bool) -> bool:
        if self.failed or not self.exists:
            return not (self.failed or required)
        return since is None or self.known_from is None or self.known_from <= since


class SecretReader:
    """Holds values in memory only, and reads none unless the mode or `--read-tokens` allows it."""

    def __init__(self, settings: Settings) -> None:
        self.allowed = may_read_secrets(settings)
        self._histories: LRUCache[tuple[str, str], _SecretHistory] = LRUCache(MAX_CACHED_BYTES, _SecretHistory.weight)
        self._slots = asyncio.Semaphore(CONCURRENT_READS)

    async def read(
        self, kube: Kube, namespace: str, needed: Mapping[str, tuple[datetime | None, bool]], printed_by: float
    ) -> KnownSecrets:
        """Reads the `needed` Secrets: for each name, since when a container may have used it, and whether it must
        exist.

        `printed_by` is a monotonic time by which the output existed. Reads before it may lack a value, and are
        repeated.
        """
        if not self.allowed:
            return KnownSecrets()
        names = sorted(needed)[:MAX_PER_WORKLOAD]
        histories = {name: self._histories.setdefault((namespace, name), _SecretHistory()) for name in names}
        read = await asyncio.gather(*(self._refresh(kube, namespace, *each, printed_by) for each in histories.items()))
        covered = all(history.covers(*needed[name]) for name, history in histories.items())
        values = frozenset(value for history in histories.values() for value in history.values)
        for name, history in histories.items():
            # The cache weighs an entry only when it is stored, and the read may have added values.
            if self._histories.pop((namespace, name), None) and history.weight() <= MAX_CACHED_BYTES:
                self._histories[namespace, name] = history
        return KnownSecrets(values, all(read) and covered and len(needed) <= MAX_PER_WORKLOAD)

    async def _refresh(self, kube: Kube, namespace: str, name: str, history: _SecretHistory, printed_by: float) -> bool:
        """Returns False if the read failed or timed out, which includes waiting behind other reads."""
        try:
            async with asyncio.timeout(READ_SECONDS), history.lock, self._slots:
                read_at = time.monotonic()
                if history.read_at <= (read_at - RETRY_SECONDS if history.failed else printed_by):
                    failed_before, history.failed, history.read_at = history.failed, True, read_at
                    history.failed = not await _get(kube, namespace, name, history, quietly=failed_before)
        except TimeoutError:
            return False
        return not history.failed


async def _get(kube: Kube, namespace: str, name: str, history: _SecretHistory, *, quietly: bool) -> bool:
    try:
        if secret := await kube.get("Secret", namespace, name):
            history.add(secret)
    except (ApiError, ValueError) as error:
        if not quietly:
            why = error.status if isinstance(error, ApiError) else "not a valid name"
            log.warning("cannot read a Secret to scrub its values", namespace=namespace, secret=name, status=why)
        return False
    return True


def _written_at(metadata: Json) -> datetime | None:
    writers = (each for each in metadata.get("managedFields") or () if "f:data" in (each.get("fieldsV1") or ()))
    times = [metadata.get("creationTimestamp"), *(each.get("time") for each in writers)]
    return max(map(datetime.fromisoformat, filter(None, times)), default=None)
