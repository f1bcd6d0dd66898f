"""A bulk create that runs out of time."""

from collections import Counter

import pytest

from rayledger_proto.actions import CreatePods, PodSlot, Recipe
from rayledger_proto.base import Basis, Position, Ref
from rayledger_proto.decisions import Decided
from rayledger_reconciler import writes
from rayledger_reconciler.delete_rate_limiter import DeleteRateLimiter
from rayledger_reconciler.live_reader import LiveReader
from tests.support.building import GROUP, POLICY, plain_cluster
from tests.support.ledger import START


class SlowServer:
    """Each create takes a second by the writer's clock."""

    def __init__(self, cluster):
        self.cluster, self.pods = cluster, []

    async def get(self, *_):
        return self.cluster

    async def create(self, pod):
        self.pods.append(pod)
        return pod | {"metadata": pod["metadata"] | {"uid": pod["metadata"]["name"], "resourceVersion": "2"}}

    def monotonic(self):
        return len(self.pods)


@pytest.mark.parametrize(("hosts", "made"), [(1, 15), (4, 4), (64, 1)])
async def test_it_leaves_no_replica_half_made_which_the_next_decision_would_delete(monkeypatch, hosts, made):
    server = SlowServer(plain_cluster({f"{GROUP}/numOfHosts": hosts, "metadata/resourceVersion": "1"}))
    monkeypatch.setattr(writes, "time", server)
    owner = Ref(kind="RayCluster", namespace="ml", name="ray", uid="uid-1")
    slots = [
        PodSlot(name=f"p{index}-{host}", replica_index=index, host_index=host if hosts > 1 else None)
        for index in range(20)
        for host in range(hosts)
    ]
    recipe = Recipe(builder="pod", source=owner, generation=1, params={"template": "t"})
    action = CreatePods(lane="create", because="test", group="small", pods=slots, recipe=recipe)
    basis = Basis(term="t", position=Position(1, 1), now=START, version="0", count=1)
    decided = Decided(owner=owner, generation=1, version="1", basis=basis, policy=POLICY, inputs="", actions=[action])

    result = await writes.KubeWriter(
        server, LiveReader(server, decided, None), DeleteRateLimiter(0), None, lambda: True
    ).perform(action)

    assert result.outcome == "done", result
    sizes = Counter(pod["metadata"]["labels"]["ray.io/worker-group-replica-index"] for pod in server.pods)
    assert list(sizes.values()) == [hosts] * made
