"""What an inspection finds in real Ray's replies, what it publishes, and what it keeps to itself."""

import asyncio
import copy
import random
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from yarl import URL

from rayledger_core.diagnosis.context import OwnerContext
from rayledger_core.reports.timeline.builder import build_timeline
from rayledger_core.state import View
from rayledger_core.state.log_data import without_output
from rayledger_prober.inspection import inspector, reporter
from rayledger_prober.masker import Masker
from rayledger_prober.transport import NoAnswer
from rayledger_proto.inspections import ClusterInspected, RayLogsInspected, ServeInspected
from rayledger_proto.probes import Demand
from rayledger_proto.requests import AppRequests, DeploymentLoad, RequestPeriod, RequestsProbed
from rayledger_runtime import clock
from rayledger_runtime.secret_reader import KnownSecrets
from rayledger_runtime.service import first_of
from rayledger_runtime.settings import Settings
from tests.support.canaries import CANARY, marked
from tests.support.inspecting import VERSIONS, ReplayedHead
from tests.support.probing import until
from tests.support.scenes import World

RECORDED_BY = datetime(2026, 12, 30, 7, 2, tzinfo=UTC)


@pytest.fixture(autouse=True)
def clocks(monkeypatch):
    """`seconds` is the inspector's monotonic clock."""
    clocks = SimpleNamespace(seconds=0.0, now=lambda _: RECORDED_BY)
    monkeypatch.setattr(clock, "datetime", clocks)
    for module in (inspector, reporter):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clocks.seconds))
    monkeypatch.setattr(inspector, "URGENT_SECONDS", None)
    return clocks


@pytest.fixture
def run(clocks, monkeypatch):
    """Runs a head's inspector for so many seconds of its own clock, which moves whenever all its tasks wait."""

    async def run(head, seconds, meanwhile=None):
        end, waiting, tasks = clocks.seconds + seconds, asyncio.Queue(), 1 + head.target.proxy

        async def wait(_event, pause):
            waiting.put_nowait((pause, resume := asyncio.Event()))
            await resume.wait()

        async def keep_time():
            while (waits := [await waiting.get() for _ in range(tasks)]) and clocks.seconds < end:
                clocks.seconds += max(0.5, min(end - clocks.seconds, *(pause for pause, _ in waits)))
                if meanwhile:
                    await meanwhile()
                for _, resume in waits:
                    resume.set()

        monkeypatch.setattr(inspector, "wait_until_set", wait)
        monkeypatch.setattr(inspector, "SHORTEST_TURN", 0)
        await first_of(head.inspector.run(), keep_time())

    return run


def head_of(version="2.61.0", autoscaling=False, **options):
    world = World()
    world.now = RECORDED_BY - timedelta(seconds=100)
    world.wait = lambda _: None
    return ReplayedHead(world.serve(enableInTreeAutoscaling=autoscaling), version, **options)


def calm(head):
    """Takes out everything that failed or waits."""
    lists = head.replies["lists"]
    lists |= {name: [] for name in ("tasks", "placement_groups", "runtime_envs", "workers")}
    lists["actors"] = [row for row in lists["actors"] if row["class_name"].startswith(("Serve", "Proxy"))]
    return head


def items(records):
    return [each.item for each in records]


def requests(head, **statuses):
    counts = {status.removeprefix("_"): count for status, count in statuses.items()}
    load = DeploymentLoad(app="app", deployment="Shop", errors=counts.get("500", 0))
    period = RequestPeriod(
        since=RECORDED_BY, until=RECORDED_BY, apps=[AppRequests(app="app", statuses=counts)], deployments=[load]
    )
    head.world.publish(RequestsProbed(cluster=head.target.cluster, period=period))


