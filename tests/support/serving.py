"""Deploys a RayService, and reads what became of it."""

import json
import shutil
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import rayledger_core
from tests.support.kube import condition
from tests.support.manifests import app_code, ray_service
from tests.support.waiting import eventually

PATIENCE = 180


def answer(kube, app="hello", service="ray"):
    reply = kube.http(f"service/{service}-serve-svc", 8000, f"/{app}", timeout=3)
    assert reply.status == 200, reply
    return reply.text


def await_serving(kube, *apps, service="ray"):
    """Until requests are answered, and the status says so."""
    for app in apps or ["hello"]:
        eventually(lambda app=app: answer(kube, app, service), PATIENCE, interval=0.5)
    for kind in ("Ready", "AppsRunning"):
        eventually(lambda kind=kind: condition(kube.get("rayservice", service), kind)["status"] == "True", PATIENCE)


def deploy(kube, manifest=None, apps=("hello",)):
    kube.apply(app_code(*apps), manifest or ray_service(apps=apps))
    await_serving(kube, *apps)


def cluster_name(kube, role="active", service="ray"):
    return kube.get("rayservice", service)["status"][f"{role}ServiceStatus"]["rayClusterName"]


def serve_record(kube, cluster):
    return json.loads(kube.get("raycluster", cluster)["metadata"]["annotations"]["rayledger.io/serve"])


def assert_replays(ledger):
    report = ledger.json("replay", exit_code=None)
    assert report["differences"] == 0, ledger.cli("replay", exit_code=None)
    assert report["decisions"] > 0
    return report


def edited_core(folder, file, old, new):
    """The environment in which rayledger runs with one edit to its source."""
    copy = folder / "edited" / "rayledger_core"
    shutil.copytree(Path(rayledger_core.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
    source = (copy / file).read_text()
    assert old in source
    (copy / file).write_text(source.replace(old, new))
    return {"PYTHONPATH": str(copy.parent)}


@contextmanager
def steady_requests(kube, app="hello", service="ray"):
    """Twenty requests a second, each on a new connection. Yields the answers, and the failures, as they come."""
    answers, failures, stop = [], [], threading.Event()

    def send():
        while not stop.wait(0.05):
            try:
                reply = kube.http(f"service/{service}-serve-svc", 8000, f"/{app}", timeout=20)
                (answers if reply.status == 200 else failures).append(reply.text)
            except OSError as error:
                failures.append(f"{time.strftime('%T')} {error!r}")

    thread = threading.Thread(target=send)
    thread.start()
    try:
        yield answers, failures
    finally:
        stop.set()
        thread.join()
