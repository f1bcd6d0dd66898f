"""cert-manager writes into a Secret that exists already, and leaves the rest of it as it is."""

import base64

import pytest

from rayledger_proto.base import Basis, Position
from rayledger_proto.decisions import Decided
from rayledger_proto.policy import Policy
from rayledger_reconciler.delete_rate_limiter import DeleteRateLimiter
from rayledger_reconciler.live_reader import LiveReader
from rayledger_reconciler.writes import KubeWriter
from rayledger_runtime.secret_reader import SecretReader
from rayledger_runtime.settings import Settings
from tests.support.planning import NOW, Row, manifest, plan_row, ref
from tests.unit.core.planners.test_tls import certificates, cluster

ISSUED = ("tls.crt", "tls.key", "ca.crt")


def secret(keys, owner=None):
    annotations = {"cert-manager.io/certificate-name": "ray-head-cert-ray"}
    data = {key: base64.b64encode(key.encode()).decode() for key in keys}
    return manifest("Secret", "ray-head-secret-ray", owner, age=-5, annotations=annotations, data=data)


class Server:
    def __init__(self, *objects):
        self.objects, self.replaced = {each["metadata"]["name"]: each for each in objects}, []

    async def get(self, kind, namespace, name):
        found = self.objects[name]
        return found | {"metadata": found["metadata"] | {"resourceVersion": "1"}}

    async def replace(self, obj):
        self.replaced.append(obj)
        return obj


@pytest.mark.parametrize(
    ("stored", "is_owned"),
    [(secret(ISSUED), True), (secret([*ISSUED, "password"]), False), (secret(ISSUED, "SealedSecret/mine"), False)],
    ids=["cert-manager's alone", "with other data", "with another owner"],
)
async def test_a_secret_goes_with_the_cluster_only_if_nothing_of_a_users_goes_with_it(stored, is_owned):
    given = [*cluster(), *certificates()]
    [action] = (each for each in plan_row(Row("", given, []))[0].actions if each.lane == "own/ray-head-cert-ray")
    basis = Basis(term="t", position=Position(1, 1), now=NOW, version="0", count=1)
    about = {"owner": ref("RayCluster", "ray"), "generation": 1, "version": "1"}
    decided, server = (
        Decided(**about, basis=basis, policy=Policy(), inputs="", actions=[action]),
        Server(*given, stored),
    )
    writer = KubeWriter(server, LiveReader(server, decided, None), DeleteRateLimiter(0), None, lambda: True)

    result = await writer.perform(action)

    assert result.outcome == "done" and result.written, result
    assert len(server.replaced) == is_owned


@pytest.mark.parametrize(("keys", "complete"), [(ISSUED, True), ([*ISSUED, "password"], False)])
async def test_an_earlier_value_that_was_never_read_is_harmless_only_if_it_was_a_key(keys, complete):
    reader, needed = SecretReader(Settings(mode="manage")), {"ray-head-secret-ray": (NOW, True)}
    known = await reader.read(Server(secret(keys)), "ml", needed, float("inf"))
    assert known.complete == complete
