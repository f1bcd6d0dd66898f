"""An `Inspector` whose head replays what real Ray answered, in three versions.

Each was a RayService with one worker, whose app had raised ValueError("no price"). A driver had left an actor whose
constructor raises, one that segfaults, one with a broken runtime environment, one that it killed, a task that divides
by zero, an actor, a task and a placement group too large to place, and a 20 MB object on the worker. Only the head's
logs were saved, so the worker answers as if its agent were down.
"""

import asyncio
import copy
import json
import lzma
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from yarl import URL

from rayledger_prober.inspection.inspector import Inspector
from rayledger_prober.masker import Masker
from rayledger_prober.serve_state import read_serve
from rayledger_prober.transport import NoAnswer
from rayledger_proto.probes import HeadProbed
from rayledger_runtime.secret_reader import SecretReader
from rayledger_runtime.settings import Settings

VERSIONS = ("2.9.3", "2.41.0", "2.61.0")


@cache
def _recorded():
    return json.loads(lzma.decompress(Path(__file__).with_name("ray-replies.json.xz").read_bytes()))


def replies(version="2.61.0"):
    return copy.deepcopy(_recorded()[version])


class ReplayedHead:
    """Stands in for the DashboardClient of `chat-a` in a `scenes.World`, and publishes to that world."""

    kube = None

    def __init__(self, world, version="2.61.0", *, capture_logs=True, serves=True):
        self.world, self.version, self.replies = world, version, replies(version)
        self.context = SimpleNamespace(view=world.view)
        self.target = SimpleNamespace(
            cluster=world.ref("chat-a"), head=world.ref("chat-a-head"), restarts=0, proxy=serves
        )
        self.masker = Masker(Settings(capture_logs=capture_logs), SecretReader(Settings()))
        self.routes, self.published, self.broken = [], [], {}
        for node in self.replies["lists"]["nodes"]:
            role = "head" if node["is_head_node"] else "worker"
            world.change(f"chat-a-{role}", lambda pod, node=node: pod["status"].update(podIP=node["node_ip"]))
            if role == "head":
                self.head_node = node["node_id"]
        self.inspector = Inspector(self, self._publish, asyncio.Semaphore(2))

    @property
    def inspection(self):
        return self.world.view.history.of("chat").inspection("chat-a")

    async def probe(self, **fields):
        serve = read_serve(self.replies["serve"], self.masker) if self.target.proxy else None
        own = {"cluster": self.target.cluster, "head": self.target.head, "restarts": 0, "route": "direct"}
        probe = HeadProbed(**own, incarnation="one", ray_version=self.version, serve=serve, **fields)
        await self.inspector.probed(probe, self.replies["serve"])

    async def inspect(self):
        await self.probe()
        await self.inspector.inspect_now()
        return self.inspection

    async def _publish(self, payload):
        self.published.append(payload)
        self.world.publish(payload)

    def _ask(self, route):
        self.routes.append(route)
        url = URL(route)
        if url.path in self.broken:
            raise self.broken[url.path]
        if url.query.get("node_id", self.head_node) != self.head_node:
            raise NoAnswer("error", "Ray answered 500", http_status=500)
        return url

    async def get_json(self, route, _max_bytes):
        url = self._ask(route)
        match url.path.rpartition("/")[2]:
            case "cluster_status":
                return {"data": {"clusterStatus": self.replies["report"]}}
            case "logs":
                return {"data": {"result": {"internal": list(self.replies["logs"])}}}
            case "nodes" if "view" in url.query:
                return {"data": {"nodeLogicalResources": self.replies["usage"]}}
            case name:
                rows = self.replies["lists"][name]
        parts = (url.query.getall(f"filter_{part}", ()) for part in ("keys", "predicates", "values"))
        for key, predicate, value in zip(*parts, strict=True):
            rows = [row for row in rows if (str(row[key]).lower() == value.lower()) == (predicate == "=")]
        return {"data": {"result": {"result": rows[: int(url.query["limit"])], "num_filtered": len(rows)}}}

    async def get_body(self, route, _max_bytes):
        if (text := self.replies["logs"].get(self._ask(route).query["filename"])) is None:
            raise NoAnswer("error", "Ray answered 500", http_status=500)
        body = text.encode()
        blocks = (body[start : start + 65536] for start in range(0, len(body), 65536))
        return b"".join(b"1" + block for block in blocks) if self.version == "2.9.3" else body
