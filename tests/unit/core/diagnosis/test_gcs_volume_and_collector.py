"""Heads that lack GCS's volume, and history collectors that fail.

The cluster is a stand-in: each test plays what Kubernetes would do, before and after the advice is followed.
"""

import pytest

from rayledger_core.builders.pods import head_pod
from rayledger_core.diagnosis.context import OwnerContext
from rayledger_core.diagnosis.progress import startup_of
from rayledger_core.diagnosis.timer import Timer
from rayledger_core.masking.outlines import outline
from rayledger_proto.policy import Policy
from tests.support.manifests import ray_cluster
from tests.support.scenes import World, app

UNBOUND = "0/1 nodes are available: pod has unbound immediate PersistentVolumeClaims. preemption: not helpful"
NO_ROCKSDB = """RuntimeError: Failed to start GCS.  Last 1 lines of error files:
[2026-01-01 04:41:12,316 C 9 9] gcs_server.cc:542: Unsupported GCS storage type: rocksdb
"""
NAME = "ray-history-collector"
COLLECTOR = {"image": "collector:1", "env": [{"name": "STORAGE_BACKEND", "value": "s3"}]}
COLLECTOR["env"].append({"name": "S3_REGION", "value": "north"})
MODES = pytest.mark.parametrize("mode", ["observe", "manage"])


def on_volume(**storage):
    return {"gcsFaultToleranceOptions": {"backend": "rocksdb", "storage": storage}}


def mount(world, cluster):
    built = head_pod(world.objects[cluster], Policy(), name="head")["spec"]

    def edit(pod):
        pod["spec"]["volumes"] = built["volumes"]
        pod["spec"]["containers"][0]["volumeMounts"] = built["containers"][0]["volumeMounts"]

    world.change(f"{cluster}-head", edit)


def event(world, about, reason, message):
    fields = {"reason": reason, "message": message, "involvedObject": {"kind": world.objects[about]["kind"]}}
    world.add("Event", f"{about}.{reason}", about, lastTimestamp=world.stamp, **fields)


def waiting_head(mode, message, *, storage_class="ssd", phase="Pending", node="", **storage):
    world = World(mode=mode)
    world.add("RayCluster", "ray", spec=ray_cluster()["spec"] | on_volume(**storage))
    if not storage:
        spec = {"storageClassName": storage_class, "volumeName": "pv-1" * (phase == "Bound")}
        world.add("PersistentVolumeClaim", "ray-gcs-pvc", "ray", spec=spec, status={"phase": phase})
    world.pod("ray", "head", node)
    mount(world, "ray")
    scheduled = {"type": "PodScheduled", "status": str(bool(node)), "message": message}
    status = {"phase": "Pending", "conditions": [scheduled | {"lastTransitionTime": world.stamp}]}
    world.change("ray-head", lambda pod: pod.update(status=status))
    return world


def head_starts(world):
    world.pod("ray", "head")
    mount(world, "ray")
    world.probe("ray")
    world.wait(120)


def only(world, kind):
    assert [each.kind for each in world.open] == [kind]
    return world.open[0]


def waits_for(world):
    return startup_of(OwnerContext(world.view, world.view.objects.get("ray"), Policy(), Timer(world.now))).waits_for


@MODES
def test_creating_the_storage_class_that_a_claim_names(mode):
    world = waiting_head(mode, UNBOUND)
    event(world, "ray-gcs-pvc", "ProvisioningFailed", 'storageclass.storage.k8s.io "ssd" not found')
    world.wait(35)
    incident = only(world, "GcsVolumeUnavailable")
    assert "ray-gcs-pvc names the storage class ssd, which does not exist" in incident.summary
    assert incident.remedy.startswith("Create that StorageClass")
    world.change("ray-gcs-pvc", lambda claim: claim["status"].update(phase="Bound"))
    head_starts(world)
    assert [(each.kind, each.ending) for each in world.incidents] == [("GcsVolumeUnavailable", "recovered")]


@pytest.mark.parametrize(
    ("message", "settings", "words"),
    [
        (UNBOUND, {"storage_class": ""}, "has no storage class"),
        ('persistentvolumeclaim "mine" not found', {"claimName": "mine"}, "mine does not exist"),
        ('persistentvolumeclaim "ray-gcs-pvc" is being deleted', {}, "is being deleted"),
        ("1 node(s) had volume node affinity conflict", {"phase": "Bound"}, "no node with room can reach"),
    ],
)
def test_what_will_not_mend_itself_is_reported_soon(message, settings, words):
    world = waiting_head("observe", message, **settings)
    world.wait(35)
    assert words in only(world, "GcsVolumeUnavailable").summary


