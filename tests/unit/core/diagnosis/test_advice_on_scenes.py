"""Follows the advice for faults that need KubeRay, a second node or ten minutes of waiting.

The cluster here is a stand-in: each test plays what Kubernetes, KubeRay and Ray would do once the advice is followed.
"""

import copy

import pytest

from rayledger_core.diagnosis.kinds import INCIDENT_KINDS
from rayledger_core.ray.spec_hashes import fingerprints
from rayledger_proto.jobs import JobProbed, JobState
from rayledger_proto.observations import ObjectObserved
from rayledger_proto.probes import ContainerCaptured
from tests.support.manifests import ray_cluster, serve_config
from tests.support.scenes import World, app

OPERATOR = {"app.kubernetes.io/component": "kuberay-operator"}


def advised(world, kind, *words):
    assert [each.kind for each in world.open] == [kind]
    [incident] = world.open
    assert all(each in incident.remedy for each in words), incident.remedy
    return incident


def assert_over(world, incident, ending="recovered"):
    assert not world.open
    assert [(each.kind, each.ending) for each in world.incidents] == [(incident.kind, ending)]


def head_of(service):
    return service["spec"]["rayClusterConfig"]["headGroupSpec"]["template"]["spec"]["containers"][0]


def remove_cluster(world, name):
    for each in (name, f"{name}-head-svc", f"{name}-head", f"{name}-worker"):
        world.delete(each)


def promote(world, cluster):
    world.probe(cluster, hello=app())
    world.change("chat-serve-svc", lambda obj: obj["spec"]["selector"].update({"ray.io/cluster": cluster}))
    world.change("chat", lambda obj: obj.update(status={"activeServiceStatus": {"rayClusterName": cluster}}))
    world.probe(cluster, hello=app())


def start_job(world, name, entrypoint, *, received=None, **spec):
    cluster = ray_cluster()["spec"]
    status = {"jobDeploymentStatus": "Running", "jobId": name, "rayClusterName": f"{name}-a", "startTime": world.stamp}
    world.add("RayJob", name, spec={"entrypoint": entrypoint, "rayClusterSpec": cluster} | spec, status=status)
    origin = {"ray.io/originated-from-crd": "RayJob"}
    world.add("RayCluster", f"{name}-a", name, origin, spec=cluster, status={"state": "ready"})
    world.pod(f"{name}-a", "head")
    ray_says(world, name, "RUNNING", received or entrypoint)


def ray_says(world, job, status, entrypoint):
    refs = {"job": world.ref(job), "cluster": world.ref(f"{job}-a"), "head": world.ref(f"{job}-a-head")}
    world.publish(JobProbed(job_id=job, restarts=0, state=JobState(status=status, entrypoint=entrypoint), **refs))


def remove_job(world, name):
    for each in (name, f"{name}-a", f"{name}-a-head"):
        world.delete(each)


def test_deleting_a_lost_node_releases_its_pods():
    world = World()
    world.add("Node", "node-1", status={"conditions": [{"type": "Ready", "status": "True"}]})
    world.serve()
    silent = {"type": "Ready", "status": "Unknown", "lastTransitionTime": world.stamp}
    world.change("node-1", lambda node: node["status"].update(conditions=[silent]))
    world.endpoints(0)
    world.fail_probe()
    world.wait(60)
    incident = advised(world, "NodeLost", "Wait for the pods to be replaced", "deleting it")

    for name in ("node-1", "chat-a-head", "chat-a-worker"):
        world.delete(name)
    for role in ("head", "worker"):
        world.pod("chat-a", role, "node-2", f"new-{role}")
    world.endpoints(1)
    world.probe(hello=app())
    world.wait(60)
    assert_over(world, incident)


def test_removing_the_object_that_crashes_the_operator():
    world = World(capture_logs=True).serve()
    world.add("RayCluster", "poison", spec=ray_cluster()["spec"], status={"state": "ready"})
    running = {"name": "main", "ready": True, "restartCount": 0, "state": {"running": {"startedAt": world.stamp}}}
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": world.stamp}
    status = {"phase": "Running", "conditions": [ready], "containerStatuses": [running]}
    spec = {"nodeName": "node-1", "containers": [{"name": "main"}]}
    world.add("Pod", "operator", labels=OPERATOR, spec=spec, status=status)
    for _ in range(3):
        world.wait(10)
        world.restart("operator", 2)
    log = 'ERROR {"RayCluster": {"name":"poison","namespace":"ml"}}\npanic: assignment to entry in nil map'
    run = {"container": "main", "run": 2, "state": "terminated", "finished_at": world.now}
    world.publish(ContainerCaptured(pod=world.ref("operator"), log=log, **run))
    incident = advised(world, "OperatorDegraded", "remove RayCluster ml/poison")

    world.delete("poison")
    world.wait(120)
    assert_over(world, incident)


def test_letting_a_rollout_finish_after_its_config_reached_the_old_cluster():
    def release(service):
        head_of(service)["image"] = "new:1"
        service["spec"]["serveConfigV2"] = serve_config("hello", text="2")

    world = World().serve()
    world.probe(hello=app(import_path="old:app"))
    world.change("chat", release, spec=True)
    world.roll_out()
    world.probe(hello=app("DEPLOY_FAILED", running=0, deployment="DEPLOY_FAILED", import_path="new:app"))
    incident = advised(world, "UpgradeCrossTalk", "Let the rollout finish")

    promote(world, "chat-b")
    remove_cluster(world, "chat-a")
    world.wait(60)
    assert_over(world, incident)


