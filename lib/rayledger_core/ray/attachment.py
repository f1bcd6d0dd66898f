"""Which Gateway a RayService's HTTPRoute attaches to, and which requests it takes there."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import orjson

from rayledger_core.kube import nested
from rayledger_core.ray import labels, names
from rayledger_core.ray.kinds import KINDS
from rayledger_core.ray.model import ServiceSpec
from rayledger_proto.base import Json

FIELDS = ("gatewayRef", "httpRoute")
_SHORT_FORM = re.compile(r"(?:(?P<namespace>[-.\w]+)/)?(?P<name>[-.\w]+)(?::(?P<sectionName>[-.\w]+))?")


@dataclass(frozen=True)
class Attachment:
    parent: Json
    """The route's entry in `parentRefs`. It always names the namespace."""
    hostnames: tuple[str, ...] = ()
    path_prefix: str = "/"
    shared: bool = False
    """Whether the Gateway is someone else's."""

    @classmethod
    def of(cls, service: Json) -> Self:
        """Each of the spec's fields wins over the same field in the annotation."""
        options = nested.copied(ServiceSpec.at(service, "spec").upgrade_options)
        fields = (parse_annotation(nested.annotation(service, labels.GATEWAY)) or {}) | nested.only(options, *FIELDS)
        return cls._from_fields(fields, names.of(service), names.namespace(service))

    @classmethod
    def recorded_on(cls, route: Json) -> Self:
        """What the spec asked for when the route was last written. One of KubeRay's has the defaults."""
        fields = parse_annotation(nested.annotation(route, labels.ATTACHMENT)) or {}
        return cls._from_fields(fields, service_of(route), names.namespace(route))

    @classmethod
    def _from_fields(cls, fields: Json, service_name: str, namespace: str) -> Self:
        written = nested.only(nested.mapping(fields, "gatewayRef"), "name", "namespace", "sectionName", "port")
        own = {"name": names.gateway(service_name), "namespace": namespace}
        parent = own | {key: value for key, value in written.items() if value}
        return cls(
            parent=parent,
            hostnames=tuple(
                each for each in nested.sequence(fields, "httpRoute", "hostnames") if isinstance(each, str)
            ),
            path_prefix=nested.string(fields, "httpRoute", "pathPrefix", default="/"),
            shared=nested.only(parent, *own) != own,
        )

    def as_annotation(self) -> str:
        route = {"hostnames": self.hostnames, "pathPrefix": self.path_prefix}
        return orjson.dumps({"gatewayRef": self.parent, "httpRoute": route}, option=orjson.OPT_SORT_KEYS).decode()

    @property
    def gateway(self) -> str:
        return f"{self.parent['namespace']}/{self.parent['name']}"

    def is_parent(self, reference: Json, route_namespace: str) -> bool:
        """Whether an entry of a route's `parentRefs` is this one. It may be narrowed to a listener."""
        defaults = {"group": KINDS["Gateway"].group, "kind": "Gateway"}
        whole = defaults | {"namespace": route_namespace} | reference
        return all(whole.get(key) == value for key, value in (defaults | self.parent).items())


def parse_annotation(text: str) -> Json | None:
    """`[NAMESPACE/]NAME[:LISTENER]`, or the spec's two fields as a JSON object. None if it is neither."""
    if short := _SHORT_FORM.fullmatch(text):
        return {"gatewayRef": {key: value for key, value in short.groupdict().items() if value}}
    try:
        fields = nested.copied(orjson.loads(text))
    except (orjson.JSONDecodeError, RecursionError):
        return None
    return fields if isinstance(fields, dict) else None


def backend_cluster(backend: object, route: Json, known: Collection[str]) -> str:
    """The cluster that an entry of `backendRefs` leads to, if it is one of the route's own RayService.

    `known` names its present clusters. Those that are gone are recognized by the form of their names.
    """
    name, namespace = nested.string(backend, "name"), names.namespace(route)
    kind = nested.string(backend, "group"), nested.string(backend, "kind", default="Service")
    if kind != ("", "Service") or nested.string(backend, "namespace", default=namespace) != namespace:
        return ""
    cluster = name.removesuffix(names.cluster_serve_service(""))
    ours = cluster in known or names.is_cluster_serve_service(name, service_of(route))
    return cluster if ours and cluster != name else ""


def service_of(route: Json) -> str:
    """The name of the RayService that a route is named after."""
    return names.of(route).removesuffix(names.http_route(""))
