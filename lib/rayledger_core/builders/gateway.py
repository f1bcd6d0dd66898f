"""The Gateway and the HTTPRoute of an incremental upgrade, and how to update them around what users have added."""

from rayledger_core.builders import metadata
from rayledger_core.kube import nested
from rayledger_core.ray import labels, names
from rayledger_core.ray.attachment import Attachment, backend_cluster
from rayledger_core.ray.model import ServiceSpec
from rayledger_proto.base import Json


def gateway(service: Json) -> Json:
    spec = {
        "gatewayClassName": ServiceSpec.at(service, "spec").upgrade_options.gateway_class_name,
        "listeners": [{"name": "http", "protocol": "HTTP", "port": 80}],
    }
    name = names.gateway(names.of(service))
    return metadata.child(service, "Gateway", name, metadata.origin_labels(service)) | {"spec": spec}


def http_route(service: Json, *, backends: list[Json], weights_only: bool = False) -> Json:
    """Each backend has a `cluster`, a `port` and a `weight`.

    With `weights_only` the spec is not read, and the result serves only to update a route that exists.
    """
    name, namespace = names.http_route(names.of(service)), names.namespace(service)
    references = [
        {"name": names.cluster_serve_service(each["cluster"]), "namespace": namespace}
        | nested.only(each, "port", "weight")
        for each in backends
    ]
    route = metadata.child(service, "HTTPRoute", name, metadata.origin_labels(service))
    if weights_only:
        return route | {"spec": {"rules": [{"backendRefs": references}]}}
    attachment = Attachment.of(service)
    route["metadata"]["annotations"] = {labels.ATTACHMENT: attachment.as_annotation()}
    hostnames = {"hostnames": list(attachment.hostnames)} if attachment.hostnames else {}
    rules = [_rule(attachment, references)]
    return route | {"spec": {"parentRefs": [attachment.parent], **hostnames, "rules": rules}}


def _rule(attachment: Attachment, backends: list[Json]) -> Json:
    return {"matches": [{"path": _path(attachment)}], "backendRefs": backends}


def _path(attachment: Attachment) -> Json:
    return {"type": "PathPrefix", "value": attachment.path_prefix}


def updated_gateway_spec(live: Json, built: Json) -> Json:
    """Once it exists, only its class is ours. Its listeners are the user's to add to, change or replace."""
    wanted = nested.mapping(built, "spec")
    return wanted | nested.mapping(live, "spec") | nested.only(wanted, "gatewayClassName")


def updated_route_spec(live: Json, built: Json) -> Json:
    """A three-way merge, like `kubectl apply`: only what the RayService asked for earlier is taken away.

    Every rule that leads to one of the service's clusters gets the new weights, since none may outlive its cluster.
    """
    spec = dict(nested.mapping(live, "spec"))
    before = Attachment.recorded_on(live)
    after = Attachment.recorded_on(built) if nested.annotation(built, labels.ATTACHMENT) else before
    backends = built["spec"]["rules"][0]["backendRefs"]
    known = [each["name"].removesuffix(names.cluster_serve_service("")) for each in backends]

    rules, found = [], False
    for rule in nested.sequence(spec, "rules"):
        present = nested.sequence(rule, "backendRefs")
        if ours := [each for each in present if backend_cluster(each, live, known)]:
            others = [each for each in present if each not in ours]
            rules.append(_with_path(rule, before, after) | {"backendRefs": [*_reweighted(ours, backends), *others]})
            found = True
        else:
            rules.append(rule)
    spec["rules"] = rules if found else [*rules, _rule(after, backends)]
    spec["parentRefs"] = _parents(live, before, after)
    dropped = set(before.hostnames) - set(after.hostnames)
    kept = [each for each in nested.sequence(spec, "hostnames") if each not in dropped]
    spec["hostnames"] = [*kept, *(each for each in dict.fromkeys(after.hostnames) if each not in kept)]
    return {key: value for key, value in spec.items() if value or key != "hostnames"}


def _reweighted(present: list[Json], wanted: list[Json]) -> list[Json]:
    """A new cluster's backend takes over the filters of the one before it."""
    by_name = {each["name"]: each for each in present}
    return [by_name.get(each["name"], present[0]) | each for each in wanted]


def _with_path(rule: Json, before: Attachment, after: Attachment) -> Json:
    if before.path_prefix == after.path_prefix or "matches" not in rule:
        return rule
    old, new = _path(before), {"path": _path(after)}
    return rule | {"matches": [each | new if each.get("path") == old else each for each in rule["matches"]]}


def _parents(live: Json, before: Attachment, after: Attachment) -> list[Json]:
    namespace, parents = names.namespace(live), nested.sequence(live, "spec", "parentRefs")
    if before.parent != after.parent:
        parents = [each for each in parents if not before.is_parent(each, namespace)]
    return parents if any(after.is_parent(each, namespace) for each in parents) else [*parents, after.parent]
