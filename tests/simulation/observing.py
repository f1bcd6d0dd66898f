"""Reads what the watcher recorded, and makes the watches or lists of one kind go wrong."""

import asyncio

import orjson

from rayledger_core.ray import serve_config
from rayledger_core.ray.kinds import KINDS
from rayledger_core.ray.spec_hashes import fingerprints
from rayledger_core.state import View
from rayledger_proto.gaps import Gap
from rayledger_runtime.kube import ApiError, Reply
from tests.simulation.manifests import ray_cluster
from tests.simulation.model.api_server import label
from tests.simulation.model.kube_link import KubeLink


def settled(world):
    world.api.create(ray_cluster())
    return world.run(40)


def head(world):
    return next(pod for pod in world.api.all("Pod") if label(pod, "node-type") == "head")


def recorded(world, kind):
    return [stored.event.data for stored in world.nats.ledger if isinstance(stored.event.data, kind)]


def gaps(world, *, prober=False):
    """The last word on each."""
    latest = {gap.id: gap for gap in recorded(world, Gap)}
    return [gap for gap in latest.values() if (gap.cause == "prober-silent") == prober]


def view_of(world):
    view = View()
    for stored in world.nats.ledger:
        view.apply(stored)
    return view


def plain_digests(world):
    """All that someone who guessed every secret could compute, for each version that the API server has held."""
    found = set()
    for kind in ("RayCluster", "RayService"):
        for obj in {orjson.dumps(obj.get("spec")): obj for _, _, obj in world.api.history[kind]}.values():
            found |= {*fingerprints(obj).values(), serve_config.summarize(obj).config_id}
    return found - {""}


def leaked(world, since=0, also=()):
    text = "\n".join(stored.event.data.model_dump_json() for stored in world.nats.ledger[since:])
    return {secret for secret in (*plain_digests(world), *also) if secret in text}


def before_watches(monkeypatch, step):
    """`step(kind, namespace, version)` may wait, or raise in the server's place."""
    real = KubeLink.watch

    async def watch(self, kind, namespace, since, **options):
        await step(kind, namespace, since)
        async for change in real(self, kind, namespace, since, **options):
            yield change

    monkeypatch.setattr(KubeLink, "watch", watch)


def refuse_watches(monkeypatch, world, status, refused):
    """While the fault "refusal" lasts."""

    async def step(kind, namespace, _version):
        if world.remaining("refusal") and refused(kind, namespace):
            raise ApiError(status, "refused")

    before_watches(monkeypatch, step)


def slow_lists(monkeypatch, slow_kind, *, pages, seconds, failing=lambda: False):
    """The objects come on the last page, as they were at the first. A list of one object stays quick."""
    real, lists = KubeLink.request, []

    async def request(self, method, path, body=None, *, params=None, **options):
        if (params or {}).get("limit", "1") == "1" or not path.endswith(f"/{KINDS[slow_kind].plural}"):
            return await real(self, method, path, body, params=params, **options)
        await asyncio.sleep(seconds)
        if failing():
            return Reply(429, b'{"message": "too many requests"}')
        if "continue" not in params:
            lists.append((await real(self, method, path, params=params, **options)).checked())
        which, number = map(int, params.get("continue", f"{len(lists) - 1} 1").split())
        whole = lists[which]
        more = {"items": [], "metadata": whole["metadata"] | {"continue": f"{which} {number + 1}"}}
        return Reply(200, orjson.dumps(whole if number == pages else more))

    monkeypatch.setattr(KubeLink, "request", request)
