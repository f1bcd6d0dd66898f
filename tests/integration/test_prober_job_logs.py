"""The prober saves what a job's driver prints, and the logs of an incident. Ray and the API server are stand-ins."""

import asyncio
import json

import pytest

from rayledger_prober.jobs import driver_log
from rayledger_prober.logs import ray_files
from rayledger_proto.base import Basis, Position
from rayledger_proto.incidents import Incident, IncidentChanged
from rayledger_proto.jobs import JobProbed
from rayledger_proto.logs import LogChunk
from rayledger_query.logs.saved import SavedLog
from rayledger_runtime.bus.log_stream import LogStream
from rayledger_runtime.clock import now
from tests.support.ledger import soon
from tests.support.probing import ago, open_world, ref_of, resource, secret, until
from tests.support.stand_ins import hanging, replying, serve_app

FILE = "job-driver-etl-1.log"
PASSWORD = "Tr0ub4dor-made-up"
SHORT_LINES = "abc\ndefg\nhij"


class Job:
    def __init__(self, world):
        self.world, self.chunks, self._position = world, [], None
        status = {"rayClusterName": "chat", "jobId": "etl-1", "jobDeploymentStatus": "Running", "failed": 1}
        self.object = resource("RayJob", "etl", spec={}, status=status)
        world.api.put(self.object)
        world.ray.files[FILE] = b""
        self.becomes("RUNNING")

    def becomes(self, status):
        record = {"status": status, "driver_node_id": "n1", "start_time": 1772373000000}
        self.world.ray.instead["GET", "/api/jobs/etl-1"] = replying(200, json.dumps(record))

    def prints(self, text):
        self.world.ray.files[FILE] += text.encode()

    async def log(self):
        while messages := await LogStream(self.world.bus).after(self._position):
            self._position = messages[-1][0]
            self.chunks += [LogChunk.unpack(packed) for _, packed in messages]
        if not self.chunks:
            return None
        log = SavedLog.begun_by(self.chunks[0])
        for chunk in self.chunks:
            log.add(chunk)
        return log

    async def saved(self, check=lambda log: log.complete):
        async def passed():
            return (log := await self.log()) and check(log) and log

        return await soon(passed, 60)

    async def shows(self, line):
        return await self.saved(lambda log: line in texts(log))

    def is_reported_failed(self):
        return any(each.state and each.state.status == "FAILED" for each in self.world.published(JobProbed))


def texts(log):
    return [line.text for line in log.lines]


def numbered(first, last):
    return "".join(f"{number} of the lines\n" for number in range(first, last))


@pytest.fixture
async def job(nats_url, tmp_path, monkeypatch):
    monkeypatch.setattr(driver_log, "LONGEST_PAUSE", 0.2)
    monkeypatch.setattr(driver_log, "WITHHELD_PAUSE", 0.2)
    monkeypatch.setattr(driver_log, "RETRY_PAUSES", (0.05,) * 8)
    async with open_world(nats_url, tmp_path, monkeypatch) as world:
        world.head["spec"]["containers"][0]["envFrom"] = [{"secretRef": {"name": "db"}}]
        world.api.put(secret("db", password=PASSWORD, words=SHORT_LINES))
        yield Job(world)


@pytest.mark.parametrize(("version", "reach"), [("2.9.3", "proxy"), ("2.41.0", "direct"), ("2.61.0", "proxy")])
async def test_all_of_it_is_saved_before_the_planner_hears_of_the_end(job, version, reach):
    job.world.ray.version = version
    job.prints(numbered(1, 9000) + "half a")
    await job.world.start(reach=reach)
    assert texts(await job.shows("8999 of the lines"))[-1] == "8999 of the lines"
    job.prints(f" line\n10%\r100%\r\n\x1b[31mlogin {PASSWORD}")
    job.becomes("FAILED")
    await until(job.is_reported_failed)
    log = await job.log()
    assert texts(log) == [*numbered(1, 9000).splitlines(), "half a line", "10%", "100%", "login [masked]"]
    assert (log.complete, log.attempt, log.remarks(running=False)) == (True, 2, [])


