"""Ray's autoscaler: its sidecar on the head, and its rights."""

import shlex

from rayledger_core.builders import auth, containers, metadata
from rayledger_core.kube import nested
from rayledger_core.ray import labels, names
from rayledger_core.ray.idle_termination import OPTIONS
from rayledger_core.ray.model import ClusterSpec
from rayledger_core.ray.model.cluster import GCS_ADDRESS_FLAG_SINCE, GCS_PORT
from rayledger_proto.base import Json
from rayledger_proto.policy import Policy

_RBAC = "rbac.authorization.k8s.io"
_RAY_WITHOUT_IDLE_OPTIONS = """\
import contextlib
with contextlib.suppress(ImportError):
    from ray.autoscaler.v2.instance_manager.cloud_providers.kuberay import cloud_provider
    cloud_provider.IDLE_TERMINATION_OPTIONS_KEY = "rayledger judges idleness"
from ray.scripts.scripts import main
main()"""


def add_sidecar(cluster: Json, pod: Json, policy: Policy) -> None:
    spec, ray = ClusterSpec.at(cluster, "spec"), pod["containers"][0]
    sidecar = _sidecar(spec, ray, policy)
    pod["containers"].append(sidecar)
    pod["serviceAccountName"] = names.service_account(cluster)
    if version := spec.autoscaler_version:
        containers.force_env(ray, containers.variables(RAY_enable_autoscaler_v2=str(version == "v2").lower()))
    # The dashboard shows the autoscaler's log only if both containers see the same folder.
    containers.share_logs(pod, ray, sidecar)
    auth.share_with_sidecar(spec.head, sidecar)
    auth.configure(cluster, pod, sidecar)


def _sidecar(spec: ClusterSpec, ray: Json, policy: Policy) -> Json:
    options = nested.copied(spec.autoscaler_options)
    start = _start_command(spec)
    sidecar: Json = {
        "name": "autoscaler",
        "image": ray.get("image", ""),
        "imagePullPolicy": "IfNotPresent",
        "command": containers.shell(policy),
        "args": [_without_idle_termination(start) if OPTIONS in spec else start],
        "resources": options.get("resources", containers.fixed_resources("500m", "512Mi")),
        "env": [
            containers.label_variable("RAY_CLUSTER_NAME", labels.CLUSTER),
            containers.field_variable("RAY_CLUSTER_NAMESPACE", "metadata.namespace"),
            containers.field_variable("RAY_HEAD_POD_NAME", "metadata.name"),
            *containers.variables(KUBERAY_CRD_VER="v1"),
            *options.get("env", []),
            *containers.variables(KUBERAY_GEN_AUTOSCALER_START_CMD=start),
        ],
    }
    replaceable = ("image", "imagePullPolicy", "securityContext", "command", "args", "envFrom", "volumeMounts")
    return sidecar | {field: options[field] for field in replaceable if options.get(field)}


def _start_command(spec: ClusterSpec) -> str:
    start = "ray kuberay-autoscaler --cluster-name $(RAY_CLUSTER_NAME) --cluster-namespace $(RAY_CLUSTER_NAMESPACE)"
    port = spec.gcs_port
    if port != GCS_PORT and spec.ray_at_least(GCS_ADDRESS_FLAG_SINCE):
        return f"{start} --gcs-address 127.0.0.1:{port}"
    return start


def _without_idle_termination(start: str) -> str:
    """Ray has no setting for this, and would try every few seconds to end a cluster that only serves."""
    return f"python -c {shlex.quote(_RAY_WITHOUT_IDLE_OPTIONS)} {start.removeprefix('ray ')}"


def autoscaler_rbac(cluster: Json) -> list[Json]:
    if not ClusterSpec.at(cluster, "spec").autoscaling:
        return []
    account, name = names.service_account(cluster), names.autoscaler_role(names.of(cluster))
    role = metadata.child(cluster, "Role", name, metadata.cluster_labels(cluster))
    role["rules"] = [
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch", "patch"]},
        {"apiGroups": [""], "resources": ["pods/resize"], "verbs": ["patch"]},
        {
            "apiGroups": ["ray.io"],
            "resources": ["rayclusters"],
            "resourceNames": [names.of(cluster)],
            "verbs": ["get", "patch"],
        },
    ]
    binding = metadata.child(cluster, "RoleBinding", name, metadata.cluster_labels(cluster))
    binding["subjects"] = [{"kind": "ServiceAccount", "name": account, "namespace": names.namespace(cluster)}]
    binding["roleRef"] = {"apiGroup": _RBAC, "kind": "Role", "name": name}
    if names.own_service_account(cluster):
        return [role, binding]
    return [metadata.child(cluster, "ServiceAccount", account, metadata.cluster_labels(cluster)), role, binding]
