"""Decides how much of a workload's output an observation may hold, by reading the workload's Secrets."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from rayledger_core.masking.known import SecretValues
from rayledger_core.masking.output import outline, output_in, rewrite_output
from rayledger_core.masking.references import needed_secrets
from rayledger_core.ray import labels, specs
from rayledger_proto.base import Json
from rayledger_runtime.kube import ApiError, Kube
from rayledger_runtime.secret_reader import SecretReader
from rayledger_runtime.settings import Settings
from rayledger_watcher.owner_index import OwnerIndex

MOST_VERDICTS = 5000
PREPARE_SECONDS = 5.0
MOST_DELAY_SECONDS = 2.0
"""A watch that reads have held up for longer goes on with outlines, until it has had as long again to catch up."""
_SUBMITTERS = f"{labels.ORIGIN_KIND}=RayJob,!{labels.NODE_TYPE}"


class _Verdict(NamedTuple):
    texts: int
    """A hash of the output that it is about."""
    values: SecretValues
    complete: bool


class WorkloadSecrets:
    def __init__(self, settings: Settings, kin: OwnerIndex) -> None:
        self._kin, self._captures = kin, settings.capture_logs
        self._reader = SecretReader(settings)
        self._values: Callable[[frozenset[bytes]], SecretValues] = lru_cache(maxsize=64)(SecretValues)
        self._verdicts: OrderedDict[str, _Verdict] = OrderedDict()
        """By UID."""
        self._listings: dict[str, asyncio.Lock] = {}
        self._listed: set[str] = set()
        self._caught_up_at: dict[str, float] = {}
        """By kind."""

    async def read_for(self, kube: Kube, objects: list[Json], *, listed: bool) -> None:
        """Reads the Secrets that may be in these objects' output, unless that was done for the same output."""
        if not (self._reader.allowed and objects):
            return
        printed_by, kind = time.monotonic(), objects[0]["kind"]
        delay = max(0.0, self._caught_up_at.get(kind, printed_by) - printed_by)
        if delay > MOST_DELAY_SECONDS and not listed:
            return
        found = ((obj, texts) for obj in objects if (texts := output_in(obj)))
        if new := [(obj, texts) for obj, texts in found if not ((old := self._verdict(obj, texts)) and old.complete)]:
            with suppress(TimeoutError):
                async with asyncio.timeout(PREPARE_SECONDS):
                    await asyncio.gather(*(self._judge(kube, *each, printed_by, listed=listed) for each in new))
            if not listed:
                self._caught_up_at[kind] = printed_by + delay + 2 * (time.monotonic() - printed_by)

    def fit(self, obj: Json, known: Callable[[], Collection[str]]) -> Json:
        """`obj` with its output scrubbed, or outlined. `known` gives the secrets that stand in specs."""
        if not (texts := output_in(obj)):
            return obj
        verdict, spec_secrets = self._verdict(obj, texts), known()
        values = verdict.values if verdict else self._values(frozenset())
        whole = (verdict.complete or self._captures) if verdict else (self._captures and not self._reader.allowed)

        def rewrite(text: str) -> str:
            scrubbed = values.scrub(text, spec_secrets) if text in texts else text
            return scrubbed if whole else outline(scrubbed)

        return rewrite_output(obj["kind"], obj, rewrite)

    def _verdict(self, obj: Json, texts: tuple[str, ...]) -> _Verdict | None:
        verdict = self._verdicts.get(obj["metadata"]["uid"])
        return verdict if verdict and verdict.texts == hash(texts) else None

    async def _judge(self, kube: Kube, obj: Json, texts: tuple[str, ...], printed_by: float, *, listed: bool) -> None:
        uid, namespace = obj["metadata"]["uid"], specs.string(obj, "metadata", "namespace")
        if obj["kind"] != "Event":
            self._kin.note(obj)
            if listed and not await self._look_ahead(kube, namespace):
                return
        uses, has_pods = self._kin.uses_near(obj)
        known = await self._reader.read(kube, namespace, needed_secrets(uses), printed_by)
        values = self._values(known.values)
        # Only a pod shows the Secrets that the operator and admission webhooks have added to its template.
        self._verdicts.pop(uid, None)
        self._verdicts[uid] = _Verdict(hash(texts), values, known.complete and values.complete and has_pods)
        if len(self._verdicts) > MOST_VERDICTS:
            self._verdicts.popitem(last=False)

    async def _look_ahead(self, kube: Kube, namespace: str) -> bool:
        """A snapshot lists owners before their pods, so the first owner with output lists its namespace's early."""
        async with self._listings.setdefault(namespace, asyncio.Lock()):
            if namespace not in self._listed:
                try:
                    found = await asyncio.gather(
                        kube.all("RayCluster", namespace),
                        kube.all("Pod", namespace, labelSelector=labels.NODE_TYPE),
                        kube.all("Pod", namespace, labelSelector=_SUBMITTERS),
                    )
                except ApiError:
                    return False
                for obj in (obj for objects in found for obj in objects):
                    self._kin.note(obj)
                self._listed.add(namespace)
        return True
