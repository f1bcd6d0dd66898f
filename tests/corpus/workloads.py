"""Manifests for cases. Each Ray object is named "ray". Its pods have the files of `code` at /apps, on PYTHONPATH."""

from textwrap import dedent

import yaml

from tests.support.manifests import ray_cluster, ray_service

QUICK_RAY = "2.41.0"
"""It starts in a fraction of the CPU time of 2.61.0."""


def code(**modules):
    """`code(shop="import ray…")` is /apps/shop.py."""
    data = {f"{name}.py": dedent(source).lstrip() for name, source in modules.items()}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "apps"}, "data": data}


def serve_config(import_path="main:app", *, options=None, **application):
    """One application, "app", at /. `options` are the config's other top-level fields."""
    app = {"name": "app", "route_prefix": "/", "import_path": import_path} | application
    return yaml.safe_dump({"applications": [app]} | (options or {}))


def service(config=None, *, version=QUICK_RAY, workers=0, quick_probes=True):
    """With `quick_probes=False`, the pods get the operator's own probes."""
    manifest = ray_service(version=version, workers=workers, quick_probes=quick_probes)
    manifest["spec"]["serveConfigV2"] = config or serve_config()
    return manifest


def without_rollback(manifest):
    """For a bad edit that is left in force, as it is under KubeRay."""
    manifest["metadata"].setdefault("annotations", {})["rayledger.io/auto-rollback"] = "false"
    return manifest


def cluster(*, version=QUICK_RAY, workers=0, quick_probes=True):
    return ray_cluster(version=version, workers=workers, quick_probes=quick_probes)


def job(entrypoint="python /apps/main.py", *, version=QUICK_RAY, workers=0, quick_probes=True, **spec):
    """HTTPMode saves the cost of a submitter's pod. Pass `submissionMode="K8sJobMode"` where that pod matters."""
    own = cluster(version=version, workers=workers, quick_probes=quick_probes)["spec"]
    spec = {"entrypoint": entrypoint, "submissionMode": "HTTPMode", "rayClusterSpec": own} | spec
    return {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": "ray"}, "spec": spec}


def cluster_spec(manifest):
    spec = manifest["spec"]
    return spec.get("rayClusterConfig") or spec.get("rayClusterSpec") or spec


def head_group(manifest):
    return cluster_spec(manifest)["headGroupSpec"]


def worker_group(manifest):
    return cluster_spec(manifest)["workerGroupSpecs"][0]


def pod_spec(group):
    return group["template"]["spec"]


def ray_container(group):
    return pod_spec(group)["containers"][0]
