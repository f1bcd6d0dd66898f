"""Edits the RayCluster named "ray", and waits for it."""

from tests.support.kube import is_ready, name_of
from tests.support.ray import worker_pods
from tests.support.waiting import eventually

GROUP = "/spec/workerGroupSpecs/0"


def cluster(kube, name="ray"):
    return kube.get("raycluster", name)


def change(kube, path, value):
    kube.patch("raycluster", "ray", [{"op": "add", "path": path, "value": value}])


def workers(kube):
    return {name_of(pod) for pod in worker_pods(kube)}


def await_ready(kube, count):
    def ready():
        live = cluster(kube)
        current = live["status"]["observedGeneration"] == live["metadata"]["generation"]
        return (
            current and is_ready(live) and live["status"].get("readyWorkerReplicas", 0) == count == len(workers(kube))
        )

    eventually(ready)


def fail(kube, pod):
    """Ends a pod as the kubelet does when its deadline passes: phase Failed, and the object stays."""
    kube.patch("pod", name_of(pod), {"spec": {"activeDeadlineSeconds": 1}})


def annotate(kube, kind, name, **annotations):
    """`rolling_update="1"` sets rayledger.io/rolling-update."""
    ours = {f"rayledger.io/{key.replace('_', '-')}": value for key, value in annotations.items()}
    kube.patch(kind, name, {"metadata": {"annotations": ours}})
