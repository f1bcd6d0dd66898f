"""Who else may keep state where a cluster keeps its own: in the same Redis, under the same storage namespace.

A wrong "no" wipes a live cluster's state, and a wrong "yes" leaves some keys behind. So what cannot be read may match.
"""

import ipaddress
import re
from typing import NamedTuple

from rayledger_core.builders.redis import storage_namespace
from rayledger_core.kube import nested
from rayledger_core.masking.names import PLACEHOLDER
from rayledger_core.ray import names
from rayledger_core.ray.model import RayManifest
from rayledger_core.state import RayCluster, RayObject, RayService, View

_ADDRESS = "RAY_REDIS_ADDRESS"
_NAMESPACE = "RAY_external_storage_namespace"
_SERVER = re.compile(r"(?:\w+://)?(?:.*@)?(?P<host>\[[0-9a-f:.]+\]|[a-z0-9_.-]+?)\.?(?::(?P<port>[0-9]+))?(?:/.*)?")
_CLUSTER_DOMAIN = re.compile(r"\.svc(?:\..*)?$")


class RedisServer(NamedTuple):
    host: str
    port: str


class RedisStorage(NamedTuple):
    servers: frozenset[RedisServer] | None
    """None if the address is masked, or comes from a Secret or from another variable."""
    namespace: str | None
    """None for the same reasons."""
    private: bool
    """Whether the namespace is the cluster's UID, which no other has unless it is copied."""


def sharers(view: View, cluster: RayCluster, own: RedisStorage) -> list[RayObject]:
    """The other clusters that may use this storage, and the services that are about to have one that does."""
    services = (each for each in view.objects.of_kind(RayService) if not each.deleted_at and not each.spec.suspend)
    others = (each for each in (*view.objects.of_kind(RayCluster), *services) if each is not cluster)
    return [each for each in others if any(_may_match(own, theirs) for theirs in _used_by(view, each))]


def _used_by(view: View, obj: RayObject) -> list[RedisStorage]:
    # While a spec is invalid, heads are built from the last valid one.
    last_valid = view.reconcile_state(obj).last_valid
    unknown = [RedisStorage(None, None, private=False)] if obj.omitted and not last_valid else []
    manifests = [obj, RayManifest(last_valid.body)] if last_valid else [obj]
    return [*unknown, *filter(None, map(storage_of, manifests))]


def storage_of(manifest: RayManifest) -> RedisStorage | None:
    """As the head's container will have it: its own variables win over the options."""
    body, spec = manifest.body, manifest.cluster_spec
    head = spec.head.ray_container
    if not manifest.uses_redis and _ADDRESS not in head.env:
        return None
    address = head.env_value(_ADDRESS) if _ADDRESS in head.env else spec.redis_address
    namespace = storage_namespace(body | {"spec": spec}) if manifest.uses_redis else "default"
    if _NAMESPACE in head.env:
        namespace = head.env_value(_NAMESPACE)
    private = namespace == nested.string(body, "metadata", "uid")
    return RedisStorage(_servers(address, names.namespace(body)), namespace if _readable(namespace) else None, private)


def _readable(text: str) -> bool:
    return bool(text) and "$(" not in text and not PLACEHOLDER.search(text)


def _servers(address: str, namespace: str) -> frozenset[RedisServer] | None:
    servers = set()
    for each in address.split(","):
        if not _readable(each.rpartition("@")[2]) or not (found := _SERVER.fullmatch(each.strip().lower())):
            return None
        host = _CLUSTER_DOMAIN.sub("", found["host"].strip("[]"))
        servers.add(RedisServer(host if "." in host or ":" in host else f"{host}.{namespace}", found["port"] or "6379"))
    return frozenset(servers)


def _may_match(one: RedisStorage, other: RedisStorage) -> bool:
    if None in (one.namespace, other.namespace):
        if one.private or other.private:
            return False
    elif one.namespace != other.namespace:
        return False
    if one.servers is None or other.servers is None:
        return True
    return any(_may_be_same_server(ours, theirs) for ours in one.servers for theirs in other.servers)


def _may_be_same_server(one: RedisServer, other: RedisServer) -> bool:
    """A name may resolve to any address, and a Service's port need not be its pod's."""
    return one == other or _is_address(one.host) != _is_address(other.host) or _is_pod_of(one, other)


def _is_pod_of(one: RedisServer, other: RedisServer) -> bool:
    """`redis-0.redis.ml` is a pod of the Service `redis.ml`."""
    return one.host.endswith(f".{other.host}") or other.host.endswith(f".{one.host}")


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
