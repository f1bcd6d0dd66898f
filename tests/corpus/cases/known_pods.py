"""Faults that lie in Kubernetes. The pods are real, and sleep in Ray's place."""

from tests.corpus.labels import failure
from tests.corpus.steps import DELETE_THE_POD, head_container, replace_pods, sleeper
from tests.corpus.workloads import head_group, ray_container, worker_group
from tests.support.kube import condition, name_of
from tests.support.ray import head_pod, worker_pods


def before_ray(script):
    """Operators leave a command alone if it mentions `ray start`."""
    return ["sh", "-c", f"{script} && exec ray start"]


def await_waiting(scene, reason):
    scene.wait(lambda: head_container(scene)["state"]["waiting"]["reason"] == reason)


@failure(
    "The head's node selector matches no node.",
    says=[r"schedul|no node", r"selector"],
    kinds=["PodUnschedulable"],
    pages=False,
    advice=["PodUnschedulable"],
)
def selector_matches_no_node(scene):
    scene.apply(sleeper(pod={"nodeSelector": {"pool": "a100"}}))
    scene.wait(lambda: condition(head_pod(scene.kube), "PodScheduled")["reason"] == "Unschedulable")
    scene.verdict(after=30)

    incident = scene.advice("PodUnschedulable", rf"node selector.*{DELETE_THE_POD}")
    replace_pods(scene, sleeper())
    scene.await_head()
    scene.sees_it_go(incident)


@failure(
    "The head's image is not on the node, and may not be pulled.",
    says=[r"local/absent:1"],
    kinds=["PodCannotStart"],
    pages=False,
)
def image_is_missing(scene):
    scene.apply(sleeper(image="local/absent:1", imagePullPolicy="Never"))
    await_waiting(scene, "ErrImageNeverPull")
    scene.verdict(after=20)


@failure(
    "A variable of the head comes from a Secret that does not exist.",
    says=[r"secret", r"model-keys", r"not found|missing|not exist"],
    kinds=["PodCannotStart"],
    pages=False,
    advice=["PodCannotStart"],
)
def secret_is_missing(scene):
    scene.apply(sleeper(env=[{"name": "HUB", "valueFrom": {"secretKeyRef": {"name": "model-keys", "key": "hub"}}}]))
    await_waiting(scene, "CreateContainerConfigError")
    scene.verdict(after=20)

    incident = scene.advice("PodCannotStart", r"Create what the message names")
    scene.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "model-keys"}, "stringData": {"hub": "x"}})
    scene.await_head()
    scene.sees_it_go(incident)


