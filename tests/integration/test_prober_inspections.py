"""The prober looks inside a cluster in time. Ray and the API server are stand-ins."""

import asyncio
import json

import pytest
from aiohttp import web

from rayledger_prober.one_shot import inspect_once
from rayledger_proto.inspections import ClusterInspected
from rayledger_proto.jobs import JobProbed
from rayledger_runtime.kube import Kube
from tests.support.probing import open_world, resource, until
from tests.support.stand_ins import replying

TASK = {
    "state": "FAILED",
    "func_or_class_name": "load",
    "error_type": "TASK_EXECUTION_EXCEPTION",
    "error_message": "KeyError: 'price'",
}


@pytest.fixture
async def world(nats_url, tmp_path, monkeypatch):
    async def tasks(_):
        await asyncio.sleep(0.3)
        return web.json_response({"data": {"result": {"result": [TASK]}}})

    async with open_world(nats_url, tmp_path, monkeypatch) as world:
        world.ray.instead["GET", "/api/v0/tasks"] = tasks
        yield world


async def test_a_failed_jobs_tasks_are_recorded_before_its_failure(world):
    status = {"rayClusterName": "chat", "jobId": "etl-1", "jobDeploymentStatus": "Running"}
    world.api.put(resource("RayJob", "etl", spec={}, status=status))
    world.ray.instead["GET", "/api/jobs/etl-1"] = replying(200, json.dumps({"status": "RUNNING"}))
    await world.start()
    await world.probed()
    await until(lambda: world.published(JobProbed))
    assert not world.published(ClusterInspected)

    world.ray.instead["GET", "/api/jobs/etl-1"] = replying(200, json.dumps({"status": "FAILED"}))
    await until(lambda: world.published(JobProbed)[-1].state.status == "FAILED", 30)
    order = world.published(ClusterInspected | JobProbed)
    assert [each.name for each in order[1].failed_tasks] == ["load"] and isinstance(order[-1], JobProbed)
    assert {request.method for request in world.ray.requests} == {"GET"}


async def test_a_command_with_no_ledger_inspects_by_itself(world):
    await world.start()
    await world.probed()
    view = world.prober.view
    await until(lambda: view.probes)
    async with Kube.connect(None) as kube:
        found = await inspect_once(kube, world.prober.settings, view, view.objects.get("uid-chat"))
    assert [task.name for each in found if isinstance(each, ClusterInspected) for task in each.failed_tasks or ()] == [
        "load"
    ]