@pytest.mark.parametrize("version", VERSIONS)
async def test_each_version_of_ray_tells_what_failed_and_what_waits(version):
    found = await head_of(version).inspect()
    dead = {each.class_name: each for each in items(found.dead_actors) if each.state == "DEAD"}
    assert {name: each.reason for name, each in dead.items()} == {
        "BadInit": "CREATION_FAILED",
        "Env": "RUNTIME_ENV_FAILED",
    }
    assert dead["BadInit"].error.endswith("FileNotFoundError: model.bin is missing")
    assert dead["BadInit"].pod == "chat-a-head"
    assert all(timedelta(0) < RECORDED_BY - each.died_at < timedelta(minutes=6) for each in dead.values())

    [boom] = [each for each in items(found.failed_tasks) if each.name == "boom"]
    assert (boom.count, boom.error.splitlines()[-1]) == (2, "ZeroDivisionError: division by zero")
    assert [(x.class_name, x.resources) for x in items(found.pending_actors)] == [("Big", {"CPU": 1, "GPU": 3})]
    assert [(x.name, x.resources) for x in items(found.pending_tasks)] == [("huge", {"CPU": 64})]
    [gang] = items(found.placement_groups)
    assert (gang.name, gang.state, gang.strategy) == ("gang", "PENDING", "PACK")
    assert [(each.resources, each.count) for each in gang.bundles] == [({"GPU": 1}, 4)]
    [env] = items(found.runtime_envs)
    assert (env.state, env.fields) == ("failed", ("working_dir",)) and "Connection refused" in env.error
    assert (found.capacity.item.total["CPU"], found.capacity.item.used["CPU"]) == (2, 0.1)
    assert not found.unavailable


@pytest.mark.parametrize("version", VERSIONS)
async def test_each_version_of_serve_tells_its_replicas_and_limits(version):
    serve = (await head_of(version).inspect()).serve.item
    [shop] = serve.deployments
    assert (serve.options.port, serve.options.grpc_port, serve.route_prefixes) == (8000, None, {"app": "/"})
    assert (shop.min_replicas, shop.max_replicas, shop.max_queued_requests) == (1, 2, None)
    assert shop.max_ongoing_requests == (100 if version == "2.9.3" else 5)
    assert all(each.pod.startswith("chat-a-") and each.log_file.startswith("serve/") for each in shop.replicas)
    assert serve.controller.pod == "chat-a-head"


@pytest.mark.parametrize("version", VERSIONS)
async def test_the_logs_yield_errors_with_their_times_and_none_of_a_healthy_starts_warnings(version):
    excerpts = items((await head_of(version).inspect()).excerpts)
    assert [each.text.splitlines()[-1] for each in excerpts if each.process == "proxy"] == ["ValueError: no price"]
    assert all(timedelta(0) < RECORDED_BY - each.logged_at < timedelta(minutes=6) for each in excerpts)
    assert not [each for each in excerpts if each.process in ("dashboard", "dashboard-agent")]
    crashes = [each for each in excerpts if each.process == "worker"]
    # In the recording of 2.41 the actor crashed on the worker.
    assert ['"/apps/mess.py", line 10 in f' in each.text for each in crashes] == [True] * (version != "2.41.0")


async def test_a_replicas_exception_and_a_failed_health_check_are_found():
    excerpts = {each.process: each for each in items((await head_of("2.9.3").inspect()).excerpts)}
    assert (excerpts["replica"].deployment, excerpts["replica"].text[-20:]) == ("Shop", "ValueError: no price")
    assert excerpts["serve-controller"].text.endswith("the database session has expired")


async def test_an_agent_is_called_down_when_it_fails_twice():
    head = head_of()
    assert not (await head.inspect()).unread_logs
    assert [(each.pod, each.agent_down) for each in items((await head.inspect()).unread_logs)] == [
        ("chat-a-worker", True)
    ]


async def test_files_that_are_listed_but_cannot_be_read_are_not_taken_for_quiet_ones():
    head = head_of()
    head.broken["/api/v0/logs/file"] = NoAnswer("error", "Ray answered 429", http_status=429)
    await head.inspect()
    unread = {each.pod: each for each in items((await head.inspect()).unread_logs)}
    assert not unread["chat-a-head"].agent_down and "some of its files" in unread["chat-a-head"].reason


async def test_a_list_that_fails_is_named_and_costs_nothing_else():
    head = head_of()
    head.broken["/api/v0/tasks"] = NoAnswer("error", "Ray answered 500 to GET …", http_status=500)
    found = await head.inspect()
    assert found.unavailable == dict.fromkeys(("failed_tasks", "pending_tasks"), "Ray answered 500")
    assert found.dead_actors and found.placement_groups and found.excerpts
    head.broken.clear()
    assert (found := await head.inspect()).failed_tasks and not found.unavailable