def test_provisioning_is_an_ordinary_wait_at_first():
    world = waiting_head("observe", UNBOUND)
    world.wait(280)
    assert not world.incidents
    assert waits_for(world) == "GCS's volume: the claim ray-gcs-pvc has no volume yet from the storage class ssd"
    world.wait(30)
    assert "provisioner" in only(world, "GcsVolumeUnavailable").remedy


def test_a_claim_that_waits_for_its_pod_is_not_blamed_for_a_full_node():
    world = waiting_head("observe", "0/1 nodes are available: 1 Insufficient cpu.")
    world.wait(35)
    only(world, "PodUnschedulable")


def test_a_volume_is_given_time_to_move_between_nodes():
    world = waiting_head("observe", "", phase="Bound", node="node-2")
    message = 'Multi-Attach error for volume "pv-1" Volume is already exclusively attached to one node'
    event(world, "ray-head", "FailedAttachVolume", message)
    world.wait(100)
    assert not world.incidents
    world.wait(30)
    assert "Do not delete the claim" in only(world, "GcsVolumeUnavailable").remedy


def test_kuberays_warning_about_a_claim_is_no_refusal():
    world = World()
    world.add("RayCluster", "ray", spec=ray_cluster(workers=1)["spec"] | on_volume(size="2Gi"))
    world.pod("ray", "head")
    event(world, "ray", "FailedToCreatePVC", "GCS storage PVC ml/ray-gcs-pvc already exists")
    world.wait(20)
    assert not world.incidents


@MODES
def test_an_upgrade_whose_clusters_share_a_claim(mode):
    world = World(mode=mode).serve(**on_volume(claimName="one"))
    mount(world, "chat-a")
    world.change("chat", lambda service: service["spec"]["rayClusterConfig"].update(rayVersion="2.62.0"), spec=True)
    world.roll_out()
    mount(world, "chat-b")
    if mode == "manage":
        world.delete("chat-b-head")
        world.delete("chat-b-worker")
    for _ in range(3 * (mode == "observe")):
        world.wait(10)
        world.restart("chat-b-head")
    world.wait(15)
    incident = only(world, "GcsVolumeUnavailable")
    assert (incident.severity, incident.summary) == ("warning", "The store on claim one is in use by chat-a.")
    assert "Remove spec.rayClusterConfig.gcsFaultToleranceOptions.storage.claimName" in incident.remedy
    assert world.ref("chat-b") in incident.affected


def test_a_cluster_is_looked_at_again_when_the_store_is_given_up():
    world = World(mode="manage")
    for name in ("first", "second"):
        world.add("RayCluster", name, spec=ray_cluster()["spec"] | on_volume(claimName="one"))
    world.pod("first", "head")
    mount(world, "first")
    world.wait(15)
    assert "delete raycluster/first" in only(world, "GcsVolumeUnavailable").remedy
    world.delete("first")
    world.delete("first-head")
    world.wait(60)
    assert only(world, "GcsVolumeUnavailable").awaits_recovery


def test_a_head_that_comes_back_empty_is_not_blamed_on_redis():
    world = World().serve(**on_volume())
    world.restart("chat-a-head")
    world.probe()
    world.wait(30)
    incident = next(each for each in world.open if each.kind == "HeadStateLost")
    assert "claim" in incident.prevention
    assert "Redis" not in incident.model_dump_json()


@pytest.mark.parametrize("form", [str, outline])
@pytest.mark.parametrize(
    "log",
    [
        "Check failed: status.ok() Failed to open RocksDB at /data/gcs: IO error: No space left on device",
        "PermissionError: [Errno 13] Permission denied: '/data/gcs/session_name.tmp'",
    ],
)
def test_a_head_that_cannot_use_its_volume(log, form):
    world = World(capture_logs=True).serve(**on_volume())
    world.restart("chat-a-head", log=form(log))
    incident = only(world, "GcsStoreFault")
    assert "claim chat-a-gcs-pvc" in incident.summary
    assert "Redis" not in incident.model_dump_json()


