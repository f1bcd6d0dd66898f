"""What a workload printed leaves the prober without its Secrets' values. Ray and the API server are stand-ins."""

import json

import pytest

from rayledger_proto.jobs import JobProbed
from rayledger_proto.probes import ContainerCaptured
from tests.support.probing import ago, open_world, ray_pod, resource, secret, until
from tests.support.stand_ins import replying, serve_app

PASSWORD = "Tr0ub4dor-made-up"
BY_KEY = {"env": [{"name": "DB", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}}]}
SCRUBBED, OUTLINED = "ValueError: no entry with [masked]", "ValueError: [...]"


@pytest.fixture
async def world(nats_url, tmp_path, monkeypatch):
    """Only a worker has the Secret, and the head repeats what the worker said."""
    async with open_world(nats_url, tmp_path, monkeypatch) as world:
        world.worker = ray_pod("chat-worker", world.cluster, "worker")
        world.worker["spec"]["containers"][0] |= BY_KEY
        world.api.put(world.worker)
        world.api.put(secret("db", password=PASSWORD))
        yield world


def fail_app(world, password=PASSWORD, error="ValueError"):
    world.ray.apps = {"chat": serve_app("chat", "DEPLOY_FAILED", message=f"{error}: no entry with {password}")}


async def app_message(world, start="ValueError"):
    probe = await world.probed(lambda p: p.serve and p.serve.apps and p.serve.apps["chat"].message.startswith(start))
    return probe.serve.apps["chat"].message


def secret_reads(world):
    return sum("/secrets/" in path for path in world.api.paths)


async def test_observe_reads_no_secret_and_records_the_outline(world):
    fail_app(world)
    await world.start(mode="observe")
    assert await app_message(world) == OUTLINED
    assert secret_reads(world) == 0


async def test_secrets_are_read_once_for_each_new_text_and_rotated_values_stay_known(world):
    await world.start()
    await world.probed(lambda probe: probe.serve)
    assert secret_reads(world) == 0

    fail_app(world)
    assert await app_message(world) == SCRUBBED
    asked = len(world.ray.requests)
    await until(lambda: len(world.ray.requests) > asked + 10)
    assert secret_reads(world) == 1

    world.api.put(secret("db", password="the-next-one"))
    fail_app(world, f"{PASSWORD} or the-next-one", "KeyError")
    assert await app_message(world, "KeyError") == "KeyError: no entry with [masked] or [masked]"


@pytest.mark.parametrize("doubt", ["forbidden", "deleted", "rotated before it was read"])
async def test_in_doubt_only_the_outline_is_recorded(world, doubt):
    if doubt == "forbidden":
        world.api.forbidden.append("/secrets/")
    elif doubt == "deleted":
        del world.api.objects["/api/v1/namespaces/ml/secrets/db"]
    else:
        world.api.put(rotated := secret("db", password="the-next-one"))
        rotated["metadata"]["managedFields"] = [{"time": ago(60), "fieldsV1": {"f:data": {}}}]
    fail_app(world)
    await world.start()
    assert await app_message(world) == OUTLINED


@pytest.mark.parametrize(
    ("mode", "message", "entrypoint"),
    [("manage", SCRUBBED, "A=[masked] etl --db [masked]"), ("observe", OUTLINED, "A=[masked] etl --db [...]")],
)
async def test_a_jobs_message_and_the_entrypoint_that_a_shell_expanded(world, mode, message, entrypoint):
    status = {"rayClusterName": "chat", "jobId": "etl-1", "jobDeploymentStatus": "Running"}
    world.api.put(resource("RayJob", "etl", spec={"entrypoint": "A=masked:0123456789ab etl --db $DB"}, status=status))
    record = {"status": "FAILED", "message": f"ValueError: no entry with {PASSWORD}"}
    record["entrypoint"] = f"A=1 etl --db {PASSWORD}"
    world.ray.instead["GET", "/api/jobs/etl-1"] = replying(200, json.dumps(record))
    await world.start(mode=mode, mask="all")
    [state] = await until(lambda: [each.state for each in world.published(JobProbed) if each.state][:1])
    assert (state.message, state.entrypoint) == (message, entrypoint)


@pytest.mark.parametrize(
    ("settings", "message", "log"),
    [
        ({"mode": "observe"}, OUTLINED, None),
        ({"mode": "observe", "read_tokens": True, "capture_logs": True}, SCRUBBED, SCRUBBED),
    ],
)
async def test_a_termination_message_and_a_log_tail(world, settings, message, log):
    said = f"ValueError: no entry with {PASSWORD}"
    end = {"exitCode": 1, "startedAt": ago(100), "finishedAt": ago(10), "message": said}
    world.worker["status"]["containerStatuses"][0]["state"] = {"terminated": end}
    world.api.logs["chat-worker", "ray", False] = f"{ago(20)} {said}\n"
    await world.start(**settings)
    [captured] = await until(lambda: world.published(ContainerCaptured))
    assert (captured.message, captured.log) == (message, log)


async def test_rays_refusal_of_a_config(world, capfd):
    world.ray.instead["PUT", "/api/serve/applications/"] = replying(400, f"ValueError: no entry with {PASSWORD}")
    world.intend()
    await world.start()
    outcome = await world.outcome(await world.decide())
    assert world.ray.puts
    assert PASSWORD not in outcome.message + str(capfd.readouterr())
