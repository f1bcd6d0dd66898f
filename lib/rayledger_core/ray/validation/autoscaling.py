"""Rules that keep Ray's autoscaler working. It reads the spec for itself, and more strictly than we do."""

from rayledger_core.kube import nested
from rayledger_core.ray import resources
from rayledger_core.ray.model import ClusterSpec, GroupSpec, WorkerGroup
from rayledger_core.ray.model.cluster import GCS_ADDRESS_FLAG_SINCE, GCS_PORT
from rayledger_core.ray.validation import groups, shapes
from rayledger_core.ray.validation.problems import Problems, invalid, warning

_V2 = "RAY_enable_autoscaler_v2"
_START = "KUBERAY_GEN_AUTOSCALER_START_CMD"


def check(spec: ClusterSpec, path: str) -> Problems:
    yield from _version(spec, path)
    for index, entry in enumerate(nested.sequence(spec.autoscaler_options, "env")):
        if entry["name"] == _START:
            yield invalid(f"{path}.autoscalerOptions.env[{index}]", f"must not set {_START}, which is generated")
    for group in spec.groups:
        yield from _workers(spec, group, f"{path}.workerGroupSpecs[{group.index}]")
    if spec.autoscaling:
        yield from _sidecar(spec, path)
        for group_spec, where in groups.with_paths(spec, path):
            yield from _restart_policy(spec, group_spec, where)
            yield from _capacity(group_spec, where)


def _v2_variable(spec: ClusterSpec) -> str:
    return spec.head.ray_container.env_value(_V2).lower()


def _version(spec: ClusterSpec, path: str) -> Problems:
    where = groups.env_paths(spec.head, f"{path}.headGroupSpec").get(_V2)
    if where and spec.autoscaler_options.get("version"):
        yield invalid(where, f"must not set {_V2} beside autoscalerOptions.version")
    elif where and _v2_variable(spec) in ("1", "true") and not spec.autoscaling:
        yield invalid(where, f"turns {_V2} on, which needs enableInTreeAutoscaling")


def _workers(spec: ClusterSpec, group: WorkerGroup, path: str) -> Problems:
    variable = _v2_variable(spec)
    v2 = spec.autoscaler_options.get("version") == "v2" or variable in ("1", "true") or shapes.is_masked(variable)
    if group.suspended and spec.autoscaling:
        yield invalid(f"{path}.suspend", "cannot be used with enableInTreeAutoscaling")
    if "idleTimeoutSeconds" in group and not v2:
        yield invalid(f"{path}.idleTimeoutSeconds", "needs autoscalerOptions.version: v2")
    if group.get("priority") and not (v2 and spec.ray_at_least((2, 56, 0))):
        yield invalid(f"{path}.priority", "needs autoscalerOptions.version: v2 and rayVersion 2.56.0 or later")


def _sidecar(spec: ClusterSpec, path: str) -> Problems:
    if "workerGroupSpecs" not in spec:
        yield warning(f"{path}.workerGroupSpecs", "is missing, and Ray's autoscaler fails without it")
    if spec.gcs_port != GCS_PORT and not spec.ray_at_least(GCS_ADDRESS_FLAG_SINCE):
        yield warning(
            f"{path}.headGroupSpec.rayStartParams[port]",
            "is not 6379, where the autoscaler looks for GCS unless rayVersion is 2.61.0 or later",
        )
    if not spec.autoscaler_version and not _v2_variable(spec) and spec.ray_at_least((2, 47, 0)):
        yield warning(
            f"{path}.autoscalerOptions.version",
            "is not set, so Ray runs autoscaler v2 on pods whose containers may restart; set it to v2",
        )
    for index, container in enumerate(spec.head.pod_spec["containers"]):
        if container["name"] == "autoscaler":
            yield invalid(f"{path}.headGroupSpec.template.spec.containers[{index}].name", "is the autoscaler sidecar's")


def _restart_policy(spec: ClusterSpec, group_spec: GroupSpec, path: str) -> Problems:
    policy, where = group_spec.restart_policy, f"{path}.template.spec.restartPolicy"
    version = spec.autoscaler_version
    if version == "v2" and policy not in ("", "Never"):
        yield invalid(where, "must be Never, or left out, with autoscaler v2")
    elif version == "v1" and policy in ("Always", "OnFailure") and group_spec is not spec.head:
        yield warning(where, "lets a worker that the autoscaler has stopped start again; Never is safer")


def _capacity(group_spec: GroupSpec, path: str) -> Problems:
    if "num-cpus" not in resources.resource_params(group_spec):
        yield warning(path, "has no CPU limit, request or num-cpus, and Ray's autoscaler fails without one")
    for name in group_spec.get("resources", {}):
        standard = name.lower() in ("cpu", "memory", "tpu") or resources.is_gpu(name)
        if standard and name not in ("CPU", "GPU", "TPU", "memory"):
            yield warning(f"{path}.resources[{name}]", "is misread by Ray's autoscaler; write CPU, GPU, TPU or memory")
    stated = "num-gpus" in group_spec.start_params or "GPU" in group_spec.get("resources", {})
    for name in group_spec.ray_container.limits:
        if "/mig-" in name and not stated:
            where = f"{path}.template.spec.containers[0].resources.limits[{name}]"
            yield warning(where, "is not counted as a GPU by Ray's autoscaler; set num-gpus")
    custom = resources.custom_resources(group_spec.start_params.get("resources", "")) or {}
    if not all(amount.is_integer() for amount in custom.values()):
        yield warning(f"{path}.rayStartParams[resources]", "has a fraction, which Ray's autoscaler refuses")
