"""Who else may keep state where a cluster keeps its own: in the same Redis, under the same storage namespace.

A wrong "no" wipes a live cluster's state, and a wrong "yes" leaves some keys behind. So what cannot be read may match.
"""

import ipaddress
import re
from typing import NamedTuple

from rayledger_core.builders.redis import storage_namespace
from rayledger_core.masking.names import PLACEHOLDER
from rayledger_core.ray import names, specs
from rayledger_core.state import KubeObject, View
from rayledger_proto.base import Json

_SERVER = re.compile(r"(?:\w+://)?(?:.*@)?(?P<host>\[[0-9a-f:.]+\]|[a-z0-9_.-]+?)\.?(?::(?P<port>[0-9]+))?(?:/.*)?")
_CLUSTER_DOMAIN = re.compile(r"\.svc(?:\..*)?$")


class Server(NamedTuple):
    host: str
    port: str


class Storage(NamedTuple):
    servers: frozenset[Server] | None
    """None if the address is masked, or comes from a Secret or from another variable."""
    namespace: str | None
    """None for the same reasons."""
    private: bool
    """Whether the namespace is the cluster's UID, which no other has unless it is copied."""


def sharers(view: View, cluster: KubeObject, own: Storage) -> list[KubeObject]:
    """The other clusters that may use this storage, and the services that are about to have one that does."""
    others = (each for each in view.objects.of_kind("RayCluster", "RayService") if each is not cluster)
    return [each for each in others if any(_may_match(own, theirs) for theirs in _used_by(view, each))]


def _used_by(view: View, obj: KubeObject) -> list[Storage]:
    if obj.ref.kind == "RayService" and (obj.deleted_at or obj.spec.get("suspend") is True):
        return []
    # While a spec is invalid, heads are built from the last valid one.
    kept = view.reconcile_state(obj).last_valid
    unread = [Storage(None, None, private=False)] if obj.omitted and not kept else []
    return [*unread, *filter(None, map(storage_of, (obj.body, *([kept.body] if kept else []))))]


def storage_of(obj: Json) -> Storage | None:
    """As the head's container will have it: its own variables win over the options."""
    spec = specs.cluster_spec(obj)
    variables, tolerant = specs.env(specs.ray_container(specs.head(spec))), specs.fault_tolerant(obj)
    if not tolerant and "RAY_REDIS_ADDRESS" not in variables:
        return None
    address = specs.string(spec, "gcsFaultToleranceOptions", "redisAddress")
    namespace = storage_namespace(obj | {"spec": spec}) if tolerant else "default"
    if "RAY_REDIS_ADDRESS" in variables:
        address = specs.string(variables, "RAY_REDIS_ADDRESS", "value")
    if "RAY_external_storage_namespace" in variables:
        namespace = specs.string(variables, "RAY_external_storage_namespace", "value")
    private = namespace == specs.string(obj, "metadata", "uid")
    return Storage(_servers(address, names.namespace(obj)), namespace if _readable(namespace) else None, private)


def _readable(text: str) -> bool:
    return bool(text) and "$(" not in text and not PLACEHOLDER.search(text)


def _servers(address: str, namespace: str) -> frozenset[Server] | None:
    servers = set()
    for each in address.split(","):
        if not _readable(each.rpartition("@")[2]) or not (found := _SERVER.fullmatch(each.strip().lower())):
            return None
        host = _CLUSTER_DOMAIN.sub("", found["host"].strip("[]"))
        servers.add(Server(host if "." in host or ":" in host else f"{host}.{namespace}", found["port"] or "6379"))
    return frozenset(servers)


def _may_match(one: Storage, other: Storage) -> bool:
    if None in (one.namespace, other.namespace):
        if one.private or other.private:
            return False
    elif one.namespace != other.namespace:
        return False
    if one.servers is None or other.servers is None:
        return True
    return any(_may_be_one(ours, theirs) for ours in one.servers for theirs in other.servers)


def _may_be_one(one: Server, other: Server) -> bool:
    """A name may resolve to any address, and a Service's port need not be its pod's."""
    return one == other or _is_address(one.host) != _is_address(other.host) or _is_pod_of(one, other)


def _is_pod_of(one: Server, other: Server) -> bool:
    """`redis-0.redis.ml` stands behind `redis.ml`."""
    return one.host.endswith(f".{other.host}") or other.host.endswith(f".{one.host}")


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
