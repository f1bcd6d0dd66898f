"""Makes text from Ray and from logs fit to publish."""

import math
import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from rayledger_core.masking import hides_secrets, secrets_in
from rayledger_core.masking.known import SecretValues
from rayledger_core.masking.outlines import outline, outline_of_command
from rayledger_core.masking.references import Use, needed_secrets, referenced_secrets
from rayledger_core.masking.text import scrub_command
from rayledger_core.state import KubeObject, Pod, View
from rayledger_runtime.kube import ApiError, Kube
from rayledger_runtime.secret_reader import SecretReader
from rayledger_runtime.settings import Settings

T = TypeVar("T")

MOST_KNOWN = 2000
MOST_CACHED = 4096
LONGEST_INPUT = 200_000
RETRY_SECONDS = 30.0
_CONTROLS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")


class _Cached(NamedTuple):
    text: str
    until: float


class Masker:
    """Knows one workload's secrets. It outlives heads, since a dead head's log may quote the config that it ran."""

    def __init__(
        self, settings: Settings, secrets: SecretReader, members: Callable[[], list[KubeObject]] = list
    ) -> None:
        """`members` are the workload's Ray objects and pods."""
        self.known: dict[str, None] = {}
        """The secrets that stand in specs, oldest first."""
        self._everything, self._captures = settings.mask == "all", settings.capture_logs
        self._secrets, self._members = secrets, members
        self._data: frozenset[bytes] = frozenset()
        self._values = SecretValues()
        self._cache: dict[int, _Cached] = {}
        self._studied: dict[str, int] = {}
        """From UID to generation."""
        self._complete: bool | None = None
        """Whether every secret is known. None unless that has just been looked into."""
        self._wants_secrets = False

    async def fit(self, kube: Kube, read: Callable[[], T], *others: KubeObject) -> T:
        """What `read` makes of a workload's output, by way of `output` and `command`.

        If it meets a new text, the Secrets are read and it is called again. `others` belong to the workload too.
        """
        self._wants_secrets = False
        result = read()
        if not self._wants_secrets:
            return result
        self._complete = await self._study(kube, [*self._members(), *others])
        try:
            return read()
        finally:
            self._complete = None

    async def _study(self, kube: Kube, members: list[KubeObject]) -> bool:
        if not (members and (self._secrets.allowed or self._captures)):
            return False
        printed_by, pods = time.monotonic(), [each for each in members if isinstance(each, Pod)]
        owners = [each for each in members if each.ref.kind in ("RayService", "RayJob", "RayCluster")]
        studied = [await self._study_spec(kube, owner) for owner in owners]
        uses = [*(pod.secrets for pod in pods), *(Use(referenced_secrets(owner.spec)) for owner in owners)]
        known = await self._secrets.read(kube, members[0].ref.namespace, needed_secrets(uses), printed_by)
        if known.values != self._data:
            self._data, self._values = known.values, SecretValues(known.values)
        seen_whole = bool(pods) and not any(each.omitted for each in members)
        return known.complete and self._values.complete and seen_whole and all(studied)

    async def _study_spec(self, kube: Kube, owner: KubeObject) -> bool:
        if self._studied.get(owner.uid) != owner.generation and (owner.omitted or hides_secrets(owner.body)):
            try:
                self.learn(await kube.get(owner.ref.kind, owner.ref.namespace, owner.name))
            except ApiError:
                return False
        self._studied[owner.uid] = owner.generation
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
        """Without the secrets that are known so far, which is not enough for a workload's output."""
        return self._values.scrub(_CONTROLS.sub("", text), self.known)

    def short(self, text: str, limit: int) -> str:
        """For a name, or for the words of Kubernetes."""
        return self._remembered(("short", text, limit), lambda: abridged(self._scrubbed(text), limit))

    def output(self, text: str, limit: int) -> str:
        """What a workload printed: scrubbed where that can be done or logs are captured, and otherwise its outline."""

        def make() -> str:
            scrubbed = self._scrubbed(text)
            self._wants_secrets |= outline(scrubbed) != scrubbed
            whole = self._complete is not None and (self._complete or self._captures)
            # An outline is cut before it is made, or the cut would leave it no outline.
            return abridged(scrubbed, limit) if whole else outline(abridged(outline(scrubbed), limit))

        return self._remembered(("output", text, limit), make)

    def command(self, text: str, written: str, limit: int) -> str:
        """A command as it ran, where a shell may have put a Secret's value in the place of a variable.

        If the Secrets are not known, only those words stay that are also in the command as `written`.
        """

        def make() -> str:
            scrubbed = self._scrubbed(scrub_command(text) if self._everything else text)
            familiar = outline_of_command(scrubbed, written)
            self._wants_secrets |= familiar != scrubbed
            return abridged(scrubbed if self._complete else familiar, limit)

        return self._remembered(("command", text, written, limit), make)

    def study_first(self) -> None:
        """For a `read` that scrubs by `whole` alone."""
        self._wants_secrets = True

    def _scrubbed(self, text: str) -> str:
        """Before it is cut, since half of a secret is no longer recognised."""
        return self.whole(abridged(text, LONGEST_INPUT)).strip()

    def _remembered(self, what: tuple[object, ...], make: Callable[[], str]) -> str:
        """A failed app repeats its traceback in every reply."""
        if not what[1]:
            return ""
        if (cached := self._cache.get(key := hash(what))) and time.monotonic() < cached.until:
            return cached.text
        wanted_before, self._wants_secrets = self._wants_secrets, False
        text, wanted = make(), self._wants_secrets
        self._wants_secrets = wanted or wanted_before
        if not wanted or self._complete is not None:
            if len(self._cache) >= MOST_CACHED:
                self._cache.clear()
            final = not wanted or self._complete or not self._secrets.allowed
            self._cache[key] = _Cached(text, math.inf if final else time.monotonic() + RETRY_SECONDS)
        return text


class Maskers(dict[str, Masker]):
    """By cluster UID. Any other key gives one that nobody shares, so no tenant can test guesses at another's secret."""

    def __init__(self, settings: Settings, view: View) -> None:
        self._settings, self._view = settings, view
        self._secrets = SecretReader(settings)

    def __missing__(self, uid: str) -> Masker:
        scrubber = Masker(self._settings, self._secrets, lambda: self._members(uid))
        return self.setdefault(uid, scrubber) if self._view.objects.get(uid) else scrubber

    def _members(self, uid: str) -> list[KubeObject]:
        """Any pod's secret can turn up in what another says, and a submitter can pass its own to the job."""
        objects = self._view.objects
        if (cluster := objects.get(uid)) is None:
            return []
        jobs = [job for guest in sorted(objects.jobs_on(cluster)) if (job := objects.get(guest))]
        submitters = (
            pod for job in jobs for each in objects.children(job, "Job") for pod in objects.children(each, "Pod")
        )
        return [*objects.owner_chain(cluster), *objects.children(cluster, "Pod"), *jobs, *submitters]


def abridged(text: str, limit: int) -> str:
    """Keeps both ends: a message says what failed first, and a traceback says why last."""
    if len(text) <= limit:
        return text
    start = limit // 3
    return f"{text[:start]} ... {text[len(text) - max(0, limit - start - 5) :]}"
