"""A RayService that loses its head heals itself, and its history replays."""

import os
import sqlite3
import subprocess
import time

import pytest
import yaml

from rayledger_core.ray.requests import is_idle
from rayledger_proto.requests import RequestsProbed
from tests.support.kube import condition, name_of
from tests.support.manifests import app_code, ray_service, serve_config
from tests.support.programs import RAYLEDGER
from tests.support.ray import head_pod, kill_gcs, serve_apps
from tests.support.serving import PATIENCE, answer, assert_replays, await_serving, cluster_name, deploy, edited_core
from tests.support.traces import from_api
from tests.support.waiting import consistently, eventually

CANARY = "canary-7f3a91c2d4"


def with_canaries(service):
    head = service["spec"]["rayClusterConfig"]["headGroupSpec"]["template"]["spec"]["containers"][0]
    head["env"].append({"name": "DB_PASSWORD", "value": CANARY})
    config = yaml.safe_load(service["spec"]["serveConfigV2"])
    config["applications"][0]["runtime_env"] = {"env_vars": {"HF_TOKEN": CANARY}}
    service["spec"]["serveConfigV2"] = yaml.safe_dump(config)
    return service


def lose_the_head(kube):
    kill_gcs(kube)
    eventually(lambda: head_pod(kube)["status"]["containerStatuses"][0]["restartCount"] == 1, PATIENCE)
    eventually(lambda: condition(kube.get("rayservice", "ray"), "AppsRunning")["status"] != "True")
    await_serving(kube)


def assert_tells_the_story(ledger):
    def story():
        entries = iter(ledger.json("timeline", "rayservice/ray"))
        beats = [("head-died", "code 1"), ("apps-gone", "hello"), ("", "restarted and lost"), ("app-back", "hello")]
        for kind, words in beats:
            assert any(kind in entry["kind"] and words in entry["text"] for entry in entries), f"no {kind}: {words}"
        return True

    eventually(story, 20, interval=1)


def test_a_service_heals_itself_and_its_history_replays(kube, ray_image, rayledger, tmp_path):
    ray_image()
    ledger = rayledger()
    deploy(kube, with_canaries(ray_service(workers=1, quick_probes=False)))
    status = kube.get("rayservice", "ray")["status"]
    assert status["serviceStatus"] == "Running"
    assert status["activeServiceStatus"]["applicationStatuses"]["hello"]["status"] == "RUNNING"
    assert kube.http(f"pod/{name_of(head_pod(kube))}", 8265, "/api/serve/applications/").status == 401
    before = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())

    lose_the_head(kube)

    assert_tells_the_story(ledger)
    reasons = {event["reason"] for event in kube.events("ray")}
    assert {"CreatedRayCluster", "CreatedService", "UpdatedServeApplications"} <= reasons

    def restarts(*when):
        return ledger.json("show", f"pod/{name_of(head_pod(kube))}", *when)["status"]["containerStatuses"][0][
            "restartCount"
        ]

    assert (restarts("--at", before), restarts()) == (0, 1)

    assert_replays(ledger)
    edit = edited_core(tmp_path, "planners/service/serve.py", "if missing and restarted:", "if False:")
    command = [RAYLEDGER, "replay", "--server", ledger.url]
    replayed = subprocess.run(command, env=os.environ | edit, capture_output=True, text=True)
    assert replayed.returncode == 1, replayed.stderr
    assert "-  cause: new-head" in replayed.stdout
    assert "+  cause: apps-missing" in replayed.stdout

    assert "masked:" in ledger.cli("show", "rayservice/ray")
    assert CANARY not in ledger.cli("timeline", "rayservice/ray", "--verbose") + ledger.log()
    # JetStream's files hold every event uncompressed.
    stream = b"".join(file.read_bytes() for file in (ledger.data_dir / "nats").rglob("*.blk"))
    assert b"HF_TOKEN" in stream
    assert CANARY.encode() not in stream
    ledger.cli("verify")


@pytest.mark.full
def test_four_processes_on_postgresql_do_the_same(kube, ray_image, postgres_url, split_rayledger):
    ray_image()
    ledger = split_rayledger(database_url=postgres_url)
    deploy(kube)
    lose_the_head(kube)
    assert_tells_the_story(ledger)
    assert_replays(ledger)
    ledger.cli("verify")


