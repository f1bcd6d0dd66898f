"""The names of the objects we create. Where KubeRay has one, ours is the same, so either can adopt the other's."""

import hashlib
import re

from rayledger_core.kube import nested
from rayledger_proto.base import Json

_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"


def of(obj: Json) -> str:
    return nested.string(obj, "metadata", "name")


def namespace(obj: Json) -> str:
    return nested.string(obj, "metadata", "namespace") or "default"


def suffix(*parts: object) -> str:
    """Five characters that look like those of `generateName`, and depend only on the parts."""
    number = int.from_bytes(hashlib.sha256("\0".join(map(str, parts)).encode()).digest()[:8])
    return "".join(_ALPHABET[number // len(_ALPHABET) ** place % len(_ALPHABET)] for place in range(5))


def head_pod_prefix(cluster_name: str) -> str:
    return f"{cluster_name[:50]}-head-"


def worker_pod_prefix(cluster_name: str, group: str) -> str:
    return f"{cluster_name}-{group}"[:50].lower() + "-worker-"


def fixed_head_pod(cluster: Json, *, deterministic: bool) -> str | None:
    """The head pod's whole name, if the settings or its template fix one."""
    if deterministic:
        return head_pod_prefix(of(cluster)).removesuffix("-")
    return nested.string(cluster, "spec", "headGroupSpec", "template", "metadata", "name") or None


def head_service(cluster: Json) -> str:
    """The head Service of a RayCluster, or the stable one of a RayService."""
    return (
        nested.string(cluster, "spec", "headGroupSpec", "headService", "metadata", "name") or f"{of(cluster)}-head-svc"
    )


def head_host(cluster: Json, cluster_domain: str) -> str:
    return f"{head_service(cluster)}.{namespace(cluster)}.svc.{cluster_domain}"


def serve_service(owner: Json) -> str:
    """The serve Service of a RayService or a RayCluster."""
    return nested.string(owner, "spec", "serveService", "metadata", "name") or f"{of(owner)}-serve-svc"


def cluster_serve_service(cluster_name: str) -> str:
    """The Service through which a route reaches one cluster of a RayService."""
    return f"{cluster_name}-serve-svc"


def is_cluster_serve_service(name: str, service_name: str) -> bool:
    """Whether it is named as that of a cluster of this RayService, which may be gone."""
    return re.fullmatch(f"{re.escape(service_name)}-(raycluster-)?[{_ALPHABET}]{{5}}-serve-svc", name) is not None


def gateway(service_name: str) -> str:
    return f"{service_name}-gateway"


def http_route(service_name: str) -> str:
    return f"{service_name}-httproute"


def headless_service(cluster_name: str) -> str:
    return f"{cluster_name}-headless"


def ingress(cluster_name: str) -> str:
    return _last_50(f"{cluster_name}-head-ingress")


def autoscaler_role(cluster_name: str) -> str:
    """Names the RoleBinding too."""
    return _last_50(cluster_name)


def own_service_account(cluster: Json) -> str:
    """The account that the head's template names, if any. It is the user's to create."""
    pod = nested.mapping(cluster, "spec", "headGroupSpec", "template", "spec")
    return nested.string(pod, "serviceAccountName") or nested.string(pod, "serviceAccount")


def service_account(cluster: Json) -> str:
    return own_service_account(cluster) or _last_50(of(cluster))


def token_secret(cluster: Json) -> str:
    return nested.string(cluster, "spec", "authOptions", "secretName") or _last_50(of(cluster))


def serve_config_secret(cluster_name: str) -> str:
    return f"{cluster_name}-serve-config"


def kept_spec_secret(cluster_name: str) -> str:
    return f"{cluster_name}-kept-spec"


def revision_secret(service_name: str, slot: int) -> str:
    return f"{service_name}-revision-slot-{slot}"


def redis_cleanup_job(cluster_name: str) -> str:
    return _last_63(f"{cluster_name}-redis-cleanup")


def serving_budget(cluster_name: str) -> str:
    return f"{cluster_name}-serving"


def identifier(name: str, role: str) -> str:
    """The value of the `ray.io/identifier` label."""
    return _last_63(f"{name}-{role}")


def _last_50(name: str) -> str:
    name = name[-50:]
    return name if name[:1].isalpha() else f"r{name[1:]}"


def _last_63(name: str) -> str:
    name = name[-63:]
    return name if name[:1].isalnum() else f"r{name[1:]}"
