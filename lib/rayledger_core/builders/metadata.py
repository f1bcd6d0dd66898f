"""Ownership, and the labels and annotations that children carry."""

from rayledger_core.kube import nested
from rayledger_core.ray import labels, names
from rayledger_core.ray.kinds import KINDS
from rayledger_core.ray.model import ClusterSpec
from rayledger_proto.base import Json
from rayledger_proto.policy import Policy

# Argo CD, Helm and similar tools treat an object with these keys as theirs, and would prune it or report drift.
_TRACKING = (
    "kubectl.kubernetes.io/last-applied-configuration",
    "argocd.argoproj.io/",
    "meta.helm.sh/",
    "helm.sh/hook",
    "helm.sh/resource-policy",
    "helm.toolkit.fluxcd.io/",
    "kustomize.toolkit.fluxcd.io/",
    "kapp.k14s.io/",
    "applyset.kubernetes.io/",
    "config.k8s.io/owning-inventory",
)


def child(
    owner: Json, kind: str, name: str, child_labels: dict[str, str], annotations: dict[str, str] | None = None
) -> Json:
    """An empty object that `owner` controls."""
    reference = {
        "apiVersion": "ray.io/v1",
        "kind": owner.get("kind", "RayCluster"),
        "name": names.of(owner),
        "uid": nested.string(owner, "metadata", "uid"),
        "controller": True,
        "blockOwnerDeletion": True,
    }
    metadata = {
        "name": name,
        "namespace": names.namespace(owner),
        "labels": child_labels,
        "ownerReferences": [reference],
    }
    if annotations:
        metadata["annotations"] = annotations
    return {**KINDS[kind].type_meta, "metadata": metadata}


def inheritable(owner: Json, field: str) -> dict[str, str]:
    """The owner's `labels` or `annotations`, without those that apply only to the owner itself."""
    entries = nested.strings(owner, "metadata", field)
    return {key: value for key, value in entries.items() if not key.startswith((*_TRACKING, labels.PREFIX))}


def cluster_labels(cluster: Json) -> dict[str, str]:
    return {labels.CLUSTER: names.of(cluster), **labels.APP}


def origin_labels(owner: Json) -> dict[str, str]:
    return {labels.ORIGIN_NAME: names.of(owner), labels.ORIGIN_KIND: owner.get("kind", "RayCluster")}


def user_labels(group_spec: Json, policy: Policy) -> dict[str, str]:
    template = nested.strings(group_spec, "template", "metadata", "labels")
    return policy.pod_defaults.labels | template | nested.strings(group_spec, "labels")


def head_selector(cluster: Json, policy: Policy) -> dict[str, str]:
    """The labels that the head pod always carries, so that no template can detach it from its Service."""
    chosen = labels.APP | user_labels(ClusterSpec.at(cluster, "spec").head, policy)
    return cluster_labels(cluster) | {
        labels.NODE_TYPE: labels.HEAD,
        labels.IDENTIFIER: names.identifier(names.of(cluster), labels.HEAD),
        labels.APP_NAME: chosen[labels.APP_NAME],
    }


def head_labels(cluster: Json, policy: Policy) -> dict[str, str]:
    """The labels by which Services and operators find the head pod."""
    return head_selector(cluster, policy) | {labels.GROUP: labels.HEAD_GROUP, labels.IS_RAY_NODE: "yes"}
