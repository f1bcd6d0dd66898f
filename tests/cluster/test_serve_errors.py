"""Real Ray answers a valid Serve config with 400."""

import re

import pytest

from tests.support.kube import condition
from tests.support.manifests import ray_service, serve_config
from tests.support.ray import head_pod
from tests.support.serving import PATIENCE, answer, deploy
from tests.support.traces import in_file
from tests.support.waiting import eventually

FAIL_ONE_WRITE = """
import ray

def fail_once(controller):
    def put(key, value):
        if "app-config" not in key:
            return real(key, value)
        controller.kv_store.put = real
        raise RuntimeError("the write to the GCS failed")

    real, controller.kv_store.put = controller.kv_store.put, put

ray.init(address="auto")
ray.get(ray.get_actor("SERVE_CONTROLLER_ACTOR", namespace="serve").__ray_call__.remote(fail_once))
"""


def plain_digests(kube):
    marks = (obj["metadata"]["annotations"] for obj in (*kube.list("raycluster"), *kube.list("pod")))
    ours = (text for each in marks for key, text in each.items() if key.startswith("rayledger.io/"))
    return {digest for text in ours for digest in re.findall(r"\b[0-9a-f]{16}\b", text)}


@pytest.mark.full
def test_an_edit_outlasts_a_failed_write_in_the_controller_and_no_event_holds_its_id(kube, ray_image, rayledger):
    ray_image()
    ledger = rayledger()
    deploy(kube, ray_service())
    digests = plain_digests(kube)
    kube.exec(head_pod(kube), "python", "-c", FAIL_ONE_WRITE)

    kube.patch("rayservice", "ray", {"spec": {"serveConfigV2": serve_config("hello", text="edited")}})
    eventually(lambda: answer(kube) == "edited", PATIENCE, interval=0.5)
    assert "Ray answered 400" in str(kube.events("ray", "FailedToUpdateServeApplications"))
    assert (condition(kube.get("rayservice", "ray"), "Stalled") or {}).get("status") != "True"

    digests |= plain_digests(kube)
    recorded = b"\n".join(record.raw for record in in_file(ledger.data_dir / "ledger.db")).decode()
    assert (len(digests) >= 5, "keyed:" in recorded) == (True, True)
    assert {digest for digest in digests if digest in recorded} == set()