def test_leaving_the_replica_count_to_one_writer():
    def scale(manager, replicas):
        cluster = world.objects["chat-a"]
        cluster["spec"]["workerGroupSpecs"][0]["replicas"] = replicas
        cluster["metadata"]["generation"] += 1
        observed = {"ref": world.ref("chat-a"), "version": "1", "owner_uid": "chat", "body": copy.deepcopy(cluster)}
        world.publish(
            ObjectObserved(change="modified", manager=manager, fingerprints=fingerprints(cluster), **observed)
        )
        world.wait(60)

    world = World().serve(enableInTreeAutoscaling=True)
    for _ in range(3):
        scale("autoscaler", 2)
        scale("gitops", 1)
    incident = advised(world, "ReplicasFight", "take `replicas` out of the manifest")

    for replicas in (2, 3, 2, 1) * 3:
        scale("autoscaler", replicas)
    assert_over(world, incident)


def test_putting_a_mangled_entrypoint_in_a_script():
    world = World()
    start_job(world, "split", "echo one; echo two", received="echo one")
    incident = advised(world, "EntrypointMangled", "Put the command in a script", "create the job again")

    remove_job(world, "split")
    start_job(world, "whole", "sh both.sh")
    world.wait(60)
    assert_over(world, incident, "deleted")


def test_asking_ray_about_a_job_whose_submitter_ended():
    world = World()
    start_job(world, "train", "python train.py")
    world.wait(60)
    failed = {"jobDeploymentStatus": "Failed", "reason": "SubmissionFailed", "failed": 1, "endTime": world.stamp}
    world.change("train", lambda job: job["status"].update(failed))
    world.wait(10)
    advised(world, "SubmitterMisread", "Ask Ray how the job ended before running it again")

    ray_says(world, "train", "SUCCEEDED", "python train.py")
    incident = advised(world, "SubmitterMisread")
    assert "SUCCEEDED" in incident.summary
    remove_job(world, "train")
    assert_over(world, incident, "deleted")


def test_reporting_a_rule_that_raises_and_running_the_fix(monkeypatch):
    def raising(*_):
        raise KeyError("replicas")

    world = World().serve()
    with monkeypatch.context() as patched:
        patched.setattr(INCIDENT_KINDS["OperatorDegraded"].global_rules[0], "check", raising)
        world.probe(hello=app())
        incident = advised(world, "DiagnosisFailed", "Report the error", "Until it is fixed")
        assert "KeyError" in incident.cause[0].output

    world.probe(hello=app())
    assert_over(world, incident)


def test_mending_the_first_suspect_of_an_outage_that_no_kind_fits():
    world = World(capture_logs=True).serve()
    world.restart("chat-a-worker", log="OSError: [Errno 28] No space left on device: '/tmp/ray/spill'")
    world.probe(hello=app("UNHEALTHY", running=0, deployment="UNHEALTHY"))
    world.wait(30)
    incident = advised(world, "ServeRegressed", "Give the volume more room")

    world.probe(hello=app())
    world.wait(60)
    assert_over(world, incident)


def test_mending_the_sidecar_that_is_the_first_suspect_for_an_unready_pod():
    def set_sidecar(pod, *, ready):
        pod["spec"]["containers"][1:] = [{"name": "mesh"}]
        pod["status"]["containerStatuses"][1:] = [{"name": "mesh", "ready": ready, "state": running}]
        pod["status"]["conditions"] = [{"type": "Ready", "status": str(ready), "lastTransitionTime": world.stamp}]

    world = World()
    running = {"running": {"startedAt": world.stamp}}
    world.add("RayCluster", "chat-a", spec=ray_cluster(workers=1)["spec"], status={"state": "ready"})
    for role in ("head", "worker"):
        world.pod("chat-a", role)
    world.probe(extra={"serve": None})
    world.change("chat-a-worker", lambda pod: set_sidecar(pod, ready=False))
    world.wait(120)
    incident = advised(world, "Unexplained", "make container mesh run and pass its readiness probe")

    world.change("chat-a-worker", lambda pod: set_sidecar(pod, ready=True))
    world.wait(60)
    assert_over(world, incident)


@pytest.mark.parametrize(
    ("kind", "advice", "ending"),
    [
        ("OutOfMemory", "Raise the memory limit", (137, "OOMKilled")),
        ("ProbeFault", "write a probe", (0, "Completed")),
    ],
)
def test_crashes_that_an_edit_has_mended_do_not_come_back_as_another_kind(kind, advice, ending):
    def mend(cluster):
        container = cluster["spec"]["headGroupSpec"]["template"]["spec"]["containers"][0]
        container.update(resources={"limits": {"memory": "9Gi"}}, livenessProbe={"exec": {"command": ["true"]}})

    world = World()
    world.add("RayCluster", "chat-a", spec=ray_cluster()["spec"], status={"state": "ready"})
    world.pod("chat-a", "head")
    said = {"Unhealthy": "Liveness probe failed: sh: curl: not found", "Killing": "Container ray failed liveness probe"}
    for count in range(1, 5):
        world.wait(20)
        for reason, message in said.items() if kind == "ProbeFault" else ():
            world.add("Event", f"{reason}-{count}", "chat-a-head", reason=reason, message=message)
        world.restart("chat-a-head", *ending)
    incident = advised(world, kind, advice, "delete the pod")

    world.wait(1)
    world.change("chat-a", mend, spec=True)
    world.delete("chat-a-head")
    world.pod("chat-a", "head", name="mended")
    world.probe(extra={"serve": None})
    world.wait(120)
    assert_over(world, incident)
