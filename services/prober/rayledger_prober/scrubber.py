"""Makes text from Ray and from logs fit to publish."""

import re
from collections.abc import Callable
from typing import Any

from rayledger_core.masking import hides_secrets, scrub, secrets_in
from rayledger_core.view import Seen, View
from rayledger_runtime.kube import ApiError, Kube
from rayledger_runtime.settings import Settings

MOST_KNOWN = 2000
MOST_CACHED = 256
LONGEST_INPUT = 200_000
_CONTROLS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")


class Scrubber:
    """Knows one cluster's secrets. It outlives heads, since a dead head's log may quote the config that it ran."""

    def __init__(self, *, everything: bool, owners: Callable[[], list[Seen]] = list) -> None:
        self.known: dict[str, None] = {}
        """Oldest first."""
        self._everything = everything
        self._cache: dict[tuple[str, int], str] = {}
        self._owners = owners
        self._studied: dict[str, int] = {}
        """From UID to generation."""

    async def study_owners(self, kube: Kube) -> None:
        """Reads each new spec of the cluster and its owner. Any pod's secret can turn up in what another says."""
        for owner in self._owners():
            if self._studied.get(owner.uid) != owner.generation and await self.study(kube, owner):
                self._studied[owner.uid] = owner.generation

    async def study(self, kube: Kube, owner: Seen) -> bool:
        """Learns from the unmasked object. False if it is worth trying again."""
        if not (self._everything or owner.omitted or hides_secrets(owner.body)):
            return True
        try:
            self.learn(await kube.get(owner.ref.kind, owner.ref.namespace, owner.name))
        except ApiError as error:
            return error.status == 403
        return True

    def learn(self, raw: Any) -> None:
        """From an unmasked pod, RayService or Serve config."""
        self.add(*secrets_in(raw, everything=self._everything))

    def add(self, *values: str) -> None:
        fresh = dict.fromkeys(filter(None, values))
        if fresh.keys() - self.known.keys():
            older = [value for value in self.known if value not in fresh]
            self.known = dict.fromkeys(older[-MOST_KNOWN:]) | fresh
            self._cache.clear()

    def whole(self, text: str) -> str:
        return scrub(_CONTROLS.sub("", text), self.known)

    def short(self, text: str, limit: int) -> str:
        """Cached, because a failed app repeats its traceback in every reply."""
        if not text:
            return ""
        key = abridged(text, LONGEST_INPUT), limit
        if key not in self._cache:
            if len(self._cache) >= MOST_CACHED:
                self._cache.clear()
            # Scrubbed before it is cut, since half of a secret is no longer recognised.
            self._cache[key] = abridged(self.whole(key[0]).strip(), limit)
        return self._cache[key]


class Scrubbers(dict[str, Scrubber]):
    """By cluster UID. Any other key gives one that nobody shares, so no tenant can test guesses at another's secret."""

    def __init__(self, settings: Settings, view: View) -> None:
        self._everything = settings.mask == "all"
        self._view = view

    def __missing__(self, uid: str) -> Scrubber:
        def owners() -> list[Seen]:
            cluster = self._view.objects.get(uid)
            return self._view.objects.lineage(cluster) if cluster else []

        scrubber = Scrubber(everything=self._everything, owners=owners)
        return self.setdefault(uid, scrubber) if owners() else scrubber


def abridged(text: str, limit: int) -> str:
    """Keeps both ends: a message says what failed first, and a traceback says why last."""
    if len(text) <= limit:
        return text
    start = limit // 3
    return f"{text[:start]} ... {text[len(text) - max(0, limit - start - 5) :]}"