@pytest.mark.full
def test_config_edits_are_applied_in_place_and_bad_ones_harm_nothing(kube, ray_image, rayledger):
    ray_image()
    ledger = rayledger()
    deploy(kube)
    cluster, head = cluster_name(kube), head_pod(kube)

    def edit(config):
        kube.patch("rayservice", "ray", {"spec": {"serveConfigV2": config}})

    def stalled():
        return condition(kube.get("rayservice", "ray"), "Stalled")

    edit(serve_config("hello", text="second"))
    eventually(lambda: answer(kube) == "second")
    assert (cluster_name(kube), name_of(head_pod(kube))) == (cluster, name_of(head))

    edit("applications:\n  - name: [hello\n")
    eventually(lambda: "spec.serveConfigV2: line" in stalled()["message"])
    assert answer(kube) == "second"

    refused = yaml.safe_load(serve_config("hello"))
    refused["applications"][0] |= {"deployments": "many", "runtime_env": {"env_vars": {"API_KEY": CANARY}}}
    edit(yaml.safe_dump(refused))
    eventually(lambda: stalled()["reason"] == "ServeConfigRejected")
    assert "spec.serveConfigV2.applications[0].deployments" in stalled()["message"]
    assert kube.events("ray", "ServeConfigRejected")
    assert CANARY not in str(kube.events()) + str(stalled())

    lose_the_head(kube)
    assert answer(kube) == "second"

    edit(serve_config("hello", text="third"))
    eventually(lambda: answer(kube) == "third" and not stalled())
    assert_replays(ledger)


@pytest.mark.full
def test_at_rest_nothing_is_written_or_stored(kube, ray_image, rayledger):
    ray_image()
    ledger = rayledger()
    deploy(kube)

    def state():
        with sqlite3.connect(ledger.data_dir / "ledger.db") as database:
            [rows] = database.execute("select count(*) from rayledger_events").fetchone()
        objects = [
            each for kind in ("rayservice", "raycluster", "pod", "service", "secret") for each in kube.list(kind)
        ]
        return (
            rows,
            [each["metadata"]["resourceVersion"] for each in objects],
            serve_apps(kube)["hello"]["last_deployed_time_s"],
        )

    def settled():
        first = state()
        time.sleep(12)
        return first == state() and first

    def traffic_has_stopped():
        events = (each["event"] for each in from_api(ledger.url, "events"))
        probes = [RequestsProbed(**each["data"]) for each in events if each["type"] == RequestsProbed.event_type]
        return any(each.period.apps for each in probes) and is_idle(probes[-1].period)

    # The requests that `deploy` sent are counted, and it takes half a minute of silence to record that they stopped.
    eventually(traffic_has_stopped, PATIENCE, interval=2)
    rest = eventually(settled, 60)
    consistently(lambda: state() == rest, 20, interval=2)

    # A restart looks at everything anew, and must find nothing to do.
    ledger.stop()
    ledger.start()
    consistently(lambda: state()[1:] == rest[1:], 8, interval=1)
    assert "not running" in " ".join(
        each["text"] for each in ledger.json("timeline", "rayservice/ray") if each["kind"] == "gap"
    )


@pytest.mark.full
@pytest.mark.parametrize("version", ["2.41.0", "2.9.3"])
def test_older_ray_serves_and_heals(kube, ray_image, rayledger, version):
    ray_image(version)
    ledger = rayledger()
    kube.apply(app_code("hello"), ray_service(version=version, workers=1, quick_probes=False))
    await_serving(kube)
    lose_the_head(kube)
    assert_tells_the_story(ledger)
    assert_replays(ledger)


@pytest.mark.full
@pytest.mark.exclusive
def test_our_own_crds_serve_and_heal_in_all_namespaces(kube, crds, ray_image, rayledger):
    ray_image()
    crds.use("own")
    ledger = rayledger("--kuberay-namespace", kube.namespace, namespace=None)
    assert kube.get("lease", "ray-operator-leader")["spec"]["holderIdentity"].startswith("rayledger-")
    deploy(kube)
    lose_the_head(kube)
    assert not kube.events(reason="OutdatedCRD")
    assert_replays(ledger)
