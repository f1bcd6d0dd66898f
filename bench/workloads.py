"""Manifests whose pods go to the stand-in node, and the means to apply them and wait for them."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import aclosing

from bench.stage import Stage
from bench.stand_ins.node import NAME as NODE
from rayledger_proto.base import Json
from rayledger_runtime.kube import path_of
from tests.support.jobs import ray_job
from tests.support.kube import is_ready, name_of
from tests.support.manifests import ray_cluster, ray_service

AT_ONCE = 16
PATIENCE = 3600


def cluster(name: str, workers: int = 3) -> Json:
    manifest: Json = ray_cluster(name, workers=workers, quick_probes=False)
    _place(manifest["spec"])
    return manifest


def service(name: str, workers: int = 1) -> Json:
    manifest: Json = ray_service(name, workers=workers, quick_probes=False)
    _place(manifest["spec"]["rayClusterConfig"])
    return manifest


def job(name: str, host: str | None = None) -> Json:
    """It runs on the cluster `host`, or else on one of its own with a head and a worker."""
    manifest: Json = ray_job(name, "python train.py", mode="HTTPMode", clusterSelector={"ray.io/cluster": host})
    if host is None:
        del manifest["spec"]["clusterSelector"]
        manifest["spec"] |= {"rayClusterSpec": cluster(name, workers=1)["spec"], "shutdownAfterJobFinishes": True}
    return manifest


def _place(spec: Json) -> None:
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        group["template"]["spec"]["nodeName"] = NODE


async def create(stage: Stage, manifests: Iterable[Json]) -> None:
    waiting = iter(manifests)

    async def send() -> None:
        for manifest in waiting:
            manifest["metadata"]["namespace"] = stage.kube.namespace
            await stage.api.create(manifest)

    await asyncio.gather(*(send() for _ in range(AT_ONCE)))


async def changes(stage: Stage, kind: str) -> AsyncIterator[tuple[str, Json]]:
    """What exists, and then each change, for ever."""
    version = ""
    async for items, version in stage.api.pages(kind, stage.kube.namespace):  # noqa: B007
        for obj in items:
            yield "ADDED", obj
    while True:
        async with aclosing(stage.api.watch(kind, stage.kube.namespace, version)) as watch:
            async for change, obj in watch:
                version = obj.get("metadata", {}).get("resourceVersion", version)
                if change in ("ADDED", "MODIFIED", "DELETED"):
                    yield change, obj


async def until(stage: Stage, kind: str, count: int, holds: Callable[[Json], bool]) -> None:
    """Returns as soon as it holds for that many objects at once."""
    names: set[str] = set()
    async with asyncio.timeout(PATIENCE), aclosing(changes(stage, kind)) as seen:
        async for _, obj in seen:
            (names.add if holds(obj) else names.discard)(name_of(obj))
            if len(names) >= count:
                return


async def start_services(stage: Stage, count: int, *, first: int = 0, workers: int = 1) -> None:
    manifests = (service(f"model-{number}", workers) for number in range(first, count))
    await asyncio.gather(until(stage, "RayService", count, is_ready), create(stage, manifests))


async def head_addresses(stage: Stage) -> list[str]:
    heads = await stage.api.all("Pod", stage.kube.namespace, labelSelector="ray.io/node-type=head")
    return [head["status"]["podIP"] for head in heads]


async def churn(stage: Stage, jobs: list[Json], at_once: int = 50) -> None:
    """Applies each job, and deletes it once it has succeeded."""
    waiting, left, ended = jobs[at_once:], len(jobs), set[str]()
    await create(stage, jobs[:at_once])
    async with asyncio.timeout(PATIENCE), aclosing(changes(stage, "RayJob")) as seen:
        async for change, obj in seen:
            status = obj.get("status", {})
            if status.get("jobDeploymentStatus") in ("Failed", "ValidationFailed"):
                raise RuntimeError(f"{name_of(obj)} failed: {status.get('message')}")
            if change == "DELETED":
                await create(stage, [waiting.pop(0)] if waiting else [])
                if not (left := left - 1):
                    return
            elif status.get("jobDeploymentStatus") == "Complete" and name_of(obj) not in ended:
                ended.add(name_of(obj))
                await stage.api.request("DELETE", path_of("RayJob", stage.kube.namespace, name_of(obj)))
