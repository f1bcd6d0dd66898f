"""A leader that wakes from a freeze can read of its successor before it looks at its Lease."""

import asyncio

import pytest

from rayledger_proto.decisions import TermBegan
from rayledger_reconciler.leader_election import LeaderElection
from rayledger_reconciler.operator_conflicts import OperatorConflicts
from rayledger_reconciler.service import Reconciler
from rayledger_runtime.bus import Bus
from rayledger_runtime.errors import UserError
from rayledger_runtime.service import cancel
from rayledger_runtime.settings import Settings
from tests.support.ledger import soon


class FreeLease:
    """Stands in for the API server, so that the test decides when the Lease is renewed."""

    async def get(self, *_):
        return None

    async def create(self, lease):
        return lease

    replace = create


class Leader:
    def __init__(self, bus, settings):
        self.bus, self.requests = bus, []
        self.reconciler, self.election = Reconciler(settings), LeaderElection(settings, OperatorConflicts())
        self.election._set_leases(FreeLease(), [("ml", "rayledger-leader")])
        [self.candidacy] = self.election._candidacies
        self.task = asyncio.create_task(self.reconciler._lead_while_held(bus, None, self.election))

    async def take_the_lease(self):
        """Each term asks for a snapshot as it begins."""
        self.requests.clear()
        await self.election._acquire_or_renew(self.candidacy)

    def lapse(self):
        self.candidacy.lease.let_lapse()

    async def hear_of_another(self):
        await self.bus.publish(self.bus.event(TermBegan(term="other", version="0", policy=Settings().policy)))


@pytest.fixture
async def leader(nats_url):
    settings = Settings(nats_url=nats_url)
    async with Bus.connect(settings, "watcher") as bus:
        leader = Leader(bus, settings)
        await bus.listen(bus.subjects.snapshot_request, leader.requests.append)
        await leader.take_the_lease()
        await soon(lambda: leader.requests)
        yield leader
        await cancel(leader.task)


async def test_it_stands_by_and_can_lead_again(leader):
    leader.lapse()
    await leader.hear_of_another()
    await soon(lambda: leader.reconciler._term is None)
    await leader.take_the_lease()
    await soon(lambda: leader.requests or leader.task.done())
    assert not leader.task.done()


async def test_it_begins_a_new_term_if_its_successor_has_come_and_gone(leader):
    leader.lapse()
    await leader.take_the_lease()
    await leader.hear_of_another()
    await soon(lambda: leader.requests or leader.task.done())
    await asyncio.sleep(0.3)
    assert not leader.task.done()


async def test_another_term_under_an_unbroken_lease_is_a_fault_in_the_installation(leader):
    await leader.election._acquire_or_renew(leader.candidacy)
    await leader.hear_of_another()
    with pytest.raises(UserError, match="its own --installation"):
        await asyncio.wait_for(leader.task, 10)
