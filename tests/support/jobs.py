"""RayJobs whose every run leaves a line in a file on the node."""

from tests.support.manifests import ray_cluster
from tests.support.serving import PATIENCE
from tests.support.waiting import eventually

RUN = "echo run >>/runs/$RUN_FILE"
UNTIL_RELEASED = "until [ -e /runs/$RUN_FILE.release ]; do sleep 0.2; done"


def cluster_with(folder, name="ray"):
    """A head that has `folder` at /runs."""
    cluster = ray_cluster(name)
    pod = cluster["spec"]["headGroupSpec"]["template"]["spec"]
    pod["volumes"].append({"name": "runs", "hostPath": {"path": str(folder)}})
    pod["containers"][0]["volumeMounts"].append({"name": "runs", "mountPath": "/runs"})
    return cluster


def ray_job(name, entrypoint, *, mode="K8sJobMode", folder=None, **spec):
    """With a `folder`, it has a cluster of its own. Otherwise it selects the one named "ray"."""
    where = (
        {"rayClusterSpec": cluster_with(folder)["spec"]} if folder else {"clusterSelector": {"ray.io/cluster": "ray"}}
    )
    fields = {"entrypoint": entrypoint, "submissionMode": mode, "runtimeEnvYAML": f"env_vars: {{RUN_FILE: {name}}}"}
    return {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": name}, "spec": fields | where | spec}


def runs(folder, name):
    return len((folder / name).read_text().splitlines()) if (folder / name).exists() else 0


def release(folder, name):
    (folder / f"{name}.release").touch()


def job_status(kube, name):
    return kube.get("rayjob", name).get("status", {})


def await_status(kube, name, **fields):
    def reached():
        status = job_status(kube, name)
        assert fields.items() <= status.items(), {
            key: value for key, value in status.items() if key != "rayClusterStatus"
        }
        return status

    return eventually(reached, PATIENCE, interval=0.5)


def submitter_pods(kube, name):
    return sorted(kube.list("pod", f"job-name={name}"), key=lambda pod: pod["metadata"]["creationTimestamp"])
