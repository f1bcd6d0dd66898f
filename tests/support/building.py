"""Builds every object that a manifest stands for."""

from rayledger_core.builders import tls
from rayledger_core.builders.auth import token_secret
from rayledger_core.builders.autoscaler import autoscaler_rbac
from rayledger_core.builders.batch_schedulers import pod_group
from rayledger_core.builders.budget import serving_budget
from rayledger_core.builders.cleanup import redis_cleanup_job
from rayledger_core.builders.clusters import service_cluster
from rayledger_core.builders.gcs_volume import claim
from rayledger_core.builders.ingress import cluster_ingress
from rayledger_core.builders.network_policies import network_policies
from rayledger_core.builders.pods import head_pod, worker_pod
from rayledger_core.builders.services import cluster_services, service_head_service, service_serve_service
from rayledger_core.ray import names
from rayledger_core.ray.batch_schedulers import SCHEDULERS
from rayledger_core.ray.model import RayManifest
from rayledger_core.ray.tls import ROLES
from rayledger_proto.policy import Policy
from tests.support.kuberay import kuberay_samples, read_manifests

POLICY = Policy()


def ray_samples():
    """The file name and manifest of each RayCluster and RayService among KubeRay's samples."""
    manifests = ((file.name, manifest) for file in kuberay_samples() for manifest in read_manifests(file))
    return [(name, manifest) for name, manifest in manifests if manifest["kind"] in ("RayCluster", "RayService")]


def stored(manifest, namespace="ml"):
    return manifest | {"metadata": manifest["metadata"] | {"namespace": namespace, "uid": "uid-1"}}


def build_all(owner, policy=POLICY):
    cluster, built = owner, []
    if owner["kind"] == "RayService":
        child = service_cluster(owner, name=f"{names.of(owner)}-bcdfg")
        cluster = stored(child, names.namespace(owner))
        built += [
            child,
            service_head_service(owner, cluster, policy),
            service_serve_service(owner, cluster, policy),
        ]
    built += [
        head_pod(cluster, policy, name=names.head_pod_prefix(names.of(cluster)) + "bcdfg"),
        *(_worker(cluster, group, policy) for group in RayManifest(cluster).cluster_spec.groups),
        *cluster_services(cluster, policy),
        *autoscaler_rbac(cluster),
        cluster_ingress(cluster, policy),
        token_secret(cluster),
        *_of_add_ons(cluster, policy),
        serving_budget(cluster),
        redis_cleanup_job(cluster, policy) if RayManifest(cluster).uses_redis else None,
    ]
    return [each for each in built if each]


def _of_add_ons(cluster, policy):
    spec, scheduler = RayManifest(cluster).cluster_spec, SCHEDULERS.get(policy.batch_scheduler)
    yield from network_policies(cluster, policy)
    if spec.tls:
        yield from tls.issuers(cluster)
        yield from (tls.certificate(cluster, policy, role=role) for role in ROLES)
    if spec.gcs_volume is not None and not spec.gcs_volume.claim_name:
        yield claim(cluster)
    if scheduler and scheduler.pod_group_kind:
        yield pod_group(cluster, cluster, scheduler=scheduler.name)


def _worker(cluster, group, policy):
    name = names.worker_pod_prefix(names.of(cluster), group.name) + "bcdfg"
    place = {"replica_name": f"{group.name}-bcdfg", "host_index": 0} if group.hosts > 1 else {}
    return worker_pod(cluster, policy, name=name, group=group.name, replica_index=0, **place)


def edited(manifest, changes):
    """Sets values at paths such as "spec/workerGroupSpecs/0/replicas". A last step that is a tuple is one key."""
    for path, value in changes.items():
        path, *keys = path if isinstance(path, tuple) else (path,)
        *parents, last = [int(step) if step.isdecimal() else step for step in path.split("/")] + keys
        target = manifest
        for step in parents:
            target = target[step] if isinstance(step, int) else target.setdefault(step, {})
        target[last] = value
    return manifest


HEAD = "spec/headGroupSpec"
GROUP = "spec/workerGroupSpecs/0"
HEAD_RAY = f"{HEAD}/template/spec/containers/0"
WORKER_RAY = f"{GROUP}/template/spec/containers/0"
ANNOTATIONS = "metadata/annotations"


def plain_cluster(changes=None):
    def template():
        container = {
            "name": "ray",
            "image": "rayproject/ray:2.61.0",
            "resources": {"limits": {"cpu": "1", "memory": "1G"}},
        }
        return {"spec": {"containers": [container]}}

    spec = {
        "rayVersion": "2.61.0",
        "headGroupSpec": {"template": template()},
        "workerGroupSpecs": [{"groupName": "small", "replicas": 2, "template": template()}],
    }
    cluster = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": {"name": "ray"}, "spec": spec}
    return edited(stored(cluster), changes or {})


def plain_service(changes=None):
    """The changes are made to the cluster that it wraps."""
    cluster = plain_cluster(changes)
    return cluster | {"kind": "RayService", "spec": {"rayClusterConfig": cluster["spec"]}}


def featureful_cluster():
    """Uses the features that none of the samples does."""
    return plain_cluster(
        {
            (ANNOTATIONS, "rayledger.io/disruption-budget"): "25%",
            (ANNOTATIONS, "ray.io/enable-serve-service"): "true",
            (ANNOTATIONS, "kubernetes.io/ingress.class"): "nginx",
            "spec/enableInTreeAutoscaling": True,
            "spec/autoscalerOptions": {"version": "v2", "env": [{"name": "A", "value": "1"}]},
            "spec/gcsFaultToleranceOptions": {"redisAddress": "redis:6379", "redisPassword": {"value": "hunter2"}},
            f"{HEAD}/enableIngress": True,
            f"{HEAD}/ingressOptions": {"host": "ray.example.com", "tls": [{"secretName": "tls"}]},
            f"{HEAD}/headService": {"spec": {"ports": [{"name": "dashboard", "port": 80}, {"port": 6379}]}},
            f"{HEAD}/rayStartParams": {"resources": '"{\\"a\\": 1}"'},
            f"{HEAD_RAY}/ports": [{"containerPort": 8265, "name": "dashboard"}, {"containerPort": 9000}],
            f"{HEAD_RAY}/volumeMounts": [{"name": "logs", "mountPath": "/tmp/ray"}],
            f"{HEAD}/template/spec/volumes": [{"name": "logs", "emptyDir": {}}],
            f"{GROUP}/numOfHosts": 2,
            f"{GROUP}/labels": {"zone": "a"},
            f"{GROUP}/resources": {"CPU": "2", "special": "4"},
            f"{GROUP}/template/spec/initContainers": [{"name": "prepare", "image": "busybox"}],
            f"{WORKER_RAY}/envFrom": [{"secretRef": {"name": "settings"}}],
            f"{WORKER_RAY}/args": ["echo", "hello"],
        }
    )
