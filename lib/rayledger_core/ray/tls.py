"""What mutual TLS calls its objects, variables and files. The names are KubeRay's."""

from rayledger_core.kube import nested
from rayledger_core.ray import labels, names
from rayledger_core.ray.model import ClusterSpec
from rayledger_proto.base import Json

KINDS = ("Certificate", "Issuer")
AUTHORITY = "ca"
ROLES = (AUTHORITY, labels.HEAD, labels.WORKER)
"""A cluster has one Certificate for each."""
WAIT_CONTAINER = "wait-for-tls-ip-san"
VOLUME = "ray-tls"
FOLDER = "/etc/ray/tls"
VARIABLES = {
    "RAY_USE_TLS": "1",
    "RAY_TLS_SERVER_CERT": f"{FOLDER}/tls.crt",
    "RAY_TLS_SERVER_KEY": f"{FOLDER}/tls.key",
    "RAY_TLS_CA_CERT": f"{FOLDER}/ca.crt",
}
EXPIRES = "rayledger.io/certificate-expires"
"""On a pod: the end of the first certificate that listed its address."""
_ISSUED_FOR = "cert-manager.io/certificate-name"


def self_signed_issuer(cluster_name: str) -> str:
    return f"ray-selfsigned-issuer-{cluster_name}"


def ca_issuer(cluster_name: str) -> str:
    return f"ray-ca-issuer-{cluster_name}"


def certificate(cluster_name: str, role: str) -> str:
    return f"ray-ca-certificate-{cluster_name}" if role == AUTHORITY else f"ray-{role}-cert-{cluster_name}"


def secret(cluster: Json, role: str) -> str:
    """The CA's has part of the UID, so that a later cluster of this name does not trust an earlier one's pods."""
    if role == AUTHORITY:
        return f"{names.of(cluster)}-ca-secret-{nested.string(cluster, 'metadata', 'uid')[:8]}"
    return f"ray-{role}-secret-{names.of(cluster)}"


def is_set_up_by_hand(spec: ClusterSpec) -> bool:
    """Whether templates that do not use `tlsOptions` have their own init container of that name."""
    declared = (
        each for group in (spec.head, *spec.groups) for each in nested.sequence(group.pod_spec, "initContainers")
    )
    return not spec.tls and any(nested.string(each, "name") == WAIT_CONTAINER for each in declared)


def issued_for(stored: Json) -> str:
    """The name of the Certificate for which cert-manager has written this Secret, if any."""
    return nested.annotation(stored, _ISSUED_FOR)


def is_only_issued(stored: Json) -> bool:
    """cert-manager also writes into a Secret that a user has made, and leaves its other data and its owners."""
    owners = {nested.string(each, "kind") for each in nested.sequence(stored, "metadata", "ownerReferences")}
    return owners <= {"Certificate"} and nested.mapping(stored, "data").keys() <= {"tls.crt", "tls.key", "ca.crt"}


def is_secret_of_pods(stored: Json) -> bool:
    """Whether this is the Secret of a cluster's head or workers, which is written anew for each pod's address."""
    of_pods = issued_for(stored).startswith((certificate("", labels.HEAD), certificate("", labels.WORKER)))
    return of_pods and is_only_issued(stored)
