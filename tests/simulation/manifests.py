"""The smallest manifests that are valid, since every field costs time in every seed."""

import json

PASSWORD = {"name": "DB_PASSWORD", "value": "correct-horse"}


def template(version):
    return {"spec": {"containers": [{"name": "ray", "image": f"ray:{version}"}]}}


def group(name="small", replicas=1, version="2.61.0", **more):
    return {"groupName": name, "replicas": replicas, "maxReplicas": 4, "template": template(version), **more}


def cluster_spec(*groups, version="2.61.0", **more):
    spec = {"rayVersion": version, "headGroupSpec": {"template": template(version)}, **more}
    return spec | ({"workerGroupSpecs": list(groups)} if groups else {})


def serve_config(*apps):
    applications = [{"name": name, "import_path": f"app_{name}:app", "route_prefix": f"/{name}"} for name in apps]
    return json.dumps({"applications": applications})


def ray_cluster(*groups, name="ray", **spec):
    return {"kind": "RayCluster", "metadata": {"name": name}, "spec": cluster_spec(*groups, **spec)}


def with_secret(cluster):
    cluster["spec"]["headGroupSpec"]["template"]["spec"]["containers"][0]["env"] = [PASSWORD]
    return cluster


def ray_service(*groups, apps=("a",), **cluster):
    spec = {"serveConfigV2": serve_config(*apps), "rayClusterConfig": cluster_spec(*groups, **cluster)}
    return {"kind": "RayService", "metadata": {"name": "ray"}, "spec": spec | {"rayClusterDeletionDelaySeconds": 3}}


def ray_job(name="job", *, seconds=6, code=0, **spec):
    where = {} if "clusterSelector" in spec else {"rayClusterSpec": cluster_spec()}
    fields = {"entrypoint": f"sleep {seconds}; exit {code}"}
    return {"kind": "RayJob", "metadata": {"name": name}, "spec": fields | where | spec}
