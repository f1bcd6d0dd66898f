"""Rules that keep Ray's autoscaler working. It reads the spec for itself, and more strictly than we do."""

from rayledger_core.ray import resources, specs
from rayledger_core.ray.validation import groups, shapes
from rayledger_core.ray.validation.problems import Problems, invalid, warning
from rayledger_proto.base import Json

_V2 = "RAY_enable_autoscaler_v2"
_START = "KUBERAY_GEN_AUTOSCALER_START_CMD"


def check(spec: Json, path: str) -> Problems:
    yield from _version(spec, path)
    for index, entry in enumerate(specs.sequence(spec, "autoscalerOptions", "env")):
        if entry["name"] == _START:
            yield invalid(f"{path}.autoscalerOptions.env[{index}]", f"must not set {_START}, which is generated")
    for group in specs.groups(spec):
        yield from _workers(spec, group, f"{path}.workerGroupSpecs[{group.index}]")
    if specs.autoscaling(spec):
        yield from _sidecar(spec, path)
        for group_spec, where in groups.with_paths(spec, path):
            yield from _restart_policy(spec, group_spec, where)
            yield from _capacity(group_spec, where)


def _v2_variable(spec: Json) -> str:
    return specs.string(specs.env(specs.ray_container(specs.head(spec))), _V2, "value").lower()


def _version(spec: Json, path: str) -> Problems:
    where = groups.env_paths(specs.head(spec), f"{path}.headGroupSpec").get(_V2)
    if where and specs.at(spec, "autoscalerOptions", "version"):
        yield invalid(where, f"must not set {_V2} beside autoscalerOptions.version")
    elif where and _v2_variable(spec) in ("1", "true") and not specs.autoscaling(spec):
        yield invalid(where, f"turns {_V2} on, which needs enableInTreeAutoscaling")


def _workers(spec: Json, group: specs.Group, path: str) -> Problems:
    variable = _v2_variable(spec)
    v2 = (
        specs.at(spec, "autoscalerOptions", "version") == "v2"
        or variable in ("1", "true")
        or shapes.is_masked(variable)
    )
    if group.suspended and specs.autoscaling(spec):
        yield invalid(f"{path}.suspend", "cannot be used with enableInTreeAutoscaling")
    if "idleTimeoutSeconds" in group.spec and not v2:
        yield invalid(f"{path}.idleTimeoutSeconds", "needs autoscalerOptions.version: v2")
    if group.spec.get("priority") and not (v2 and specs.ray_at_least(spec, (2, 56, 0))):
        yield invalid(f"{path}.priority", "needs autoscalerOptions.version: v2 and rayVersion 2.56.0 or later")


def _sidecar(spec: Json, path: str) -> Problems:
    if "workerGroupSpecs" not in spec:
        yield warning(f"{path}.workerGroupSpecs", "is missing, and Ray's autoscaler fails without it")
    if specs.gcs_port(spec) != specs.GCS_PORT and not specs.ray_at_least(spec, specs.GCS_ADDRESS_FLAG_SINCE):
        yield warning(
            f"{path}.headGroupSpec.rayStartParams[port]",
            "is not 6379, where the autoscaler looks for GCS unless rayVersion is 2.61.0 or later",
        )
    if not specs.autoscaler_version(spec) and not _v2_variable(spec) and specs.ray_at_least(spec, (2, 47, 0)):
        yield warning(
            f"{path}.autoscalerOptions.version",
            "is not set, so Ray runs autoscaler v2 on pods whose containers may restart; set it to v2",
        )
    for index, container in enumerate(specs.head(spec)["template"]["spec"]["containers"]):
        if container["name"] == "autoscaler":
            yield invalid(f"{path}.headGroupSpec.template.spec.containers[{index}].name", "is the autoscaler sidecar's")


def _restart_policy(spec: Json, group_spec: Json, path: str) -> Problems:
    policy, where = group_spec["template"]["spec"].get("restartPolicy"), f"{path}.template.spec.restartPolicy"
    version = specs.autoscaler_version(spec)
    if version == "v2" and policy not in (None, "", "Never"):
        yield invalid(where, "must be Never, or left out, with autoscaler v2")
    elif version == "v1" and policy in ("Always", "OnFailure") and group_spec is not specs.head(spec):
        yield warning(where, "lets a worker that the autoscaler has stopped start again; Never is safer")


def _capacity(group_spec: Json, path: str) -> Problems:
    if "num-cpus" not in resources.resource_params(group_spec):
        yield warning(path, "has no CPU limit, request or num-cpus, and Ray's autoscaler fails without one")
    for name in group_spec.get("resources", {}):
        standard = name.lower() in ("cpu", "memory", "tpu") or resources.is_gpu(name)
        if standard and name not in ("CPU", "GPU", "TPU", "memory"):
            yield warning(f"{path}.resources[{name}]", "is misread by Ray's autoscaler; write CPU, GPU, TPU or memory")
    stated = "num-gpus" in group_spec.get("rayStartParams", {}) or "GPU" in group_spec.get("resources", {})
    for name in specs.mapping(specs.ray_container(group_spec), "resources", "limits"):
        if "/mig-" in name and not stated:
            where = f"{path}.template.spec.containers[0].resources.limits[{name}]"
            yield warning(where, "is not counted as a GPU by Ray's autoscaler; set num-gpus")
    custom = resources.custom_resources(specs.string(group_spec, "rayStartParams", "resources")) or {}
    if not all(amount.is_integer() for amount in custom.values()):
        yield warning(f"{path}.rayStartParams[resources]", "has a fraction, which Ray's autoscaler refuses")
