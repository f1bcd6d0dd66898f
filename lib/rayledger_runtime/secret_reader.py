"""Reads the Secrets that a workload references, so that their values can be taken out of what it printed."""

import asyncio
import base64
import time
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import structlog

from rayledger_proto.base import Json
from rayledger_runtime.kube import ApiError, Kube
from rayledger_runtime.settings import Settings

log = structlog.get_logger()

MOST_PER_WORKLOAD = 64
MOST_REMEMBERED = 1000
MOST_REMEMBERED_BYTES = 32 << 20
MOST_VALUES = 500
"""Of one Secret, those that it held before included."""
AT_ONCE = 8
READ_SECONDS = 4.0
RETRY_SECONDS = 10.0


def may_read_secrets(settings: Settings) -> bool:
    return settings.mode == "manage" or settings.read_tokens


class Known(NamedTuple):
    values: frozenset[bytes] = frozenset()
    complete: bool = False
    """Whether the workload can have had no other value from a Secret."""

    def __repr__(self) -> str:
        return f"Known({len(self.values)} values, complete={self.complete})"


@dataclass(repr=False)
class _History:
    values: dict[bytes, None] = field(default_factory=dict)
    """Oldest first. A running container keeps the value that it started with."""
    exists: bool = False
    """Whether it was ever found."""
    known_from: datetime | None = None
    """When the oldest version that is remembered was written."""
    asked_at: float = float("-inf")
    failed: bool = False
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    def add(self, secret: Json) -> None:
        present = dict.fromkeys(base64.b64decode(value or "") for value in (secret.get("data") or {}).values())
        earlier = [value for value in self.values if value not in present]
        if len(earlier) + len(present) > MOST_VALUES:
            earlier, self.exists = [], False
        if not self.exists:
            self.exists, self.known_from = True, _written_at(secret["metadata"])
        self.values = dict.fromkeys(earlier) | present

    def covers(self, since: datetime | None, required: bool) -> bool:
        if self.failed or not self.exists:
            return not (self.failed or required)
        return since is None or self.known_from is None or self.known_from <= since


class SecretReader:
    """Holds values in memory only, and reads none unless the mode or `--read-tokens` allows it."""

    def __init__(self, settings: Settings) -> None:
        self.allowed = may_read_secrets(settings)
        self._histories: OrderedDict[tuple[str, str], _History] = OrderedDict()
        self._turns = asyncio.Semaphore(AT_ONCE)

    async def read(
        self, kube: Kube, namespace: str, needed: Mapping[str, tuple[datetime | None, bool]], printed_by: float
    ) -> Known:
        """`needed` says for each name since when a container may have had it, and whether one is sure to.

        `printed_by` is a monotonic time at which the text was already there. An earlier read may have missed a value.
        """
        if not self.allowed:
            return Known()
        histories = {name: self._history(namespace, name) for name in sorted(needed)[:MOST_PER_WORKLOAD]}
        read = await asyncio.gather(*(self._renew(kube, namespace, *each, printed_by) for each in histories.items()))
        covered = all(history.covers(*needed[name]) for name, history in histories.items())
        values = frozenset(value for history in histories.values() for value in history.values)
        self._forget_the_oldest()
        return Known(values, all(read) and covered and len(needed) <= MOST_PER_WORKLOAD)

    def _history(self, namespace: str, name: str) -> _History:
        history = self._histories.setdefault((namespace, name), _History())
        self._histories.move_to_end((namespace, name))
        return history

    def _forget_the_oldest(self) -> None:
        sizes = [sum(map(len, history.values)) for history in self._histories.values()]
        size = sum(sizes)
        for each in sizes:
            if size <= MOST_REMEMBERED_BYTES and len(self._histories) <= MOST_REMEMBERED:
                return
            self._histories.popitem(last=False)
            size -= each

    async def _renew(self, kube: Kube, namespace: str, name: str, history: _History, printed_by: float) -> bool:
        """False if the time ran out, which may have been while it waited for its turn."""
        try:
            async with asyncio.timeout(READ_SECONDS), history.turn, self._turns:
                asked_at = time.monotonic()
                if history.asked_at <= (asked_at - RETRY_SECONDS if history.failed else printed_by):
                    failed_before, history.failed, history.asked_at = history.failed, True, asked_at
                    history.failed = not await _get(kube, namespace, name, history, quietly=failed_before)
        except TimeoutError:
            return False
        return not history.failed


async def _get(kube: Kube, namespace: str, name: str, history: _History, *, quietly: bool) -> bool:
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
