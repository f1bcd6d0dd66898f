"""A stand-in for a kubelet: pods that name its node become ready at once, and run nothing."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from ipaddress import ip_network
from typing import NoReturn

from rayledger_core.kube.timestamps import format_time
from rayledger_proto.base import Json
from rayledger_runtime.clock import now
from rayledger_runtime.kube import ApiError, Kube, Unreachable, path_of

NAME = "stand-in"
OURS = f"spec.nodeName={NAME}"
POD_NETWORK = "10.90.0.0/16"
AT_ONCE = 16


def _true(*kinds: str) -> list[Json]:
    return [{"type": kind, "status": "True", "lastTransitionTime": format_time(now())} for kind in kinds]


class Node:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        free = map(str, ip_network(POD_NETWORK).hosts())
        self._addresses: defaultdict[str, str] = defaultdict(lambda: next(free))
        self._work: asyncio.Queue[Json] = asyncio.Queue()

    async def register(self) -> None:
        taints = [{"key": NAME, "effect": "NoSchedule"}]
        with suppress(ApiError):
            await self._kube.create(
                {"apiVersion": "v1", "kind": "Node", "metadata": {"name": NAME}, "spec": {"taints": taints}}
            )

    async def run(self) -> None:
        await asyncio.gather(self._beat(), self._watch(), *(self._serve() for _ in range(AT_ONCE)))

    async def _beat(self) -> NoReturn:
        [ready] = _true("Ready")
        while True:
            status = {"conditions": [ready | {"lastHeartbeatTime": format_time(now())}]}
            with suppress(ApiError):
                await self._kube.request("PATCH", f"{path_of('Node', name=NAME)}/status", {"status": status})
            await asyncio.sleep(10)

    async def _watch(self) -> NoReturn:
        while True:
            try:
                version = ""
                async for pods, version in self._kube.pages("Pod", fieldSelector=OURS):  # noqa: B007
                    for pod in pods:
                        self._work.put_nowait(pod)
                while True:
                    async for change, pod in self._kube.watch("Pod", "", version, fieldSelector=OURS):
                        version = pod.get("metadata", {}).get("resourceVersion", version)
                        if change in ("ADDED", "MODIFIED"):
                            self._work.put_nowait(pod)
            except ApiError as error:
                print(error, flush=True)
                await asyncio.sleep(1)

    async def _serve(self) -> NoReturn:
        while True:
            pod = await self._work.get()
            metadata = pod["metadata"]
            path = path_of("Pod", metadata["namespace"], metadata["name"])
            try:
                if "deletionTimestamp" in metadata:
                    await self._kube.request("DELETE", path, {"gracePeriodSeconds": 0})
                elif pod["status"]["phase"] == "Pending":
                    (await self._kube.request("PATCH", f"{path}/status", {"status": self._running(pod)})).checked()
            except Unreachable:
                self._work.put_nowait(pod)
            except ApiError as error:
                print(error, flush=True)

    def _running(self, pod: Json) -> Json:
        address, time = self._addresses[pod["metadata"]["uid"]], format_time(now())

        def statuses(key: str, state: Json) -> list[Json]:
            common = {"imageID": "", "ready": True, "restartCount": 0, "state": state}
            return [common | {"name": each["name"], "image": each["image"]} for each in pod["spec"].get(key, ())]

        ended = {"exitCode": 0, "reason": "Completed", "startedAt": time, "finishedAt": time}
        return {
            "phase": "Running",
            "podIP": address,
            "podIPs": [{"ip": address}],
            "startTime": time,
            "conditions": _true("PodScheduled", "Initialized", "ContainersReady", "Ready"),
            "initContainerStatuses": statuses("initContainers", {"terminated": ended}),
            "containerStatuses": statuses("containers", {"running": {"startedAt": time}}),
        }
