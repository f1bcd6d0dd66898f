"""Small Ray manifests. Each call returns a fresh dict that a test may edit."""

import yaml

from tests.support.node import image_name

RAY_VERSION = "2.61.0"
SLEEPER = "local/sleeper:1"
FRUGAL_ENV = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # On a busy machine, actors at Ray's usual niceness of 15 are starved by its own daemons.
    "RAY_worker_niceness": "0",
}
APP = """\
import time

from ray import serve

time.sleep({import_seconds})


@serve.deployment(name="reply", ray_actor_options={{"num_cpus": 0.1}})
class Reply:
    text = {name!r}

    def reconfigure(self, config):
        self.text = config["text"]

    def __call__(self):
        return self.text


app = Reply.bind()
"""


def app_code(*names, **import_seconds):
    """The ConfigMap that every Ray pod mounts: `app_code("hello", slow=30)`. Each app answers with its name."""
    apps = dict.fromkeys(names, 0) | import_seconds or {"hello": 0}
    data = {f"app_{name}.py": APP.format(name=name, import_seconds=seconds) for name, seconds in apps.items()}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "apps"}, "data": data}


def serve_config(*names, text=None):
    """A `serveConfigV2` that serves each app at /NAME. `text` changes their answer without a restart."""
    applications = [{"name": name, "import_path": f"app_{name}:app", "route_prefix": f"/{name}"} for name in names]
    if text is not None:
        for application in applications:
            application["deployments"] = [{"name": "reply", "user_config": {"text": text}}]
    return yaml.safe_dump({"applications": applications})


def ray_cluster(name="ray", *, version=RAY_VERSION, workers=0, quick_probes=True):
    """A head, and a group "small" of `workers` pods."""
    return _resource("RayCluster", name, _ray_spec(version, workers, quick_probes, _raylet_probe()))


def ray_service(name="ray", *, apps=("hello",), version=RAY_VERSION, workers=0, quick_probes=True):
    """Apply it with `app_code(*apps)`."""
    cluster = _ray_spec(version, workers, quick_probes, _http_probe(8000, "/-/healthz"))
    return _resource("RayService", name, {"serveConfigV2": serve_config(*apps), "rayClusterConfig": cluster})


def sleeping_cluster(name="ray", *, workers=0):
    """A RayCluster of real pods that only sleep. Creating /tmp/unready in one makes it unready."""

    def template(container_name):
        container = {
            "name": container_name,
            "image": SLEEPER,
            "resources": _resources("100m", "64Mi"),
            "readinessProbe": {"exec": {"command": ["test", "!", "-e", "/tmp/unready"]}, "periodSeconds": 2},
            "livenessProbe": {"exec": {"command": ["true"]}, "periodSeconds": 3600},
        }
        return {"spec": {"terminationGracePeriodSeconds": 1, "containers": [container]}}

    return _resource(
        "RayCluster", name, _cluster_spec(RAY_VERSION, workers, template("ray-head"), template("ray-worker"))
    )


def _resource(kind, name, spec):
    return {"apiVersion": "ray.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def _ray_spec(version, workers, quick_probes, worker_probe):
    head = _ray_template("ray-head", version, "4Gi", _raylet_probe() if quick_probes else None)
    worker = _ray_template("ray-worker", version, "2Gi", worker_probe if quick_probes else None)
    return _cluster_spec(version, workers, head, worker)


def _cluster_spec(version, workers, head, worker):
    parameters = {"object-store-memory": "80000000"}  # Just above Ray's minimum.
    group = {"groupName": "small", "replicas": workers, "minReplicas": 0, "maxReplicas": max(workers, 10)}
    return {
        "rayVersion": version,
        "headGroupSpec": {"rayStartParams": dict(parameters), "template": head},
        "workerGroupSpecs": [{**group, "rayStartParams": dict(parameters), "template": worker}],
    }


def _ray_template(name, version, memory, probe):
    container = {
        "name": name,
        "image": image_name(version),
        "env": [{"name": key, "value": value} for key, value in {"PYTHONPATH": "/apps", **FRUGAL_ENV}.items()],
        "resources": _resources("1", memory, requested_memory="256Mi"),
        "volumeMounts": [{"name": "apps", "mountPath": "/apps"}],
    }
    if probe:
        container["readinessProbe"] = probe
    volumes = [{"name": "apps", "configMap": {"name": "apps", "optional": True}}]
    return {"spec": {"terminationGracePeriodSeconds": 1, "containers": [container], "volumes": volumes}}


def _resources(cpu, memory, requested_memory=None):
    return {"requests": {"cpu": cpu, "memory": requested_memory or memory}, "limits": {"cpu": cpu, "memory": memory}}


def _raylet_probe():
    return _http_probe(52365, "/api/local_raylet_healthz")


def _http_probe(port, path):
    return {"httpGet": {"port": port, "path": path}, "periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 5}
