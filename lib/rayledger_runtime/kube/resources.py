"""Where each kind lives in the API."""

from typing import NamedTuple
from urllib.parse import quote


class Resource(NamedTuple):
    api_version: str
    plural: str
    namespaced: bool = True

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural


RESOURCES = {
    "RayCluster": Resource("ray.io/v1", "rayclusters"),
    "RayService": Resource("ray.io/v1", "rayservices"),
    "RayJob": Resource("ray.io/v1", "rayjobs"),
    "RayCronJob": Resource("ray.io/v1", "raycronjobs"),
    "Pod": Resource("v1", "pods"),
    "Service": Resource("v1", "services"),
    "ConfigMap": Resource("v1", "configmaps"),
    "Secret": Resource("v1", "secrets"),
    "ServiceAccount": Resource("v1", "serviceaccounts"),
    "Event": Resource("v1", "events"),
    "Node": Resource("v1", "nodes", namespaced=False),
    "Namespace": Resource("v1", "namespaces", namespaced=False),
    "EndpointSlice": Resource("discovery.k8s.io/v1", "endpointslices"),
    "Job": Resource("batch/v1", "jobs"),
    "Deployment": Resource("apps/v1", "deployments"),
    "Ingress": Resource("networking.k8s.io/v1", "ingresses"),
    "PodDisruptionBudget": Resource("policy/v1", "poddisruptionbudgets"),
    "Role": Resource("rbac.authorization.k8s.io/v1", "roles"),
    "RoleBinding": Resource("rbac.authorization.k8s.io/v1", "rolebindings"),
    "Lease": Resource("coordination.k8s.io/v1", "leases"),
    "CustomResourceDefinition": Resource("apiextensions.k8s.io/v1", "customresourcedefinitions", namespaced=False),
    "TokenReview": Resource("authentication.k8s.io/v1", "tokenreviews", namespaced=False),
    "SubjectAccessReview": Resource("authorization.k8s.io/v1", "subjectaccessreviews", namespaced=False),
    "SelfSubjectAccessReview": Resource("authorization.k8s.io/v1", "selfsubjectaccessreviews", namespaced=False),
}


def path_of(kind: str, namespace: str = "", name: str = "") -> str:
    """Names come from users' manifests, so they are escaped: none can lead to another path."""
    resource = RESOURCES[kind]
    parts = ["/apis" if resource.group else "/api", resource.api_version]
    if namespace and resource.namespaced:
        parts += ["namespaces", _segment(namespace)]
    parts.append(resource.plural)
    if name:
        parts.append(_segment(name))
    return "/".join(parts)


def _segment(name: str) -> str:
    if name in (".", "..") or "/" in name:
        raise ValueError(f"{name!r} is not an object's name")
    return quote(name, safe=":")
