"""Installed outside the checkout, the program does its main job."""

import subprocess

import pytest

from tests.support import rayledger as handles
from tests.support.programs import CHECKOUT, installed
from tests.support.ray import head_pod, kill_gcs, serve_apps
from tests.support.serving import PATIENCE, assert_replays, await_serving, deploy
from tests.support.waiting import eventually


def uv(folder, *arguments):
    # There is no route out of the cluster. Making .venv has put all that is needed in uv's cache.
    done = subprocess.run([installed("uv") / "uv", *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.full
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_main_job(kube, ray_image, rayledger, tmp_path, monkeypatch, source):
    ray_image()
    requirement = f"rayledger @ git+file://{CHECKOUT}"
    if source == "wheel":
        uv(tmp_path, "build", "--offline", "--wheel", "--out-dir", tmp_path, CHECKOUT)
        [requirement] = tmp_path.glob("*.whl")
    uv(tmp_path, "venv", "--offline", "--python", CHECKOUT / ".venv/bin/python", "venv")
    uv(tmp_path, "pip", "install", "--offline", "--python", "venv", "-c", CHECKOUT / "constraints.txt", requirement)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(handles, "RAYLEDGER", tmp_path / "venv/bin/kubectl-rayledger")
    assert "kind: CustomResourceDefinition" in subprocess.check_output([handles.RAYLEDGER, "crds"], text=True)

    ledger = rayledger()
    deploy(kube)
    kill_gcs(kube)
    eventually(lambda: head_pod(kube)["status"]["containerStatuses"][0]["restartCount"] and serve_apps(kube), PATIENCE)
    await_serving(kube)
    assert "hello" in ledger.cli("timeline", "rayservice/ray")
    assert_replays(ledger)
