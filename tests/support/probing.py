"""A real prober on a real NATS, with the test in the place of the watcher and the reconciler."""

import asyncio
import base64
import json
import uuid
from collections import Counter
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from datetime import timedelta

from rayledger_core.kube.timestamps import format_time
from rayledger_core.masking import mask
from rayledger_prober.service import Prober
from rayledger_proto.actions import PatchMetadata, SubmitServeConfig
from rayledger_proto.base import Basis, Position, Ref
from rayledger_proto.decisions import Acted, Decided, TermBegan
from rayledger_proto.observations import ObjectObserved, SnapshotBegan, SnapshotEnded
from rayledger_proto.policy import Policy
from rayledger_proto.probes import HeadProbed
from rayledger_runtime.bus import Bus, follow
from rayledger_runtime.clock import now
from rayledger_runtime.service import cancel
from rayledger_runtime.settings import Settings
from tests.support.stand_ins import StandInApi, StandInDashboard

CONFIG = {"applications": [{"name": "chat", "import_path": "chat:app"}, {"name": "rank", "import_path": "rank:app"}]}


def ago(seconds):
    return format_time(now() - timedelta(seconds=seconds))


def ref_of(obj):
    return Ref(kind=obj["kind"], **{key: obj["metadata"][key] for key in ("namespace", "name", "uid")})


def resource(kind, name, owner=None, labels=None, **body):
    owners = [{"uid": owner["metadata"]["uid"]}] if owner else []
    metadata = {"name": name, "namespace": "ml", "uid": f"uid-{name}", "ownerReferences": owners}
    return {"kind": kind, "metadata": metadata | {"labels": labels or {}, "annotations": {}}, **body}


def secret(name, owner=None, **data):
    return resource(
        "Secret", name, owner, data={key: base64.b64encode(text.encode()).decode() for key, text in data.items()}
    )


def ray_pod(name, cluster, role="head", port=None):
    ports = [{"name": name, "containerPort": port} for name in ("dashboard", "serve") if port]
    container = {"name": "ray", "ready": True, "restartCount": 0, "state": {"running": {"startedAt": ago(600)}}}
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": ago(590)}
    status = {"phase": "Running", "podIP": "127.0.0.1", "containerStatuses": [container], "conditions": [ready]}
    spec = {"containers": [{"name": "ray", "ports": ports, "env": []}]}
    return resource("Pod", name, cluster, {"ray.io/node-type": role}, spec=spec, status=status)


def observed(obj, change):
    owner = next((owner["uid"] for owner in obj["metadata"]["ownerReferences"]), "")
    return ObjectObserved(change=change, ref=ref_of(obj), version="1", owner_uid=owner, body=mask(obj, b"key"))


async def until(check, timeout=15):
    async with asyncio.timeout(timeout):
        while not (value := check()):
            await asyncio.sleep(0.02)
    return value


class World:
    """One RayService's cluster, `chat`, whose head is a stand-in."""

    def __init__(self, stack, nats_url):
        self._stack, self._nats_url, self._prober = stack, nats_url, None
        self.api = StandInApi()
        self.events = []

    async def add_cluster(self, name, origin="RayService"):
        ray = StandInDashboard()
        await self._stack.enter_async_context(ray.server)
        self.api.dashboards[ray.server.port] = ray
        cluster = resource("RayCluster", name, labels={"ray.io/originated-from-crd": origin}, spec={})
        head = ray_pod(f"{name}-head", cluster, port=ray.server.port)
        self.api.put(cluster)
        self.api.put(head)
        return cluster, head, ray

    async def start(self, **settings):
        await self.stop()
        defaults = {"nats_url": self._nats_url, "mode": "manage", "reach": "direct", "probe_seconds": 0.2}
        self.prober = Prober(Settings(**defaults | settings))
        self._prober = asyncio.create_task(self.prober.run())
        asked = len(self.requests)
        await until(lambda: len(self.requests) > asked or (self._prober.done() and self._prober.result()))
        await self.snapshot()
        await until(lambda: self.prober.waiting_for() is None)

    async def stop(self):
        if self._prober:
            await cancel(self._prober)

    async def publish(self, *payloads):
        for payload in payloads:
            await self.bus.publish(event := self.bus.event(payload))
        return event.id

    async def snapshot(self):
        id, listed = uuid.uuid4().hex, [obj for obj in self.api.objects.values() if obj["kind"] != "Secret"]
        ended = SnapshotEnded(snapshot=id, counts=Counter(obj["kind"] for obj in listed))
        await self.publish(
            SnapshotBegan(snapshot=id, reason="test"), *(observed(obj, "listed") for obj in listed), ended
        )

    async def change(self, obj):
        self.api.put(obj)
        await self.publish(observed(obj, "modified"))

    def published(self, kind):
        return [event.data for event in self.events if isinstance(event.data, kind)]

    async def probed(self, check=lambda probe: True, cluster="chat"):
        """Waits until the cluster's newest probe passes the check."""

        def newest():
            probes = [probe for probe in self.published(HeadProbed) if probe.cluster.name == cluster]
            return probes and check(probes[-1]) and probes[-1]

        return await until(newest)

    def intend(self, config=CONFIG, attempt=1):
        intent = {"intent": {"config_id": "c1", "attempt": attempt}}
        self.cluster["metadata"]["annotations"]["rayledger.io/serve"] = json.dumps(intent)
        self.api.put(secret("chat-serve-config", self.cluster, c1=json.dumps(config)))

    async def decide(self, cause="new-config", *, term="t1", recorded="done", **fields):
        """Records the intent, then submits. `recorded` is the first action's outcome, if it has one yet."""
        owner, expires = ref_of(self.cluster), now() + timedelta(seconds=30)
        submit = {"cluster": owner, "head": ref_of(self.head), "incarnation": "session_1", "expires_at": expires}
        actions = (
            PatchMetadata(because="test", lane="serve", target=owner, metadata={}),
            SubmitServeConfig(because="test", lane="serve", config_id="c1", attempt=1, cause=cause, **submit | fields),
        )
        basis = Basis(term=term, position=Position(0, 0), now=now(), version="0", count=1)
        decided = Decided(
            owner=owner, generation=1, version="1", basis=basis, policy=Policy(), inputs="", actions=actions
        )
        decision = await self.publish(decided)
        if recorded:
            await self.publish(Acted(decision=decision, index=0, owner=owner, outcome=recorded))
        return decision

    async def outcome(self, decision):
        event = await until(lambda: next((event for event in self.events if event.id == f"{decision}.1"), None))
        assert event.causationid == decision
        return event.data

    async def _record(self):
        async with aclosing(follow(self.bus, None)) as batches:
            async for batch in batches:
                self.events += [delivery.decode().event for delivery in batch]


@asynccontextmanager
async def open_world(nats_url, folder, monkeypatch):
    async with AsyncExitStack() as stack:
        world = World(stack, nats_url)
        await stack.enter_async_context(world.api.server)
        (folder / "kubeconfig").write_text(world.api.kubeconfig())
        monkeypatch.setenv("KUBECONFIG", str(folder / "kubeconfig"))
        world.bus = await stack.enter_async_context(Bus.connect(Settings(nats_url=nats_url), "test"))
        world.requests = []
        await world.bus.listen(world.bus.subjects.snapshot_request, world.requests.append)
        await world.publish(TermBegan(term="t1", version="0", policy=Policy()))
        world.cluster, world.head, world.ray = await world.add_cluster("chat")
        stack.push_async_callback(cancel, asyncio.create_task(world._record()))
        try:
            yield world
        finally:
            await world.stop()
