"""The RayService that a case releases, seen only as its user and its callers see it."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rayledger_core.ray import labels
from rayledger_core.state.revisions import Revisions
from rayledger_proto.base import Json
from tests.support import http
from tests.support.kube import Kube, is_ready, name_of
from tests.support.release_app import release_code, release_service
from tests.support.steady_client import SteadyClient, serve_url
from tests.support.traefik import GATEWAY_CLASS, Traefik

NAME = "ray"
STEPS = {"maxSurgePercent": 50, "stepSizePercent": 25, "intervalSeconds": 10}
WARM_UP_SECONDS = 60
PATIENCE = 900


@dataclass
class Service:
    kube: Kube
    folder: Path
    gateway: Traefik | None
    """If it is set, releases are by canary."""

    def release(self, name: str, **options: Any) -> float:
        """Applies it, and returns the time. `options` are those of `release_service`."""
        if self.gateway:
            # Two replicas, so that half the capacity is fewer than all.
            manifest = release_service(name, quick_probes=False, num_replicas=2, **options)
            manifest["spec"]["rayClusterConfig"]["enableInTreeAutoscaling"] = True
            manifest["spec"]["upgradeStrategy"] = {
                "type": "NewClusterWithIncrementalUpgrade",
                "clusterUpgradeOptions": STEPS | {"gatewayClassName": GATEWAY_CLASS},
            }
        else:
            manifest = release_service(name, quick_probes=False, **options)
        self.kube.apply(release_code(), manifest)
        self.note(f"applied {name} {options}")
        return time.time()

    async def start(self, **options: Any) -> None:
        self.release("first", **options)
        if not await until(lambda: is_ready(self.get()) and http.request(self.url()).status == 200):
            raise TimeoutError("the first release did not come to serve")

    @asynccontextmanager
    async def called(self) -> AsyncIterator[SteadyClient]:
        """By the steady client, which has been at it for a minute. Every request is written to requests.txt."""
        client = SteadyClient(self.url()).__enter__()
        try:
            await asyncio.sleep(WARM_UP_SECONDS)
            yield client
        finally:
            await asyncio.to_thread(client.__exit__)
            (self.folder / "requests.txt").write_text("".join(f"{result}\n" for result in client.results))

    def url(self) -> str:
        url: str = self.gateway.url if self.gateway else serve_url(self.kube, NAME)
        return url

    def get(self) -> Json:
        found: Json = self.kube.get("rayservice", NAME)
        return found

    def clusters(self) -> set[str]:
        """Those that exist or still have a pod."""
        with_pods = {pod["metadata"]["labels"][labels.CLUSTER] for pod in self.kube.list("pod", labels.CLUSTER)}
        return with_pods | {name_of(cluster) for cluster in self.kube.list("raycluster")}

    def share_beside(self, cluster: str) -> float:
        """The percent of the traffic that the route gives to other clusters."""
        [rule] = self.kube.get("httproute", f"{NAME}-httproute")["spec"]["rules"]
        weights = {backend["name"]: float(backend["weight"]) for backend in rule["backendRefs"]}
        return 100 - 100 * weights.get(f"{cluster}-serve-svc", 0) / sum(weights.values())

    def revisions(self) -> Revisions:
        """KubeRay has none."""
        return Revisions.model_validate_json(self.get()["metadata"].get("annotations", {}).get(labels.REVISIONS, "{}"))

    def rollbacks(self) -> set[int]:
        return {each.number for each in self.revisions().items if each.failure}

    def note(self, text: str) -> None:
        with (self.folder / "steps.txt").open("a") as steps:
            print(time.strftime("%T", time.gmtime()), text, file=steps)


async def until(check: Callable[[], object], seconds: float = PATIENCE) -> bool:
    """Whether it came true in that time."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError, LookupError):
            if await asyncio.to_thread(check):
                return True
        await asyncio.sleep(2)
    return False