@pytest.mark.parametrize("serves", [True, False])
async def test_a_healthy_cluster_publishes_no_more_than_serves_state(run, serves):
    head = calm(head_of(serves=serves))
    await head.probe()
    await run(head, 3600, head.probe)
    assert [type(each) for each in head.published] == [ServeInspected] * serves
    assert len(head.routes) <= (0 if serves else 160)


async def test_a_task_that_fails_in_a_running_job_is_noticed(run):
    head = head_of(serves=False)
    await head.probe()
    await run(head, 35)
    assert "boom" in {each.name for each in items(head.inspection.failed_tasks)}


async def test_a_fault_that_lasts_is_published_once_and_asked_about_ever_more_rarely(run):
    head = head_of()
    await head.probe(demands=[Demand(resources={"CPU": 64}, count=1)])
    await run(head, 30)
    published, asked = len(head.published), len(head.routes)
    await run(head, 3600)
    assert len(head.published) == published
    assert 0 < sum("/placement_groups" in route for route in head.routes[asked:]) <= 25


async def test_what_waited_is_cleared_when_it_no_longer_does(run):
    head = head_of()
    assert (await head.inspect()).pending_actors
    await run(calm(head), 20)
    assert not (head.inspection.pending_actors or head.inspection.placement_groups)
    assert head.inspection.dead_actors


