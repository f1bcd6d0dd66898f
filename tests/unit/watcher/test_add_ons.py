"""What is recorded of the objects of add-ons."""

import pytest

from rayledger_core.ray.kinds import KINDS, KUEUE_WORKLOAD, PLUGINS_POD_GROUP, VOLCANO_POD_GROUP
from tests.support.manifests import ray_cluster
from tests.unit.watcher.test_transform import live, transformer

OWNER = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "uid": "RayCluster"}


def child(kind, version=1, owner=OWNER | {"controller": True}, annotations=None, **body):
    return live(KINDS[kind].type_meta | body, version, ownerReferences=[owner], annotations=annotations or {})


@pytest.mark.parametrize(
    ("kind", "owner"), [(VOLCANO_POD_GROUP, OWNER | {"controller": True}), (PLUGINS_POD_GROUP, OWNER)]
)
def test_kuberays_pod_groups_have_no_labels_and_are_known_by_their_owner(kind, owner):
    [observed] = transformer().observe("added", child(kind, owner=owner))
    assert (observed.ref.kind, observed.owner_uid, observed.body["kind"]) == (kind, "RayCluster", "PodGroup")
    assert transformer().observe("added", child(kind, owner=owner | {"apiVersion": "batch/v1"})) == []


def test_volcanos_heartbeat_is_no_change():
    def group(version, message):
        condition = {
            "type": "Unschedulable",
            "message": message,
            "transitionID": version,
            "lastTransitionTime": version,
        }
        found = child(VOLCANO_POD_GROUP, version, status={"conditions": [condition]})
        return found | {"metadata": found["metadata"] | {"generation": version}}

    watcher = transformer()
    assert [len(watcher.observe("modified", group(*each))) for each in enumerate(["3/3", "3/3", "2/3"])] == [1, 0, 1]


def test_a_workload_is_recorded_without_its_pod_templates():
    spec = {"queueName": "gpus", "podSets": [{"name": "head", "count": 1, "template": {"spec": {}}}]}
    [observed] = transformer().observe("added", child(KUEUE_WORKLOAD, spec=spec))
    assert observed.body["spec"] == {"queueName": "gpus", "podSets": [{"name": "head", "count": 1}]}


def test_a_workload_is_recorded_without_the_message_of_its_job():
    quota = {"type": "QuotaReserved", "status": "True", "message": "Quota reserved in ClusterQueue gpus"}
    finished = {"type": "Finished", "status": "True", "reason": "Failed"}
    conditions = [quota, finished | {"message": "last available logs: ValueError: zq7 was printed"}]
    [observed] = transformer().observe("added", child(KUEUE_WORKLOAD, status={"conditions": conditions}))
    assert observed.body["status"]["conditions"] == [quota, finished]


def test_a_routes_key_and_header_values_are_masked():
    header = {"name": "X-Origin-Verify", "action": {"type": "Set", "set": {"value": "zq7hunter2"}}}
    spec = {"tls": {"termination": "edge", "key": "zq7key"}, "httpHeaders": {"actions": {"request": [header]}}}
    [observed] = transformer().observe("added", child("Route", spec=spec))
    assert "zq7" not in observed.model_dump_json() and observed.body["spec"]["tls"]["termination"] == "edge"


@pytest.mark.parametrize("mask", ["secrets", "all"])
def test_a_certificate_keeps_all_but_its_keystores_password(mask):
    plain = {"secretName": "ray-ca-secret-0a1b2c3d", "privateKey": {"algorithm": "RSA", "size": 4096}, "isCA": True}
    spec = plain | {"keystores": {"jks": {"password": "zq7hunter2"}}}
    [observed] = transformer(mask=mask).observe("added", child("Certificate", spec=spec))
    assert "zq7" not in observed.model_dump_json() and plain.items() <= observed.body["spec"].items()


@pytest.mark.parametrize("kind", ["Route", VOLCANO_POD_GROUP])
def test_log_data_in_annotations_that_kuberay_copied_is_left_out(kind):
    annotations = {"rayledger.io/serve": '{"rejected": {"message": "ValueError: zq7 was printed"}}'}
    [observed] = transformer().observe("added", child(kind, annotations=annotations))
    assert "zq7" not in observed.model_dump_json()


def test_events_about_a_claim_are_no_log_data():
    watcher, message = transformer(), 'storageclass.storage.k8s.io "fast" not found'
    watcher.observe("added", live(ray_cluster()))
    watcher.observe("added", child("PersistentVolumeClaim"))
    about = {"kind": "PersistentVolumeClaim", "uid": "PersistentVolumeClaim"}
    event = {"kind": "Event", "involvedObject": about, "reason": "ProvisioningFailed", "message": message}
    assert [each.body["message"] for each in watcher.observe("added", live(event))] == [message]
