"""What `manage` does about the incidents that the project exists for. Killing GCS is in test_main_job."""

import time

import pytest
import yaml

from tests.support.kube import condition, is_ready, name_of
from tests.support.manifests import app_code, ray_service, serve_config, sleeping_cluster
from tests.support.ray import dashboard, head_pod, serve_apps
from tests.support.serving import PATIENCE, answer, assert_replays, await_serving, cluster_name, deploy, edited_core
from tests.support.waiting import eventually


def test_1_apps_that_vanish_come_back(kube, ray_image, rayledger):
    ray_image()
    ledger = rayledger()
    deploy(kube, apps=("hello", "other"))

    removal = dashboard(kube, "/api/serve/applications/", "PUT", yaml.safe_load(serve_config("hello")))
    assert removal.status == 200
    eventually(lambda: len(kube.events("ray", "UpdatedServeApplications")) == 2)
    await_serving(kube, "hello", "other")

    first = name_of(head_pod(kube))
    kube.delete("pod", first)
    eventually(lambda: name_of(head_pod(kube)) != first)
    eventually(lambda: serve_apps(kube), PATIENCE)
    await_serving(kube, "hello", "other")
    assert_replays(ledger)


@pytest.mark.exclusive
@pytest.mark.full
def test_2_an_old_crd_stops_nothing_and_causes_no_write_loop(kube, crds, ray_image, rayledger):
    ray_image()
    crds.use("v1.1.1")
    ledger = rayledger()
    kube.apply(app_code("hello"), ray_service(workers=1))
    eventually(lambda: answer(kube) == "hello", PATIENCE)
    eventually(lambda: kube.get("rayservice", "ray")["status"]["serviceStatus"] == "Running")
    assert "conditions" not in kube.get("raycluster", cluster_name(kube))["status"]
    [warning] = kube.events("ray", "OutdatedCRD")
    assert "status.conditions" in warning["message"]

    def status_writes():
        # A pruned write changes no version, so only the API server's own count shows a loop.
        lines = kube.request("GET", "/metrics").text.splitlines()
        wanted = ("apiserver_request_total{", 'group="ray.io"', 'verb="PATCH"')
        return sum(float(line.split()[-1]) for line in lines if all(word in line for word in wanted))

    def quiet():
        count = status_writes()
        time.sleep(10)
        return 0 < count == status_writes()

    eventually(quiet, 45)
    assert_replays(ledger)


@pytest.mark.full
def test_3_a_slow_import_gets_one_put_though_reconciler_and_prober_are_killed(kube, ray_image, split_rayledger):
    ray_image()
    ledger = split_rayledger()
    kube.apply(app_code(slow=30), ray_service(apps=("slow",)))
    sent_at = eventually(lambda: serve_apps(kube)["slow"]["last_deployed_time_s"], PATIENCE, interval=0.1)

    ledger.reconciler.restart(wait=False)
    ledger.prober.restart(wait=False)
    ledger.reconciler.wait_ready()
    ledger.prober.wait_ready()
    assert serve_apps(kube)["slow"]["status"] == "DEPLOYING"

    await_serving(kube, "slow")
    assert serve_apps(kube)["slow"]["last_deployed_time_s"] == sent_at
    assert_replays(ledger)


def test_4_limits_without_requests_are_fine_and_a_planner_error_stops_one_object(kube, rayledger, tmp_path):
    crash = "    paused = plan.check_paused()\n    assert cluster.name != 'poison', 'planted'\n"
    rayledger(env=edited_core(tmp_path, "planners/cluster/__init__.py", "    paused = plan.check_paused()\n", crash))
    limits_only = sleeping_cluster("limits")
    container = limits_only["spec"]["headGroupSpec"]["template"]["spec"]["containers"][0]
    container["resources"] = {"limits": {"cpu": "1", "memory": "1G"}}
    kube.apply(sleeping_cluster("poison"), limits_only)

    eventually(lambda: is_ready(kube.get("raycluster", "limits")))
    status = kube.get("raycluster", "limits")["status"]
    assert (status["desiredCPU"], status["desiredMemory"], status["state"]) == ("1", "1G", "ready")
    stalled = condition(kube.get("raycluster", "poison"), "Stalled")
    assert stalled["reason"] == "PlannerError"
    assert "AssertionError: planted" in stalled["message"]
    assert len(kube.events("poison", "PlannerError")) == 1
