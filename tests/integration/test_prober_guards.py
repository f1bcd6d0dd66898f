"""The prober talks to a cluster's own head and reads its own namespace, whatever a tenant writes or answers."""

import asyncio

import pytest

from rayledger_proto.jobs import JobProbed
from tests.support.probing import open_world, ray_pod, resource, secret, until
from tests.support.stand_ins import APPLICATIONS, StandInDashboard, replying

BOTH_ROUTES = pytest.mark.parametrize("reach", ["direct", "proxy"])


@pytest.fixture
async def world(nats_url, tmp_path, monkeypatch):
    async with open_world(nats_url, tmp_path, monkeypatch) as world:
        world.ray.token = "open-sesame"
        world.head["spec"]["containers"][0]["env"] = [{"name": "RAY_AUTH_TOKEN", "value": world.ray.token}]
        yield world


@pytest.fixture
async def bystander(world):
    """A second server, which must never be asked."""
    other = StandInDashboard()
    async with other.server:
        world.api.dashboards[other.server.port] = other
        other.address = f"127.0.0.1:{other.server.port}"
        yield other
        assert [request.path for request in other.requests] == []


def in_namespace(obj, namespace):
    obj["metadata"] |= {"namespace": namespace, "uid": f"{namespace}-{obj['metadata']['name']}"}
    return obj


async def job_probe(world, **status):
    running = {"jobDeploymentStatus": "Running", "rayClusterName": "chat", "jobId": "train"}
    await world.change(resource("RayJob", "train", spec={}, status=running | status))
    return (await until(lambda: world.published(JobProbed)))[-1]


@BOTH_ROUTES
@pytest.mark.parametrize("status", [302, 307])
async def test_a_redirect_to_another_server_is_followed_by_no_question_and_no_config(world, bystander, reach, status):
    redirect = replying(status, headers={"Location": f"http://{bystander.address}{APPLICATIONS}"})
    world.ray.instead = {("PUT", APPLICATIONS): redirect, ("GET", "/-/healthz"): redirect}
    world.intend()
    await world.start(reach=reach)
    assert (await world.outcome(await world.decide())).message == f"Ray answered {status}"
    world.ray.instead["GET", "/api/version"] = redirect
    probe = await world.probed(lambda probe: probe.failure)
    assert (probe.message, probe.proxy_healthy) == (f"Ray answered {status} to GET /api/version", False)


@BOTH_ROUTES
@pytest.mark.parametrize("port", ["80@{address}", "{port}/#", "{port}/../../other:80", "+{port}", "{port}\n"])
async def test_a_dashboard_port_that_is_no_plain_number_is_ignored(world, bystander, reach, port):
    written = port.format(address=bystander.address, port=bystander.server.port)
    world.cluster["spec"] = {"headGroupSpec": {"rayStartParams": {"dashboard-port": written}}}
    await world.start(reach=reach)
    assert (await world.probed()).incarnation == world.ray.session


@BOTH_ROUTES
@pytest.mark.parametrize("job_id", ["a?b=c", "a#b", "%2e%2e%2fversion", "..\\version", "a HTTP\r\nHost: b", "@b:80"])
async def test_a_job_id_stays_one_step_of_the_path(world, reach, job_id):
    await world.start(reach=reach)
    assert not (await job_probe(world, jobId=job_id)).failure
    asked = [request for request in world.ray.requests if "/api/jobs/" in request.raw_path]
    assert {(request.url.parts[-3:], request.query_string) for request in asked} == {(("api", "jobs", job_id), "")}


@pytest.mark.parametrize("job_id", ["..", "../../../../../secrets/auth", "//other"])
async def test_a_job_id_that_cannot_is_not_asked_for(world, job_id):
    await world.start(reach="proxy")
    assert (await job_probe(world, jobId=job_id)).failure == "the job's id cannot be part of a URL"
    assert not [path for path in world.api.paths if "/api/jobs" in path or "secrets" in path]


async def test_a_jobs_dashboard_url_is_not_used(world, bystander):
    await world.start()
    assert (await job_probe(world, dashboardURL=bystander.address)).head.name == "chat-head"


@pytest.mark.parametrize("name", ["chat", "ml/chat", "../ml/chat"])
async def test_a_job_cannot_name_another_namespaces_cluster(world, name):
    await world.start()
    status = {"jobDeploymentStatus": "Running", "rayClusterName": name, "jobId": "foreign"}
    await world.change(in_namespace(resource("RayJob", "foreign", spec={}, status=status), "other"))
    await job_probe(world)
    assert (world.ray.count("/api/jobs/train") > 0, world.ray.count("/api/jobs/foreign")) == (True, 0)


@pytest.mark.parametrize("name", ["auth", "", "../../payroll/secrets/auth", "..%2F..%2Fpayroll%2Fsecrets%2Fauth"])
async def test_a_token_is_read_only_from_one_secret_of_the_heads_namespace(world, name):
    world.api.put(in_namespace(secret("auth", token=world.ray.token), "payroll"))
    reference = {"secretKeyRef": {"name": name, "namespace": "payroll", "key": "token"}}
    world.head["spec"]["containers"][0]["env"] = [{"name": "RAY_AUTH_TOKEN", "valueFrom": reference}]
    await world.start()
    assert (await world.probed()).failure == "unauthorized"
    assert all(path.startswith("/api/v1/namespaces/ml/secrets/") for path in world.api.paths if "secrets" in path)


async def test_a_pod_of_another_namespace_cannot_stand_in_for_a_head_that_is_away(world, bystander):
    await world.start()
    await world.probed()
    world.head["status"]["phase"] = "Failed"
    await world.change(world.head)
    await world.change(in_namespace(ray_pod("impostor", world.cluster, port=bystander.server.port), "other"))
    await asyncio.sleep(1)
    assert not [path for path in world.api.paths if "impostor" in path]
