"""A Kubernetes Lease, held by the same rules as client-go's, so that KubeRay respects it."""

import asyncio
import socket
import time
import uuid

from rayledger_proto.base import Json
from rayledger_runtime.clock import now
from rayledger_runtime.kube import ApiError, Kube

DURATION = 15
RENEW_DEADLINE = 10
"""Seconds from sending the last renewal until the holder stops acting. Nobody else may take over that early."""
RETRY = 2
CALL_SECONDS = RENEW_DEADLINE / 2
"""The timeout of a renewal. After a slower one, the Lease would lapse before the next could finish."""
PREFIX = "rayledger-"


def new_identity() -> str:
    return f"{PREFIX}{socket.gethostname()}_{uuid.uuid4().hex[:12]}"


class Lease:
    """One Lease, as this process last saw it. Its async methods raise ApiError or TimeoutError."""

    def __init__(self, kube: Kube, namespace: str, name: str, identity: str) -> None:
        self.namespace, self.name, self.identity = namespace, name, identity
        self.tenure = 0
        """Counts the times that this process acquired the Lease. A timely renewal does not count."""
        self.annotations: dict[str, str] = {}
        """As last read, even if the Lease has since been deleted."""
        self._kube = kube
        self._held_until = 0.0
        self._stored: Json | None = None
        self._changed_at = time.monotonic()

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def held(self) -> bool:
        return time.monotonic() < self._held_until

    @property
    def exists(self) -> bool:
        return self._stored is not None

    @property
    def holder(self) -> str:
        return str(self._spec.get("holderIdentity") or "")

    @property
    def ours(self) -> bool:
        """Whether this process is the named holder. That stays true after a lapse if nobody else acquired it."""
        return self.holder == self.identity

    @property
    def taken(self) -> bool:
        """Whether another holder has it, and it has not expired."""
        # Clocks differ, so a Lease expires by how long it has been seen unchanged, not by the time written in it.
        expired = time.monotonic() - self._changed_at > self._spec.get("leaseDurationSeconds", DURATION)
        return self.holder not in ("", self.identity) and not expired

    @property
    def _spec(self) -> Json:
        return self._stored.get("spec", {}) if self._stored else {}

    @property
    def _call_timeout(self) -> float:
        """While the Lease is not held, a call may take as long as a new connection to a slow API server needs."""
        return CALL_SECONDS if self.held else RENEW_DEADLINE

    async def read(self) -> None:
        async with asyncio.timeout(self._call_timeout):
            self._observe(await self._kube.get("Lease", self.namespace, self.name))

    async def hold(self, annotations: dict[str, str]) -> None:
        """Acquires or renews the Lease. The API server answers 409 if it has changed since it was last read."""
        started, stamp = time.monotonic(), now().strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = self._spec | {"holderIdentity": self.identity, "leaseDurationSeconds": DURATION, "renewTime": stamp}
        if not self.ours:
            spec |= {"acquireTime": stamp, "leaseTransitions": self._spec.get("leaseTransitions", -1) + 1}
        await self._write(spec, annotations, self._call_timeout)
        self.count_as_held(started)

    def count_as_held(self, started: float) -> None:
        """Extends the hold from `started`, the monotonic time of a request whose reply showed no other holder."""
        self.tenure += not self.held
        self._held_until = started + RENEW_DEADLINE

    async def release(self, annotations: dict[str, str]) -> None:
        self.let_lapse()
        try:
            await self._write(self._spec | {"holderIdentity": ""}, annotations)
        except ApiError as error:
            # A conflict means that a renewal in flight was applied first.
            if error.status != 409:
                raise
            await self.read()
            if self.ours:
                await self._write(self._spec | {"holderIdentity": ""}, annotations)

    def let_lapse(self) -> None:
        self._held_until = 0

    async def _write(self, spec: Json, annotations: dict[str, str], seconds: float = CALL_SECONDS) -> None:
        metadata = {"namespace": self.namespace, "name": self.name}
        lease = self._stored or {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}
        lease = lease | {"metadata": lease["metadata"] | {"annotations": annotations}, "spec": spec}
        async with asyncio.timeout(seconds):
            self._observe(await (self._kube.replace if self.exists else self._kube.create)(lease))

    def _observe(self, stored: Json | None) -> None:
        before, self._stored = self._spec, stored
        if self._spec != before:
            self._changed_at = time.monotonic()
        if stored:
            self.annotations = stored["metadata"].get("annotations") or {}
        if not self.ours:
            self.let_lapse()
