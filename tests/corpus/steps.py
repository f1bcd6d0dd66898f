"""Steps that several cases take."""

import subprocess

from tests.corpus.workloads import head_group, pod_spec, ray_container
from tests.support.kube import name_of
from tests.support.manifests import sleeping_cluster
from tests.support.ray import head_pod

DELETE_THE_POD = r"[Dd]elete (the|that|those|these|its) (\w+ )?pods?"


def sleeper(*, workers=0, pod=None, **container):
    """A RayCluster whose pods only sleep, for faults that lie in Kubernetes. The arguments change its head."""
    manifest = sleeping_cluster(workers=workers)
    head_group(manifest)["rayStartParams"]["include-dashboard"] = "false"
    pod_spec(head_group(manifest)).update(pod or {})
    ray_container(head_group(manifest)).update(container)
    return manifest


def set_env(group, **variables):
    ray_container(group)["env"] += [{"name": name, "value": str(value)} for name, value in variables.items()]


def scale(scene, replicas, *, kind="raycluster"):
    inside = "/spec/rayClusterConfig" if kind == "rayservice" else "/spec"
    scene.kube.patch(
        kind, "ray", [{"op": "replace", "path": f"{inside}/workerGroupSpecs/0/replicas", "value": replicas}]
    )


def head_container(scene, name=None):
    """The status of the head's Ray container, or of the one with that name."""
    statuses = head_pod(scene.kube)["status"]["containerStatuses"]
    return next(each for each in statuses if each["name"] == (name or "ray-head"))


def replace_pods(scene, manifest, role="head"):
    """Applies a RayCluster's corrected template, and deletes the pods that have the old one."""
    generation = scene.kube.apply(manifest)["metadata"]["generation"]
    scene.wait(lambda: scene.kube.get("raycluster", "ray")["status"]["observedGeneration"] >= generation)
    for pod in scene.kube.pods(f"ray.io/node-type={role}"):
        scene.kube.delete("pod", name_of(pod))


def create_again(scene, manifest):
    scene.kube.delete(manifest["kind"], "ray")
    scene.wait(lambda: not scene.kube.list(manifest["kind"]) and not scene.kube.list("pod"))
    scene.apply(manifest)


def run_command(incident):
    """Runs the command that an incident gives, as it stands. Returns what that printed."""
    done = subprocess.run(incident.command, shell=True, capture_output=True, text=True, timeout=60)
    return done.stdout + done.stderr
