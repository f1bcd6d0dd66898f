"""A Kubernetes Lease, held by the same rules as client-go's, so that KubeRay respects it."""

import asyncio
import socket
import time
import uuid
from contextlib import suppress

import structlog

from rayledger_proto.base import Json
from rayledger_runtime.clock import now
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import ApiError, Kube

log = structlog.get_logger()

DURATION = 15
RENEW_DEADLINE = 10
"""The holder stops acting this long after its last renewal, which is before anyone else may take over."""
RETRY = 2
PREFIX = "rayledger-"


class Lease:
    def __init__(self, kube: Kube, namespace: str, name: str) -> None:
        self.namespace, self.name = namespace, name
        self.identity = f"{PREFIX}{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        self.holder = ""
        self.tenure = 0
        """Goes up each time that the Lease is taken, but not when it is renewed in time."""
        self._kube = kube
        self._held_until = 0.0
        self._seen: tuple[Json, float] = ({}, 0.0)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def held(self) -> bool:
        return time.monotonic() < self._held_until

    @property
    def held_by_peer(self) -> bool:
        return self.holder.startswith(PREFIX) and self.holder != self.identity

    async def keep(self) -> None:
        """Takes the Lease whenever it is free and renews it, until cancelled. Then it gives the Lease up."""
        try:
            while True:
                await self._try()
                await asyncio.sleep(RETRY if self.held else RETRY / 2)
        finally:
            await self._release()

    async def _try(self) -> None:
        started = time.monotonic()
        try:
            async with asyncio.timeout(RENEW_DEADLINE / 2):
                taken = await self._take(await self._kube.get("Lease", self.namespace, self.name))
            self.tenure += taken and not self.held
            self._held_until = started + RENEW_DEADLINE if taken else 0
        except TimeoutError:
            log.warning("the Lease's API call timed out", lease=str(self))
        except ApiError as error:
            if error.status in (403, 404) and not self.holder:
                raise UserError(
                    f"cannot take the Lease {self} ({error}); make sure that the namespace exists, "
                    "and grant get, create and update on leases.coordination.k8s.io there"
                ) from None
            if error.status != 409:
                log.warning("cannot reach the Lease", lease=str(self), error=str(error))

    async def _take(self, lease: Json | None) -> bool:
        spec = lease.get("spec", {}) if lease else {}
        holder = spec.get("holderIdentity", "")
        # Clocks differ, so a Lease expires by how long it has been seen unchanged, not by the time written in it.
        if spec != self._seen[0]:
            self._seen = spec, time.monotonic()
        expired = time.monotonic() - self._seen[1] > spec.get("leaseDurationSeconds", DURATION)
        if holder not in ("", self.identity) and not expired:
            if holder != self.holder:
                log.info("standing by: another operator holds the Lease", lease=str(self), holder=holder)
            self.holder = holder
            return False
        stamp = now().strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = spec | {"holderIdentity": self.identity, "leaseDurationSeconds": DURATION, "renewTime": stamp}
        if holder != self.identity:
            spec |= {"acquireTime": stamp, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        if lease:
            await self._kube.replace(lease | {"spec": spec})
        else:
            metadata = {"namespace": self.namespace, "name": self.name}
            await self._kube.create(
                {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}
            )
        self.holder = self.identity
        return True

    async def _release(self) -> None:
        self._held_until = 0
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(2):
                lease = await self._kube.get("Lease", self.namespace, self.name)
                if lease and lease.get("spec", {}).get("holderIdentity") == self.identity:
                    await self._kube.replace(lease | {"spec": lease["spec"] | {"holderIdentity": ""}})
