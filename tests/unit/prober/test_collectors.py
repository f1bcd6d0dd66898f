"""What each collector reads, and how the host schedules them and keeps their results."""

import pytest

from rayledger_prober.collectors import COLLECTORS
from rayledger_prober.collectors.base import ROUND_SECONDS
from rayledger_prober.collectors.demands import Demands
from rayledger_prober.collectors.host import CollectorHost
from rayledger_prober.collectors.memory_kills import MemoryKills
from rayledger_prober.collectors.nodes import Nodes
from rayledger_prober.collectors.proxy_health import ProxyHealth
from rayledger_prober.transport import NoAnswer
from rayledger_proto.base import Ref
from rayledger_proto.probes import HeadProbed


def test_the_proxy_is_unhealthy_at_first_or_after_three_failures():
    health, verdicts = ProxyHealth(), []
    for answer in (False, True, False, False, True, False, False, False):
        health.record(answer)
        verdicts.append(health.healthy)
    assert verdicts == [False, True, True, True, True, True, True, False]


@pytest.mark.parametrize("heading", ["Demands:", "Pending Demands:"])
def test_demands_are_counted_by_their_resources(heading, masker):
    text = (
        f"From request_resources:\n {{'CPU': 1}}: 9 from request_resources()\n{heading}\n"
        " {'CPU': 64.0}: 1234+ pending tasks/actors\n"
        " {'GPU': 1.0} * 2, {'CPU': 1.0, 'node:x': 0.1} * 1 (PACK): 3+ pending placement groups"
    )
    demands = Demands().parse({"data": {"clusterStatus": text}}, masker)
    assert [(each.resources, each.count) for each in demands] == [
        ({"CPU": 1, "node:x": 0.1}, 3),
        ({"CPU": 64}, 1000),
        ({"GPU": 1}, 6),
    ]
    assert Demands().parse({"data": {"clusterStatus": f"{heading}\n (no resource demands)"}}, masker) == ()
    assert Demands().parse({"data": {"clusterStatus": "No cluster status."}}, masker) is None


def test_a_part_of_the_nodes_is_unknown(masker):
    reply = {"data": {"result": {"total": 2, "result": [{"node_ip": "127.0.0.1", "state": "ALIVE"}]}}}
    assert Nodes().parse(reply, masker) is None


def test_each_memory_kill_names_its_own_victim(masker):
    detail = (
        "2 worker(s) were killed due to the node running low on memory.\nOOM kill reason: over the threshold\n"
        "Selected to kill: (task name=Small.__init__, required resources={a: 1, b: 2}, pid=42, used=1GB)\n"
        "Selected to kill: (task name=Hog.__init__, required resources={}, pid=4, actual memory used=9GB)"
    )
    rows = [{"exit_type": "NODE_OUT_OF_MEMORY", "pid": pid, "exit_detail": detail} for pid in (42, 4)]
    kills = MemoryKills().parse({"data": {"result": {"result": rows}}}, masker)
    assert [kill.victim for kill in kills] == ["Small.__init__ (pid 42)", "Hog.__init__ (pid 4)"]


REF = Ref(kind="RayCluster", name="chat")
PROBE = HeadProbed(cluster=REF, head=REF, restarts=0, route="direct", incarnation="one")
ROW = {"node_ip": "127.0.0.1", "state": "ALIVE", "exit_type": "NODE_OUT_OF_MEMORY", "pid": 7}


class StandInHead:
    kube = None

    def __init__(self, masker):
        self.masker, self.routes, self.answering = masker, [], True

    async def get_json(self, route):
        self.routes.append(route)
        if not self.answering:
            raise NoAnswer("timeout", "no answer")
        return {"data": {"result": {"result": [ROW]}, "clusterStatus": "Demands:\n (no resource demands)"}}


@pytest.fixture
def head(masker):
    return StandInHead(masker)


@pytest.mark.parametrize("collector", COLLECTORS, ids=lambda each: each.field)
def test_a_collector_fills_a_field_of_the_probe_in_whole_rounds(collector):
    assert collector.field in HeadProbed.model_fields
    assert collector.interval_seconds % ROUND_SECONDS == 0


async def test_each_collector_runs_at_its_own_interval(head):
    host = CollectorHost(head)
    for elapsed in range(0, 120, ROUND_SECONDS):
        await host.collect("one", elapsed)
    assert [head.routes.count(each.route) for each in (Nodes, Demands, MemoryKills)] == [8, 8, 2]


async def test_nodes_outlast_one_failure_and_memory_kills_outlast_all(head):
    host, counts = CollectorHost(head), []
    for head.answering in (True, False, False, True, False):
        await host.collect("one")
        probe = host.add_results(PROBE)
        counts.append((probe.nodes and len(probe.nodes), len(probe.memory_kills)))
    assert counts == [(1, 1), (1, 1), (None, 1), (1, 1), (1, 1)]


async def test_one_collectors_failures_do_not_count_against_another(head):
    host, real, failing = CollectorHost(head), head.get_json, set()

    async def get_json(route):
        head.answering = route not in failing
        return await real(route)

    head.get_json = get_json
    for route in (Demands.route, Nodes.route):
        failing.add(route)
        await host.collect("one")
    assert len(host.add_results(PROBE).nodes) == 1


async def test_results_never_pass_to_another_incarnation(head):
    host, restarted = CollectorHost(head), PROBE.model_copy(update={"incarnation": "two"})
    await host.collect("one")
    assert host.add_results(restarted) == restarted
    head.answering = False
    await host.collect("two")
    assert host.add_results(restarted) == restarted


async def test_a_result_over_the_collectors_limit_is_unknown(head):
    class NoRoom(Nodes):
        max_items = 0

    host = CollectorHost(head, [NoRoom(), Demands()])
    await host.collect("one")
    assert (host.add_results(PROBE).nodes, host.add_results(PROBE).demands) == (None, ())
