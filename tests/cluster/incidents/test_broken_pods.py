"""Many clusters side by side, each broken in its own way. None needs Ray to run, so they cost little."""

import pytest

from tests.support.kube import name_of
from tests.support.manifests import ray_cluster, sleeping_cluster
from tests.support.waiting import eventually


def head(cluster):
    return cluster["spec"]["headGroupSpec"]["template"]["spec"]


def broken(name, pod=None, **container):
    cluster = sleeping_cluster(name)
    head(cluster).update(pod or {})
    head(cluster)["containers"][0].update(container)
    return cluster


def running(script):
    """Operators leave a command alone if it mentions `ray start`."""
    return {"command": ["sh", "-c", f"{script} # ray start"]}


def born_broken():
    secret = {"name": "MODEL", "valueFrom": {"secretKeyRef": {"name": "absent", "key": "model"}}}
    widgets = {"limits": {"example.com/widget": "1"}}
    scratch = {"volumes": [{"name": "scratch", "emptyDir": {"sizeLimit": "1Mi"}}]}
    fill = running("dd if=/dev/zero of=/scratch/spill bs=1M count=4; exec sleep infinity")
    liveness = {"exec": {"command": ["sh", "-c", "curl localhost"]}, "periodSeconds": 2, "failureThreshold": 2}
    invalid, autoscaled = sleeping_cluster("invalid"), sleeping_cluster("autoscaled")
    invalid["spec"]["workerGroupSpecs"][0].update(minReplicas=5, maxReplicas=2)
    crash = {"command": ["sh", "-c"], "args": ["echo 'HTTPError: 403 Client Error: Forbidden'; exit 1"]}
    autoscaled["spec"].update(enableInTreeAutoscaling=True, autoscalerOptions=crash)
    return [
        broken("no-image", image="local/absent:1", imagePullPolicy="Never"),
        broken("no-secret", env=[secret]),
        broken("no-ray", **running("rai --head")),
        broken("too-big", resources={"limits": {"cpu": "500"}}),
        broken("over-quota", resources=widgets),
        broken("hungry", **running("exec tail /dev/zero")),
        broken("spilling", scratch, volumeMounts=[{"name": "scratch", "mountPath": "/scratch"}], **fill),
        broken("bad-probe", livenessProbe=liveness),
        invalid,
        autoscaled,
    ]


def without_redis():
    cluster = ray_cluster("no-redis")
    cluster["spec"] |= {
        "authOptions": {"mode": "token"},
        "gcsFaultToleranceOptions": {"redisAddress": "127.0.0.1:6390"},
    }
    head(cluster)["containers"][0]["env"].append({"name": "RAY_redis_db_connect_retries", "value": "2"})
    return cluster


def quota():
    spec = {"hard": {"requests.example.com/widget": "0"}}
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "widgets"}, "spec": spec}


def set_replicas(kube, name, replicas, manager):
    patch = [{"op": "replace", "path": "/spec/workerGroupSpecs/0/replicas", "value": replicas}]
    headers = {"Content-Type": "application/json-patch+json"}
    kube.request("PATCH", kube.path("raycluster", name), patch, headers=headers, fieldManager=manager)


def ready_pods(kube, name, count):
    return eventually(lambda: len(pods := kube.pods(f"ray.io/cluster={name}", ready=True)) == count and pods, 120)


def break_running_clusters(kube):
    for _ in range(3):
        set_replicas(kube, "fought-over", 1, "autoscaler")
        set_replicas(kube, "fought-over", 0, "gitops")
    kube.delete("raycluster", "undying")
    ready_pods(kube, "edited", 2)
    memory = "/spec/headGroupSpec/template/spec/containers/0/resources/limits/memory"
    edits = [{"op": "replace", "path": memory, "value": "96Mi"}, {"op": "remove", "path": "/spec/workerGroupSpecs/0"}]
    kube.patch("raycluster", "edited", edits)
    kube.delete("pod", name_of(ready_pods(kube, "beheaded", 1)[0]))


@pytest.mark.full
def test_broken_pods(kube, scene, operator, ray_image):
    here = scene(operator)
    kube.apply(quota())
    eventually(lambda: kube.get("resourcequota", "widgets")["status"]["used"])
    undying = sleeping_cluster("undying")
    undying["metadata"]["finalizers"] = ["example.com/backup"]
    sound = [sleeping_cluster("fought-over"), sleeping_cluster("edited", workers=1), sleeping_cluster("beheaded")]
    kube.apply(*born_broken(), *sound, undying)
    if operator == "kuberay":
        ray_image("2.61.0")
        kube.apply(ray_cluster("no-token", version="2.61.0"), without_redis())
    break_running_clusters(kube)

    here.expect("no-image", "PodCannotStart", "local/absent:1")
    here.expect("no-secret", "PodCannotStart", "secret .*absent.* not found")
    here.expect("no-ray", "PodCannotStart", "rai: not found")
    here.expect("too-big", "PodUnschedulable", "Insufficient cpu")
    here.expect("over-quota", "CreateRejected", "exceeded quota")
    here.expect("hungry", "OutOfMemory", "limit 64Mi")
    here.expect("bad-probe", "ProbeFault", "curl: not found")
    here.expect("invalid", "InvalidSpec", "minReplicas")
    here.expect("autoscaled", "AutoscalerStalled", "403")
    here.expect("fought-over", "ReplicasFight", "autoscaler and gitops")
    here.expect("undying", "CleanupStuck", "example.com/backup")
    here.expect("edited", "SpecNotApplied", "96Mi")
    here.expect("beheaded", "HeadStateLost", "was deleted", ending="recovered")
    here.expect("spilling", "PodEvicted", "scratch", timeout=120)
    # A pod that only sleeps has no dashboard.
    here.expect(None, "DashboardUnreachable", shared=True)
    if operator == "kuberay":
        here.expect("edited", "SpecNotApplied", "left 1 pod behind")
        here.expect("no-token", "PodCannotStart", "auth token")
        here.expect("no-redis", "GcsStoreFault", "Redis")

    kube.delete("raycluster", "no-image")
    kube.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "absent"}, "stringData": {"model": "m"}})
    here.expect("no-image", "PodCannotStart", ending="deleted")
    here.expect("no-secret", "PodCannotStart", ending="recovered")
    assert "local/absent:1" in here.ledger.cli("why", "raycluster/no-image")
    assert not [each for each in here.incidents() if each.severity == "critical"]
    here.conclude()