async def test_a_restart_neither_repeats_nor_loses_a_line(job):
    job.prints("same\n" * 3 + "first\n")
    await job.world.start()
    await job.shows("first")
    await job.world.stop()
    job.prints("same\n" * 3 + "second\n")
    await job.world.start()
    await job.shows("second")
    await job.world.stop()
    job.prints("third\n")
    job.becomes("SUCCEEDED")
    job.object["status"] |= {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED", "endTime": ago(5)}
    await job.world.start(mode="observe", read_tokens=True)
    await job.saved()
    assert "".join(chunk.text for chunk in job.chunks) == job.world.ray.files[FILE].decode()


@pytest.mark.parametrize(
    "value", [SHORT_LINES, "-----BEGIN PRIVATE KEY-----\nMIIEvQ\nIBADAN\n-----END PRIVATE KEY-----"]
)
async def test_a_secret_that_is_printed_slowly_is_still_masked(job, value):
    await job.world.start()
    job.prints("before\n")
    await job.shows("before")
    for line in value.splitlines(keepends=True):
        job.prints(line)
        reads = job.world.ray.count("/logs/file")
        await until(lambda reads=reads: job.world.ray.count("/logs/file") > reads + 1)
    job.prints("\nafter\n")
    assert texts(await job.shows("after")) == ["before", "[masked]", "after"]


@pytest.mark.parametrize(("settings", "remedy"), [({"mode": "observe"}, "--read-tokens"), ({}, "the right to get")])
async def test_without_the_secrets_only_an_outline_is_kept(job, settings, remedy):
    job.world.api.forbidden.append("/secrets/")
    job.prints(f"login {PASSWORD}\nValueError: {PASSWORD}\n")
    await job.world.start(**settings)
    assert texts(await job.saved(lambda log: remedy in log.problem)) == []
    job.becomes("FAILED")
    log = await job.saved()
    assert texts(log) == ["ValueError: [...]"]
    assert remedy in log.remarks(running=False)[0]


async def test_nothing_is_given_up_while_the_secrets_are_out_of_reach(job, monkeypatch):
    monkeypatch.setattr("rayledger_runtime.secret_reader.RETRY_SECONDS", 0)
    job.world.api.forbidden.append("/secrets/")
    job.prints(f"login {PASSWORD}\n")
    await job.world.start()
    await job.saved(lambda log: log.problem)
    job.world.api.forbidden.clear()
    assert (await job.shows("login [masked]")).remarks(running=True) == []


@pytest.mark.parametrize("measured", [True, False])
async def test_of_a_flood_the_start_and_the_end_are_kept(job, monkeypatch, measured):
    monkeypatch.setattr(driver_log, "HEAD_BYTES", 50_000)
    monkeypatch.setattr(driver_log, "TAIL_BYTES", 100_000)
    monkeypatch.setattr(ray_files, "MAX_SCANNED_BYTES", 10**7 if measured else 500_000)
    job.prints(numbered(0, 60_000))
    await job.world.start()
    await job.shows("59999 of the lines")
    job.prints(numbered(60_000, 60_010))
    job.becomes("FAILED")
    log = await job.saved()
    [at] = [at for at, line in enumerate(log.lines) if line.left_out]
    resumed = int(log.lines[at + 1].text.split()[0])
    assert texts(log)[:at] == numbered(0, at).splitlines()
    assert texts(log)[at + 1 :] == numbered(resumed, 60_010).splitlines()
    assert (at > 2000, 50_000 < resumed < 57_000) == (True, True)
    missing, said = len(numbered(at, resumed)), log.lines[at]
    assert said.left_out == missing if measured else "at least" in said.text and said.left_out <= missing


@pytest.mark.parametrize("version", ["2.9.3", "2.41.0", "2.61.0"])
async def test_a_file_that_ray_cannot_read_is_reported_and_the_job_still_ends(job, version):
    job.world.ray.version = version
    job.world.ray.files.clear()
    job.becomes("FAILED")
    await job.world.start()
    await until(job.is_reported_failed)
    log = await job.saved(lambda log: log.problem)
    assert (texts(log), log.complete, "could not read the file" in log.problem) == ([], False, True)


async def test_a_log_that_hangs_holds_the_job_up_only_briefly(job, monkeypatch):
    monkeypatch.setattr("rayledger_prober.jobs.poller.LAST_LINES_SECONDS", 0.3)
    job.world.ray.instead["GET", ray_files.ROUTE] = hanging
    job.becomes("FAILED")
    await job.world.start()
    await until(job.is_reported_failed, 5)
    assert await job.log() is None


async def test_the_end_is_read_when_another_operator_saw_it_first(job):
    await job.world.start(mode="observe", read_tokens=True, probe_seconds=60)
    await job.saved(lambda log: True)
    job.prints("the last words")
    job.becomes("FAILED")
    job.object["status"]["jobDeploymentStatus"] = "Retrying"
    await job.world.change(job.object)
    assert texts(await job.saved()) == ["the last words"]


async def test_it_can_be_turned_off(job):
    job.becomes("FAILED")
    await job.world.start(save_job_logs=False)
    await until(job.is_reported_failed)
    await asyncio.sleep(0.2)
    assert (job.world.ray.count("/logs/file"), await job.log()) == (0, None)


async def test_an_incident_saves_the_recent_logs_of_containers_and_replicas_once(job):
    world, app = job.world, serve_app("chat")
    app["deployments"]["reply"]["replicas"][0] |= {
        "replica_id": "r1",
        "node_id": "n1",
        "log_file_path": "/serve/r1.log",
    }
    world.ray.apps, world.ray.files["serve/r1.log"] = {"chat": app}, f"{numbered(0, 500)}login {PASSWORD}\n".encode()
    world.api.logs["chat-head", "ray", False] = f"{ago(5)} started with {PASSWORD}\n"
    await world.start(capture_logs=True, save_job_logs=False)
    basis = Basis(term="t1", position=Position(0, 0), now=now(), version="0", count=1)
    for id in ("i1", "i2"):
        incident = {"id": id, "key": id, "kind": "AppFailed", "severity": "critical", "summary": "", "remedy": ""}
        incident |= {"owner": ref_of(world.cluster), "opened_at": now()}
        await world.publish(IncidentChanged(change="opened", incident=Incident(**incident), basis=basis))
    await job.saved(lambda _: len(job.chunks) > 1)
    await asyncio.sleep(0.2)
    await job.log()
    assert [(each.incident, each.name, each.pod, each.text) for each in job.chunks] == [
        ("i1", "ray", "chat-head", "started with [masked]"),
        ("i1", "chat/reply/r1", "chat-head", f"{numbered(421, 500)}login [masked]"),
    ]
