"""Measures the store on the lives of Ray worker pods: `python -m bench.ledger [EVENTS]`, from the checkout."""

import asyncio
import random
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count, islice
from pathlib import Path

from rayledger.history import open_history
from rayledger_core.builders.pods import worker_pod
from rayledger_core.timeline import narrate
from rayledger_proto.base import Json, Ref
from rayledger_proto.observations import ObjectObserved
from rayledger_proto.policy import Policy
from rayledger_runtime.bus import Bus
from rayledger_runtime.settings import Settings
from rayledger_store.exports import layout
from rayledger_store.exports.slicing import slice_of
from rayledger_store.queries import EventQuery, ExportHeader
from tests.support.ledger import running_store
from tests.support.nats import NatsServer
from tests.support.postgres import running_postgres

PODS_PER_CLUSTER = 5
CLUSTERS_AT_ONCE = 20
CONDITIONS = ("PodScheduled", "PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready")
chance = random.Random(1)


def noise(digits: int) -> str:
    return f"{chance.getrandbits(4 * digits):0{digits}x}"


def cluster(number: int) -> Json:
    container = {
        "name": "ray-worker",
        "image": f"registry.example/{noise(8)}/model:{noise(12)}",
        "env": [{"name": f"SETTING_{noise(4).upper()}", "value": noise(16)} for _ in range(8)],
        "resources": {"limits": {"cpu": str(chance.randint(1, 16)), "memory": f"{chance.randint(2, 64)}Gi"}},
    }
    group = {"rayStartParams": {}, "template": {"spec": {"containers": [container]}}}
    return {
        "apiVersion": "ray.io/v1",
        "kind": "RayCluster",
        "metadata": {"name": f"model-{number}", "namespace": "ml", "uid": str(uuid.UUID(int=number))},
        "spec": {"headGroupSpec": group, "workerGroupSpecs": [{"groupName": "gpu", "replicas": 5, **group}]},
    }


def container_status(spec: Json, time: str) -> Json:
    return {
        "name": spec["name"],
        "image": spec["image"],
        "imageID": f"{spec['image']}@sha256:{noise(64)}",
        "containerID": f"containerd://{noise(64)}",
        "ready": False,
        "restartCount": 0,
        "state": {"running": {"startedAt": time}},
        "volumeMounts": spec.get("volumeMounts", []),
    }


def life(owner: Json, index: int) -> Iterator[ObjectObserved]:
    """Twelve versions: created, bound, eight status patches as a kubelet makes them, terminating, deleted."""
    pod = worker_pod(owner, Policy(), name=f"{owner['metadata']['name']}-{noise(5)}", group="gpu", replica_index=index)
    metadata, spec = pod["metadata"], pod["spec"]
    metadata["uid"] = str(uuid.UUID(noise(32)))
    status = pod["status"] = {"phase": "Pending", "qosClass": "Guaranteed", "conditions": []}
    ref = Ref(kind="Pod", namespace="ml", name=metadata["name"], uid=metadata["uid"])
    for step in range(12):
        time = f"{datetime.now(UTC) + timedelta(seconds=chance.randrange(600)):%Y-%m-%dT%H:%M:%SZ}"
        metadata["resourceVersion"] = version = str(chance.randrange(10**8))
        if step == 0:
            metadata["creationTimestamp"] = time
        elif step == 1:
            spec["nodeName"] = f"node-{noise(3)}"
        elif step == 2:
            status.update(podIP=f"10.{chance.randrange(256)}.{chance.randrange(256)}.{index}", startTime=time)
        elif step in (3, 4):
            field = "initContainer" if step == 3 else "container"
            status[f"{field}Statuses"] = [container_status(each, time) for each in spec[f"{field}s"]]
        elif step < 10:
            status["conditions"].append({"type": CONDITIONS[step - 5], "status": "True", "lastTransitionTime": time})
        else:
            metadata["deletionTimestamp"] = time
        change = "added" if step == 0 else "deleted" if step == 11 else "modified"
        yield ObjectObserved(change=change, ref=ref, version=version, owner_uid=owner["metadata"]["uid"], body=pod)


def payloads() -> Iterator[ObjectObserved]:
    """A hundred pods at a time, with their versions interleaved."""
    for first in count(0, CLUSTERS_AT_ONCE):
        owners = [cluster(first + offset) for offset in range(CLUSTERS_AT_ONCE)]
        for versions in zip(*(life(owner, n) for owner in owners for n in range(PODS_PER_CLUSTER)), strict=True):
            yield from versions


async def fill(nats_url: str, events: int) -> None:
    async with Bus.connect(Settings(nats_url=nats_url, stream_max_megabytes=16384), "bench") as bus:
        source = islice(payloads(), events)
        while batch := list(islice(source, CLUSTERS_AT_ONCE * PODS_PER_CLUSTER)):
            await bus.publish_all(map(bus.event, batch))
        size = (await bus.jetstream.stream_info(bus.subjects.stream)).state.bytes
    print(f"{events} events of {size // events} bytes in NATS")


async def store(name: str, nats_url: str, database_url: str, events: int, size: Callable[[], int]) -> None:
    async with running_store(nats_url=nats_url, database_url=database_url) as running:
        started, cpu = time.monotonic(), time.process_time()
        while (await running.get("head"))["events"] < events:
            await asyncio.sleep(0.2)
        rate, cost = events / (time.monotonic() - started), (time.process_time() - cpu) / events
    print(f"{name}: {rate:.0f} events a second, {cost * 1e6:.0f} us of CPU and {size() // events} bytes each")


def read(ledger: Path) -> None:
    with open_history(None, ledger, None) as history:
        started = time.monotonic()
        narrate(history.events(EventQuery(family=str(uuid.UUID(int=1)))))
        print(f"One cluster's timeline: {(time.monotonic() - started) * 1000:.0f} ms")
        started, cpu = time.monotonic(), time.process_time()
        events = sum(1 for _ in history.events(EventQuery()))
        rate, cost = events / (time.monotonic() - started), (time.process_time() - cpu) / events
        print(f"Reading in order: {rate:.0f} events a second, {cost * 1e6:.0f} us of CPU each")


def travel(ledger: Path, events: int) -> None:
    file, cpu = ledger.with_suffix(".rayledger"), time.process_time()
    with open_history(None, ledger, None) as history, file.open("wb") as out:
        header = ExportHeader(installation="default", made_at=datetime.now(UTC), made_by="bench", source_hash="")
        layout.write(out, header, slice_of(history.source, header.scope))
    cost, cpu = (time.process_time() - cpu) / events, time.process_time()
    print(f"Exporting: {cost * 1e6:.0f} us of CPU and {file.stat().st_size // events} bytes each")
    with open_history(None, file, None):
        print(f"Opening the export: {(time.process_time() - cpu) / events * 1e6:.0f} us of CPU each")


def main(events: int) -> None:
    with tempfile.TemporaryDirectory() as folder, running_postgres() as postgres, postgres.database() as url:
        nats, ledger = NatsServer(Path(folder)), Path(folder, "ledger.db")
        tables = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
        postgres_size = partial(postgres.sql, tables, url.rpartition("/")[2])
        try:
            asyncio.run(fill(nats.start().url, events))
            asyncio.run(store("SQLite", nats.url, f"sqlite:///{ledger}", events, lambda: ledger.stat().st_size))
            asyncio.run(store("PostgreSQL", nats.url, url, events, lambda: int(postgres_size())))
        finally:
            nats.kill()
        read(ledger)
        travel(ledger, events)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 24_000)