@failure(
    "The namespace's quota allows one pod, so the worker is refused.",
    says=[r"quota", r"pods"],
    kinds=["CreateRejected"],
    pages=False,
    advice=["CreateRejected"],
)
def quota_is_used_up(scene):
    def allow(pods):
        spec = {"hard": {"pods": str(pods)}}
        scene.apply({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team"}, "spec": spec})

    allow(1)
    scene.wait(lambda: scene.kube.get("resourcequota", "team")["status"]["used"])
    scene.apply(sleeper())
    scene.await_head()
    scene.fault_begins()
    scene.apply(sleeper(workers=1))
    scene.verdict(after=25)
    assert not worker_pods(scene.kube)

    incident = scene.advice("CreateRejected", r"Raise the quota")
    allow(2)
    scene.wait(lambda: worker_pods(scene.kube, ready=True))
    scene.sees_it_go(incident)


@failure(
    "A worker group's minReplicas is above its maxReplicas.",
    says=[r"minReplicas", r"maxReplicas"],
    kinds=["InvalidSpec"],
    pages=False,
    advice=["InvalidSpec"],
)
def replica_bounds_cross(scene):
    worker_group(manifest := sleeper()).update(minReplicas=5, maxReplicas=2)
    scene.apply(manifest)
    scene.verdict(after=15)
    assert not scene.kube.pods()

    incident = scene.advice("InvalidSpec", r"Correct that field")
    scene.apply(sleeper())
    scene.await_head()
    scene.sees_it_go(incident)


@failure(
    "The head needs 100 MB to start, and its limit is 64Mi.",
    says=[r"OOMKilled|out of memory", r"64Mi"],
    kinds=["OutOfMemory"],
    pages=False,
    advice=["OutOfMemory"],
)
def limit_too_small_to_start(scene):
    manifest = sleeper(command=before_ray("dd if=/dev/zero of=/dev/null bs=100M count=1"))
    scene.apply(manifest)
    scene.wait(lambda: head_container(scene)["lastState"]["terminated"]["reason"] == "OOMKilled")
    scene.verdict(after=20)

    incident = scene.advice("OutOfMemory", rf"Raise the memory limit.*{DELETE_THE_POD}")
    ray_container(head_group(manifest))["resources"]["limits"]["memory"] = "256Mi"
    replace_pods(scene, manifest)
    scene.await_head()
    scene.sees_it_go(incident)
    assert head_container(scene)["restartCount"] == 0


@failure(
    "The head writes 4 MiB to an emptyDir that is limited to 1Mi, and the kubelet evicts it.",
    says=[r"evict", r"scratch", r"1Mi"],
    kinds=["PodEvicted", "HeadStateLost"],
    pages=False,
    advice=["PodEvicted"],
)
def scratch_volume_overflows(scene):
    def spilling(limit):
        return sleeper(
            pod={"volumes": [{"name": "scratch", "emptyDir": {"sizeLimit": limit}}]},
            volumeMounts=[{"name": "scratch", "mountPath": "/scratch"}],
            command=before_ray("dd if=/dev/zero of=/scratch/spill bs=1M count=4"),
        )

    scene.apply(spilling("1Mi"))
    scene.wait(lambda: scene.kube.events(reason="Evicted"))
    scene.verdict(after=5)

    incident = scene.advice("PodEvicted", r"Raise the limit", or_ended=True)
    replace_pods(scene, spilling("16Mi"))
    head = name_of(scene.await_head())
    scene.sees_it_go(incident)
    assert not scene.kube.events(head, "Evicted")


@failure(
    "The head's liveness probe runs curl, which the image lacks, so the kubelet keeps killing it.",
    says=[r"liveness", r"curl|not found"],
    kinds=["ProbeFault"],
    pages=False,
    advice=["ProbeFault"],
)
def probe_needs_curl(scene):
    probe = {"exec": {"command": ["sh", "-c", "curl localhost"]}, "periodSeconds": 2, "failureThreshold": 2}
    scene.apply(sleeper(livenessProbe=probe))
    scene.wait(lambda: head_container(scene)["restartCount"] >= 2)
    scene.verdict(after=5)

    incident = scene.advice("ProbeFault", rf"Correct the probe.*{DELETE_THE_POD}")
    replace_pods(scene, sleeper(livenessProbe=probe | {"exec": {"command": ["true"]}}))
    scene.await_head()
    scene.sees_it_go(incident)
    assert head_container(scene)["restartCount"] == 0


@failure(
    "A GitOps tool keeps setting replicas back to 0 after an autoscaler has raised it.",
    says=[r"gitops", r"autoscaler", r"replica"],
    kinds=["ReplicasFight"],
    pages=False,
)
def two_writers_of_replicas(scene):
    scene.apply(sleeper())
    scene.await_head()
    scene.fault_begins()
    headers = {"Content-Type": "application/json-patch+json"}
    for manager, replicas in [("autoscaler", 1), ("gitops", 0)] * 3:
        patch = [{"op": "replace", "path": "/spec/workerGroupSpecs/0/replicas", "value": replicas}]
        scene.kube.request("PATCH", scene.kube.path("raycluster", "ray"), patch, headers=headers, fieldManager=manager)
        scene.wait(lambda replicas=replicas: len(worker_pods(scene.kube)) == replicas)
    scene.verdict(after=10)


@failure(
    "A cluster is deleted, and has the finalizer of a backup tool that is no longer installed.",
    says=[r"finalizer", r"example\.com/backup"],
    kinds=["CleanupStuck"],
    pages=False,
    advice=["CleanupStuck"],
)
def finalizer_has_no_controller(scene):
    (manifest := sleeper())["metadata"]["finalizers"] = ["example.com/backup"]
    scene.apply(manifest)
    scene.await_head()
    scene.fault_begins()
    scene.kube.delete("raycluster", "ray")
    scene.verdict(after=40)
    assert scene.kube.get("raycluster", "ray")["metadata"]["deletionTimestamp"]

    incident = scene.advice("CleanupStuck", r"Remove the finalizer")
    scene.kube.patch("raycluster", "ray", {"metadata": {"finalizers": []}})
    scene.wait(lambda: not scene.kube.list("raycluster") and not scene.kube.list("pod"))
    scene.sees_it_go(incident)


@failure(
    "The workers' memory limit is raised in a RayCluster's template, and the running worker keeps the old one.",
    says=[r"memory", r"96Mi", r"worker|small"],
    kinds=["SpecNotApplied"],
    pages=False,
    advice=["SpecNotApplied"],
)
def template_edit_reaches_no_pod(scene):
    def limit():
        [worker] = worker_pods(scene.kube, ready=True)
        return worker["spec"]["containers"][0]["resources"]["limits"]["memory"]

    scene.apply(manifest := sleeper(workers=1))
    scene.wait(limit)
    scene.fault_begins()
    ray_container(worker_group(manifest))["resources"]["limits"]["memory"] = "96Mi"
    scene.apply(manifest)
    scene.verdict(after=35)
    assert limit() == "64Mi"

    incident = scene.advice("SpecNotApplied", r"Delete those workers")
    scene.kube.delete("pod", name_of(worker_pods(scene.kube)[0]))
    scene.wait(lambda: limit() == "96Mi")
    scene.sees_it_go(incident)
