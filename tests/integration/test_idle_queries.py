"""What `why` says of idle termination, over a simulated ledger."""

import asyncio

import pytest

from rayledger_query.lookup import ObjectSelector
from rayledger_query.reader import LedgerReader
from rayledger_query.why import explain_object
from rayledger_storage.file import open_ledger
from tests.simulation.idling import TIMEOUT, IdleCluster, serving
from tests.simulation.world import World
from tests.support.ledger import Story, append


def wait(cluster):
    cluster.world.run(TIMEOUT + 20)


@pytest.mark.parametrize(
    ("policy", "then", "words"),
    [
        ("Delete", lambda _: None, "and is deleted at 2026-01-01 00:01:"),
        ("Delete", lambda cluster: serving(cluster, 999), "does not count as idle: Serve has an application"),
        ("Suspend", wait, "It is suspended because it was idle for 1m"),
        ("Delete", wait, "rayledger deleted it because it was idle for 1m"),
        ("Delete", lambda cluster: cluster.world.api.remove(cluster.live), None),
    ],
)
def test_why(tmp_path, policy, then, words):
    with World.running() as world:
        cluster = IdleCluster(world, policy)
        world.run(30)
        then(cluster)
        world.run(15)
    story, file = Story(), tmp_path / "ledger.db"
    story.events = world.nats.ledger
    asyncio.run(append(f"sqlite:///{file}", story.deliveries()))
    with open_ledger(file, None) as ledger:
        answer = explain_object(LedgerReader(ledger, live=False), ObjectSelector("RayCluster", "ray", ["ml"]))
    said = " ".join(fact.text for fact in answer.health.facts)
    assert not answer.incidents
    assert words in said if words else "idle" not in said
