"""Edits to a container or pod spec under construction. The caller owns what it passes in."""

from rayledger_core.kube import nested
from rayledger_core.ray import names
from rayledger_proto.base import Json
from rayledger_proto.policy import Policy

_LOGS = "/tmp/ray"


def shell(policy: Policy) -> list[str]:
    return ["/bin/bash", "-cl" if policy.login_shell else "-c", "--"]


def fixed_resources(cpu: str, memory: str) -> Json:
    return {"requests": {"cpu": cpu, "memory": memory}, "limits": {"cpu": cpu, "memory": memory}}


def variables(**values: str) -> list[Json]:
    return [{"name": name, "value": value} for name, value in values.items()]


def head_variables(cluster: Json, policy: Policy) -> list[Json]:
    return variables(FQ_RAY_IP=names.head_host(cluster, policy.cluster_domain), RAY_IP=names.head_service(cluster))


def field_variable(name: str, path: str) -> Json:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def label_variable(name: str, label: str) -> Json:
    return field_variable(name, f"metadata.labels['{label}']")


def force_env(container: Json, entries: list[Json]) -> None:
    """Appends, so that these win while the user's `$(NAME)` references keep their meaning."""
    container.setdefault("env", []).extend(entries)


def default_env(container: Json, entries: list[Json]) -> None:
    present = nested.env(container)
    force_env(container, [entry for entry in entries if entry.get("name") not in present])


def mount_at(container: Json, path: str) -> Json | None:
    mounts = nested.sequence(container, "volumeMounts")
    return next((mount for mount in mounts if nested.string(mount, "mountPath").rstrip("/") == path), None)


def mount(pod: Json, container: Json, volume: Json, path: str, **options: object) -> None:
    """Mounts a volume unless the path is taken. The user's volume of the same name is used if there is one."""
    if mount_at(container, path):
        return
    container.setdefault("volumeMounts", []).append({"name": volume["name"], "mountPath": path, **options})
    volumes = pod.setdefault("volumes", [])
    if all(existing["name"] != volume["name"] for existing in volumes):
        volumes.append(volume)


def share_logs(pod: Json, ray: Json, sidecar: Json) -> None:
    """Gives both containers one /tmp/ray: the user's volume, if either has one there."""
    own = mount_at(ray, _LOGS) or mount_at(sidecar, _LOGS)
    for container in (ray, sidecar):
        if own is None:
            mount(pod, container, {"name": "ray-logs", "emptyDir": {}}, _LOGS)
        elif not mount_at(container, _LOGS):
            container.setdefault("volumeMounts", []).append(dict(own))