async def test_usual_errors_are_published_once_and_a_burst_publishes_them_again(run, clocks):
    head = calm(head_of("2.9.3"))
    [name] = [name for name in head.replies["logs"] if "REPLICA" in name]
    first = head.replies["logs"][name]
    await head.probe()

    async def fail_now_and_then():
        head.replies["logs"][name] = first.replace(" 06:58:33,", f" 07:{int(clocks.seconds) // 60:02}:00,")
        requests(head, _200=199, _500=int(clocks.seconds) // 50 % 2)

    await run(head, 1800, fail_now_and_then)
    assert [type(each) for each in head.published] == [ServeInspected, RayLogsInspected]
    await run(head, 60)
    requests(head, _500=100)
    await run(head, 4)
    assert [each.logged_at.minute for each in items(head.inspection.excerpts) if each.process == "replica"][-1] == 30


async def test_usual_errors_that_never_read_the_same_cost_little_and_hide_no_burst(run, clocks):
    head = calm(head_of("2.9.3"))
    [name] = [name for name in head.replies["logs"] if "REPLICA" in name]
    head.replies["logs"], rng = {}, random.Random(1)
    await head.probe()
    requests(head, _200=98, _500=2)

    async def complain():
        words = ("".join(rng.choices("abcdefgh", k=300)) for _ in range(4))
        head.replies["logs"][name] = "".join(f"ERROR 2026-12-30 07:00:00,000 no price for {it}\n" for it in words)

    await run(head, 3600, complain)
    assert 2000 < len(text_of(each for each in head.published if isinstance(each, RayLogsInspected))) < 12_000
    head.replies["logs"][name] = "ERROR 2026-12-30 07:01:00,000 the database is gone\n"
    requests(head, _500=100)
    await run(head, 4)
    assert "the database is gone" in text_of(head.published)


async def test_a_list_that_hangs_does_not_hold_a_replicas_exception_back():
    head = head_of("2.9.3")
    answer = head.get_json

    async def get_json(route, max_bytes):
        return await (asyncio.Future() if route.startswith("/api/v0/") else answer(route, max_bytes))

    head.get_json = get_json
    await head.probe(demands=[Demand(resources={"CPU": 64}, count=1)])
    await first_of(head.inspector.run(), until(lambda: head.inspection.excerpts, 60))
    assert "replica" in {each.process for each in items(head.inspection.excerpts)}


async def test_a_replaced_replica_is_recorded_and_its_log_is_read(run, clocks):
    head = calm(head_of("2.9.3"))
    await head.probe()
    shop = head.replies["serve"]["applications"]["app"]["deployments"]["Shop"]
    old = shop["replicas"][0]["replica_id"]
    shop |= {"status_trigger": "HEALTH_CHECK_FAILED", "replicas": [{"replica_id": "new", "state": "STARTING"}]}
    clocks.seconds += 2
    await head.probe()
    await run(head, 1)
    assert [(x.replica.id, x.trigger) for x in head.inspection.lost_replicas] == [(old, "HEALTH_CHECK_FAILED")]
    assert {"replica", "serve-controller"} <= {each.process for each in items(head.inspection.excerpts)}


async def test_an_object_that_keeps_an_idle_worker_is_found(run):
    head = calm(head_of("2.9.3", autoscaling=True))
    await head.probe()
    await run(head, 1)
    [holder] = items(head.inspection.node_holders)
    assert (holder.pod, holder.object_bytes, holder.tasks) == ("chat-a-worker", 19_000_000, ())
    assert holder.object_references == ("DRIVER LOCAL_REFERENCE",)
    assert not any("/logs" in route for route in head.routes)

    head.world.change("chat-a", lambda cluster: cluster["spec"]["workerGroupSpecs"][0].update(minReplicas=1), spec=True)
    await run(head, 15)
    assert not head.inspection.node_holders


def printing(head):
    """Puts the canary in everything that a workload can write to."""

    def mark(value):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(each, dict | list):
                mark(each)
            elif key in ("error_message", "formatted_exception_string", "error", "exit_detail", "repr_name"):
                value[key] = marked(each)

    lists = head.replies["lists"]
    mark(lists)
    lists["nodes"].append({"node_id": "gone", "state": "DEAD", "state_message": CANARY})
    for row in (*lists["tasks"], *lists["actors"]):
        row["name"] = CANARY
    head.replies["logs"] = {name: marked(text) for name, text in head.replies["logs"].items()}
    head.replies["report"] = head.replies["report"].replace(" (no failures)", f" small: LaunchFailed {CANARY}")
    head.replies["report"] += f"\nThe autoscaler failed with the following error:\n{CANARY}"
    return head


def text_of(events):
    return "".join(each.model_dump_json() for each in events)


async def test_log_data_is_recorded_only_where_allowed_and_never_shown_without_the_right():
    whole = await (head := printing(head_of("2.9.3"))).inspect()
    places = whole.dead_actors, whole.failed_tasks, whole.runtime_envs, whole.dead_nodes, whole.excerpts
    assert all(CANARY in text_of(items(each)) for each in places)
    assert CANARY in whole.capacity.item.error and CANARY in whole.capacity.item.launches[0].message
    assert CANARY not in text_of(map(without_output, head.published))

    await (head := printing(head_of("2.9.3", capture_logs=False))).inspect()
    assert CANARY not in text_of(head.published) and "ZeroDivisionError" in text_of(head.published)

    (head := printing(head_of("2.9.3"))).masker.add(CANARY)
    await head.inspect()
    assert CANARY not in text_of(head.published) and "no price" in text_of(head.published)


async def test_a_placement_group_that_is_named_after_a_secret_is_masked():
    async def read(*_):
        return KnownSecrets(frozenset({CANARY.encode()}), complete=True)

    head = head_of()
    groups, head.replies["logs"] = head.replies["lists"]["placement_groups"], {}
    calm(head).replies["lists"]["placement_groups"] = [row | {"name": f"for-{CANARY}"} for row in groups]
    members = head.world.view.objects.pods(head.world.view.objects.get("chat-a"))
    head.masker = Masker(Settings(), SimpleNamespace(allowed=True, read=read), lambda: list(members))
    assert [each.name for each in items((await head.inspect()).placement_groups)] == ["for-[masked]"]


async def test_a_runtime_environment_made_in_code_is_never_published():
    head = head_of("2.9.3")
    [env], logs = head.replies["lists"]["runtime_envs"], head.replies["logs"]
    env["runtime_env"]["env_vars"] = {"DB_PASSWORD": CANARY}
    env["error"] += f"\ncannot log in with {CANARY}"
    logs["runtime_env_agent.log"] = logs["runtime_env_agent.log"].replace('x.zip"}', 'x.zip", "a": "unforeseen"}')
    logs["runtime_env_agent.log"] += (
        '2026-12-30 07:00:00,000\tINFO a.py:1 -- Creating runtime env: {"pip": ["unforeseen"]} with timeout'
    )
    found = await head.inspect()
    assert [(x.state, x.fields) for x in items(found.runtime_envs)][1:] == [("creating", ("pip",))]
    assert CANARY not in text_of(head.published) and "unforeseen" not in text_of(head.published)


@pytest.mark.parametrize(
    ("name", "asked"), [("serve/a#b&lines=9 c.log", True), ("serve/../../x.log", False), ("../etc/passwd", False)]
)
async def test_a_files_name_stays_a_name(name, asked):
    head = head_of()
    head.replies["serve"]["controller_info"]["log_file_path"] = name
    await head.inspect()
    queries = [URL(route).query for route in head.routes if URL(route).path == "/api/v0/logs/file"]
    assert (name in {each["filename"] for each in queries}) == asked
    assert all(len(each.getall("lines")) == 1 for each in queries)


@pytest.mark.parametrize("seed", range(8))
async def test_replies_of_any_shape_are_read_without_an_error(seed, monkeypatch):
    rng, head = random.Random(seed), head_of(VERSIONS[seed % 3], autoscaling=True)
    monkeypatch.setattr(
        inspector, "log", SimpleNamespace(exception=lambda *_, **__: pytest.fail("an error was logged"))
    )

    def spoil(value):
        for key, each in list(value.items() if isinstance(value, dict) else enumerate(value)):
            if rng.random() < 0.1:
                value[key] = rng.choice((None, -1, 1e300, 2**70, "", "x" * 5000, [], [None], {}, {"a": None}, True))
            elif isinstance(each, dict | list):
                spoil(each)

    async def get_json(route, max_bytes, real=head.get_json):
        spoil(reply := copy.deepcopy(await real(route, max_bytes)))
        return reply

    head.get_json = get_json
    spoil(head.replies["serve"]["applications"]["app"]["deployments"])
    spoil(head.replies["serve"]["proxies"])
    await head.inspect()
    assert any(isinstance(each, ClusterInspected) for each in head.published)


async def test_a_huge_cluster_makes_small_events_and_a_small_history():
    head = head_of()
    lists, noise = head.replies["lists"], "ValueError: " + "é " * 2000
    [actor] = [row for row in lists["actors"] if row["class_name"] == "BadInit"]
    [task, _] = [row for row in lists["tasks"] if row["name"] == "boom"]
    cause = {"creation_task_failure_context": {"formatted_exception_string": noise}}
    lists["actors"] += [actor | {"actor_id": str(n), "class_name": f"A{n}", "death_cause": cause} for n in range(400)]
    lists["tasks"] += [task | {"func_or_class_name": f"t{n}", "error_message": noise} for n in range(600)]
    shop = head.replies["serve"]["applications"]["app"]["deployments"]["Shop"]
    shop["replicas"] = [shop["replicas"][0] | {"replica_id": str(n)} for n in range(300)]
    for letter in "ghijkl":
        for name in head.replies["logs"]:
            head.replies["logs"][name] += f"ERROR 2026-12-30 07:00:00,000 {letter} {noise}\n"
    found = await head.inspect()
    assert found.serve.item.partial and found.partial == ("failed_tasks",)
    assert max(len(each.model_dump_json().encode()) for each in head.published) < 100_000
    assert len(found.model_dump_json().encode()) < 200_000


async def test_evidence_outlasts_its_cluster_and_a_checkpoint():
    head = head_of()
    found, world = await head.inspect(), head.world
    world.delete("chat-a")
    restored = View()
    restored.restore(world.view.save())
    assert restored.history.of("chat").inspection("chat-a") == found and not restored.history.dropped
    assert OwnerContext(world.view, world.view.objects.get("chat"), world.policy, None).inspection("chat-a") == found


async def test_what_waited_under_an_earlier_head_does_not_count():
    head = head_of()
    await head.inspect()
    head.world.restart("chat-a-head")
    view = head.world.view
    [cluster] = OwnerContext(view, view.objects.get("chat"), head.world.policy, None).clusters
    assert cluster.inspection.dead_actors and not cluster.inspection.pending_actors and not cluster.inspection.serve


async def test_the_timeline_tells_each_thing_once():
    head = head_of("2.9.3")
    await head.inspect()
    head.inspector.reporter.republish()
    await head.inspect()
    lines = [each.text for each in build_timeline(head.world.events) if each.origin == "ray"]
    for words in ("Actor BadInit on chat-a-head died", "Task boom", "Placement group gang waits, and needs 4 x 1 GPU"):
        assert sum(words in line for line in lines) == 1
    assert any(line.startswith("A replica of Shop on chat-a-head logged") and "no price" in line for line in lines)
