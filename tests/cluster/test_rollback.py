"""A bad release on real Ray is taken back, from what Kubernetes holds alone."""

import json
import shutil

import pytest

from tests.support.kube import condition, name_of
from tests.support.release_app import START_ERROR, release_code, release_service
from tests.support.serving import PATIENCE, assert_replays, cluster_name
from tests.support.waiting import consistently, eventually

pytestmark = pytest.mark.full
VERSION = "2.41.0"


def service(kube):
    return kube.get("rayservice", "ray")


def phases(kube):
    """For each revision, whether it passed, and whether the one before is back."""
    items = json.loads(service(kube)["metadata"]["annotations"]["rayledger.io/revisions"])["items"]
    return ["restored" if "restored_at" in it else "passed" if "passed_at" in it else "open" for it in items]


def answered(kube):
    reply = kube.http("service/ray-serve-svc", 8000, "/", timeout=3)
    assert reply.status == 200, reply
    return reply.text


def test_a_release_that_cannot_start_is_taken_back_after_a_wiped_ledger_and_a_replace(
    kube, ray_image, rayledger, tmp_path
):
    ray_image(VERSION)
    first = rayledger()
    kube.apply(release_code(), release_service("v1", version=VERSION))
    eventually(lambda: phases(kube) == ["passed"], PATIENCE)
    cluster = eventually(lambda: cluster_name(kube))
    eventually(lambda: kube.get("raycluster", cluster)["metadata"]["annotations"]["rayledger.io/revisions"])
    first.stop()
    shutil.rmtree(first.data_dir)
    ledger = first.start()

    bad = release_service("v2", version=VERSION, starts=False)
    (tmp_path / "bad.json").write_text(json.dumps(bad))
    kube.kubectl("replace", "-f", str(tmp_path / "bad.json"))
    eventually(lambda: phases(kube) == ["passed", "restored"], PATIENCE)
    assert answered(kube) == "v1"
    stalled = eventually(lambda: condition(service(kube), "Stalled"))
    assert stalled["reason"] == "RolledBack"
    assert all(part in stalled["message"] for part in ("kubectl-replace", "serveConfigV2", START_ERROR)), stalled
    assert service(kube)["spec"]["serveConfigV2"] == bad["spec"]["serveConfigV2"]
    assert service(kube)["metadata"]["generation"] == 2
    eventually(lambda: [each["kind"] for each in ledger.json("incidents")] == ["ReleaseRolledBack"])

    # A new cluster is made from the revision too.
    kube.delete("raycluster", cluster)
    eventually(lambda: cluster_name(kube) != cluster and answered(kube) == "v1", PATIENCE)
    consistently(lambda: answered(kube) == "v1" and phases(kube) == ["passed", "restored"], 5)

    kube.apply(release_service("v3", version=VERSION))
    eventually(lambda: phases(kube) == ["passed", "restored", "passed"], PATIENCE)
    assert answered(kube) == "v3"
    assert [name_of(each) for each in kube.list("secret") if "revision" in name_of(each)] == [
        f"ray-revision-slot-{slot}" for slot in range(3)
    ]
    eventually(lambda: all(each["type"] != "Stalled" for each in service(kube)["status"]["conditions"]))
    assert_replays(ledger)
