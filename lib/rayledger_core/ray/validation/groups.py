"""Rules for the head group and the worker groups."""

import re

from rayledger_core.kube import nested, quantities
from rayledger_core.ray import labels, names
from rayledger_core.ray.model import ClusterSpec, GroupSpec, WorkerGroup
from rayledger_core.ray.resources import custom_resources
from rayledger_core.ray.validation import schema, shapes
from rayledger_core.ray.validation.problems import Problem, Problems, invalid, warning
from rayledger_proto.base import Json

_POD_NAME = re.compile(rf"{schema.DNS_LABEL}(?:\.{schema.DNS_LABEL})*")
_RESERVED_LABELS = (labels.CLUSTER, labels.NODE_TYPE, labels.GROUP, labels.IS_RAY_NODE)
_SELECTOR_LABELS = (labels.IDENTIFIER, labels.CREATED_BY)


def with_paths(spec: ClusterSpec, path: str) -> list[tuple[GroupSpec, str]]:
    """Every group's spec with its path, the head first."""
    workers = [(group, f"{path}.workerGroupSpecs[{group.index}]") for group in spec.groups]
    return [(spec.head, f"{path}.headGroupSpec"), *workers]


def env_paths(group_spec: GroupSpec, path: str) -> dict[str, str]:
    """Where the Ray container sets each of its variables."""
    entries = enumerate(group_spec.ray_container.get("env", []))
    return {entry["name"]: f"{path}.template.spec.containers[0].env[{index}]" for index, entry in entries}


def check(spec: ClusterSpec, path: str) -> Problems:
    for group_spec, where in with_paths(spec, path):
        yield from _resources(group_spec, where)
        yield from _containers(group_spec.pod_spec, f"{where}.template.spec")
        yield from _labels(group_spec, where, head=group_spec is spec.head)
    yield from _head(spec.head, f"{path}.headGroupSpec")
    taken = {labels.HEAD_GROUP}
    for group in spec.groups:
        where = f"{path}.workerGroupSpecs[{group.index}]"
        if group.name in taken:
            yield invalid(f"{where}.groupName", f"must differ from every other group's, and from {labels.HEAD_GROUP}")
        taken.add(group.name)
        yield from _workers(group, where)


def _head(head: GroupSpec, path: str) -> Problems:
    yield from check_custom_service(head.get("headService"), f"{path}.headService")
    if head.start_params.get("port") and not head.port_param("port", 0):
        yield warning(f"{path}.rayStartParams[port]", "is not a port number, so workers may not find the head")
    if "ingressOptions" in head and not head.get("enableIngress"):
        yield warning(f"{path}.ingressOptions", "has no effect without enableIngress")


def check_custom_service(service: object, path: str) -> Problems:
    """Rules for a `headService` or a `serveService`."""
    # Every node would send that address's traffic to these pods, even if the address is another tenant's head.
    if nested.at(service, "spec", "externalIPs"):
        advice = "use type LoadBalancer, or create such a Service yourself"
        yield Problem(f"{path}.spec.externalIPs", f"could take other namespaces' traffic; {advice}", "unsupported")


def _workers(group: WorkerGroup, path: str) -> Problems:
    if not _POD_NAME.fullmatch(names.worker_pod_prefix("a", group.name) + "a"):
        yield invalid(f"{path}.groupName", "becomes part of pod names, so it may hold only letters, digits and '-'")
    if group.hosts > 1 and len(group.name) > 57:
        yield invalid(f"{path}.groupName", "must have at most 57 characters in a multi-host group")
    if group.min_replicas > group.max_replicas:
        yield invalid(f"{path}.minReplicas", "must not be greater than maxReplicas")


def _resources(group_spec: GroupSpec, path: str) -> Problems:
    params, declared = group_spec.start_params, group_spec.get("resources", {})
    if "labels" in params:
        yield invalid(f"{path}.rayStartParams[labels]", "must be left out; use the group's labels field")
    for name in ("num-cpus", "num-gpus", "memory", "resources"):
        if declared and name in params:
            yield invalid(f"{path}.rayStartParams[{name}]", "cannot be used with the group's resources field")
    for name, value in declared.items():
        if quantities.parse(value) is None and not shapes.is_masked(value):
            yield warning(f"{path}.resources[{name}]", "is not a quantity, so Ray is not told of it")
    custom = params.get("resources", "")
    if custom_resources(custom) is None and "$" not in custom and not shapes.is_masked(custom):
        yield warning(f"{path}.rayStartParams[resources]", "is not a quoted JSON object of names and numbers")


def _containers(pod: Json, path: str) -> Problems:
    taken = set()
    for field in ("containers", "initContainers"):
        for index, container in enumerate(pod.get(field, [])):
            where = f"{path}.{field}[{index}]"
            if container["name"] in taken:
                yield invalid(f"{where}.name", "must differ from every other container's")
            taken.add(container["name"])
            if not container.get("image"):
                yield warning(f"{where}.image", "is missing, so the pod is refused unless a webhook supplies one")
            yield from check_requests(container.get("resources", {}), f"{where}.resources")


def check_requests(resources: Json, path: str) -> Problems:
    for name, value in resources.get("requests", {}).items():
        request, limit = quantities.parse(value), quantities.parse(nested.at(resources, "limits", name))
        if request is not None and limit is not None and request > limit:
            yield invalid(f"{path}.requests[{name}]", "must not be greater than the limit")


def _labels(group_spec: GroupSpec, path: str, *, head: bool) -> Problems:
    reserved = _RESERVED_LABELS + (_SELECTOR_LABELS if head else ())
    for field in (("template", "metadata", "labels"), ("labels",)):
        for key in nested.mapping(group_spec, *field):
            if key in reserved:
                yield warning(f"{path}.{'.'.join(field)}[{key}]", "is set by the operator, whose value wins")