@pytest.mark.parametrize(
    ("version", "log"), [("2.41.0", None), ("nightly", NO_ROCKSDB), ("nightly", outline(NO_ROCKSDB))]
)
def test_a_ray_without_rocksdb(version, log):
    spec = ray_cluster(version=version)["spec"] | on_volume()
    world = World(capture_logs=True)
    world.add("RayCluster", "ray", spec=spec)
    world.pod("ray", "head")
    for _ in range(3):
        world.wait(10)
        world.restart("ray-head", log=log)
    assert "which Ray has only from 2.57.0" in only(world, "PodCannotStart").summary


def collected(restart_policy="Always"):
    world = World(capture_logs=True).serve(historyServerOptions={"collectorOptions": COLLECTOR})

    def add(pod):
        pod["spec"]["restartPolicy"] = restart_policy
        pod["spec"]["containers"].append({"name": NAME, "image": "collector:1"})
        pod["status"]["containerStatuses"].append({"name": NAME, "restartCount": 0, **running(world)})

    world.change("chat-a-worker", add)
    return world


def running(world):
    return {"ready": True, "state": {"running": {"startedAt": world.stamp}}}


def set_collector(world, **status):
    def edit(pod):
        pod["status"]["containerStatuses"][1].update(status)
        pod["status"]["conditions"][0].update(status=str(status["ready"]), lastTransitionTime=world.stamp)

    world.change("chat-a-worker", edit)


def exits(world, run, reason="Error"):
    started = world.stamp
    world.wait(5)
    ended = {"terminated": {"exitCode": 2, "reason": reason, "startedAt": started, "finishedAt": world.stamp}}
    set_collector(world, ready=False, state=ended, restartCount=run)
    world.wait(10)


def test_correcting_the_settings_of_a_collector_that_keeps_exiting():
    world = collected()
    exits(world, 0)
    assert not world.incidents
    for run in (1, 2, 3):
        exits(world, run)
    world.wait(120)
    incident = only(world, "CollectorFailing")
    assert incident.summary == "The history collector keeps exiting with code 2."
    assert "spec.rayClusterConfig.historyServerOptions.collectorOptions.env" in incident.remedy
    world.delete("chat-a-worker")
    world.pod("chat-a", "worker", name="chat-a-next")
    world.probe(hello=app())
    world.wait(300)
    assert ("CollectorFailing", "recovered") in [(each.kind, each.ending) for each in world.incidents]
    assert not world.open


def test_a_collector_that_the_runtime_cannot_start():
    world = collected()
    for run in range(3):
        world.wait(10)
        end = {"exitCode": 128, "reason": "StartError", "startedAt": "1970-01-01T00:00:00Z", "finishedAt": world.stamp}
        set_collector(world, ready=False, state={"terminated": end}, restartCount=run)
    assert "code 128" in only(world, "CollectorFailing").summary


def test_a_collector_that_nothing_restarts_is_reported_at_once_and_its_pod_is_not_dead():
    world = collected("Never")
    exits(world, 0)
    incident = only(world, "CollectorFailing")
    assert "must then be deleted" in incident.remedy
    assert incident.command.endswith(f"-c {NAME}")
    assert not world.view.objects.get("chat-a-worker").dead


def test_a_collector_that_empties_the_service_is_the_root_cause():
    world = collected("Never")
    exits(world, 0)
    world.endpoints(0)
    world.wait(60)
    assert only(world, "CollectorFailing").severity == "critical"


def test_its_memory_and_image_are_found_in_its_own_field():
    world = collected()
    exits(world, 0, "OOMKilled")
    assert "historyServerOptions.collectorOptions.resources" in only(world, "OutOfMemory").remedy
    world = collected()
    set_collector(world, ready=False, state={"waiting": {"reason": "ImagePullBackOff"}})
    world.wait(15)
    assert "historyServerOptions.collectorOptions" in only(world, "PodCannotStart").remedy


@pytest.mark.parametrize(
    ("policy", "code", "dead"), [("OnFailure", 0, True), ("OnFailure", 1, False), ("Never", 1, True)]
)
def test_a_collector_does_not_keep_a_pod_alive_in_which_ray_has_ended(policy, code, dead):
    world = collected(policy)
    ended = {"terminated": {"exitCode": code}}
    world.change("chat-a-worker", lambda pod: pod["status"]["containerStatuses"][0].update(state=ended))
    assert world.view.objects.get("chat-a-worker").dead is dead
