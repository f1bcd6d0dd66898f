"""The most of each Ray resource that one pod of a group can have: what Ray is told, and what it may detect."""

import math
import re
from dataclasses import dataclass

from rayledger_core.kube import nested, quantities
from rayledger_core.ray import resources
from rayledger_core.ray.model import GroupSpec

FROM_THE_NODE = ("accelerator_type:", "node:", "TPU-", "object_store_memory")
"""Prefixes of resources that no manifest can rule out."""
_ACCELERATOR = re.compile(r"[A-Z]{1,3}PU|MLU|RBLN|FURIOSA|MBLT|neuron_cores")
"""Ray's names for what it detects. It gains more with most releases."""
_DEVICES = (
    # A Kubernetes resource, Ray's name for it, and the most that Ray finds for each one.
    (re.compile(r"habana\.ai/gaudi"), "HPU", 1),
    (re.compile(r"huawei\.com/Ascend.*"), "NPU", 1),
    (re.compile(r"aws\.amazon\.com/neuron.*"), "neuron_cores", math.inf),
    (re.compile(r"(nvidia\.com|amd\.com|gpu\.intel\.com)/.*"), "GPU", math.inf),
    (re.compile(re.escape(resources.TPU_KEY)), "TPU", 1),
)
_ROUNDING = 1e-6


@dataclass(frozen=True)
class PodCapacity:
    """The Ray resources that one pod offers. An amount that the manifest does not show is infinite."""

    amounts: dict[str, float]
    any_accelerator: bool = False
    any_custom: bool = False

    def has(self, name: str) -> float:
        possible = self.any_accelerator if _ACCELERATOR.fullmatch(name) else self.any_custom
        return self.amounts.get(name, math.inf if possible or name.startswith(FROM_THE_NODE) else 0)

    def fits(self, demand: dict[str, float]) -> bool:
        return all(amount <= self.has(name) + _ROUNDING for name, amount in demand.items())


ANYTHING = PodCapacity({}, any_accelerator=True, any_custom=True)


def declared_capacity(group: GroupSpec) -> PodCapacity:
    """What Ray is told, which is all that its autoscaler knows of a pod that does not exist yet."""
    container, params = group.ray_container, nested.mapping(group, "rayStartParams")
    sizes = [params.get(name, "") for name in ("num-cpus", "num-gpus", "memory", "resources")]
    unreadable = any(not isinstance(size, str) or "$" in size for size in sizes)
    unreadable = unreadable or resources.custom_resources(params.get("resources", "")) is None
    command = str([container.get("command"), container.get("args")])
    started_by_hand = "ray start" in command and "KUBERAY_GEN_RAY_START_CMD" not in command
    if not container or unreadable or started_by_hand or "RAY_OVERRIDE_RESOURCES" in container.env:
        return ANYTHING
    # Without a limit Ray takes what the node has.
    return PodCapacity({"CPU": math.inf, "memory": math.inf} | resources.ray_resources(group))


def capacity_of(group: GroupSpec) -> PodCapacity:
    if (declared := declared_capacity(group)) is ANYTHING:
        return declared
    if _sees_devices_unasked(group):
        return PodCapacity(
            declared.amounts, any_accelerator=True, any_custom=resources.TPU_KEY in _extended_resources(group)
        )
    detected: dict[str, float] = {}
    unknown = False
    for key, count in _extended_resources(group).items():
        known = next(((name, each) for pattern, name, each in _DEVICES if pattern.fullmatch(key)), None)
        if known:
            detected[known[0]] = detected.get(known[0], 0) + count * known[1]
        unknown |= known is None and not resources.is_gpu(key)
    # A TPU's pod also gets a resource with the name of its slice.
    return PodCapacity(detected | declared.amounts, any_accelerator=unknown, any_custom="TPU" in detected)


def _extended_resources(group: GroupSpec) -> dict[str, float]:
    asked = group.ray_container.requests | group.ray_container.limits
    counts = ((str(key), quantities.parse(value)) for key, value in asked.items())
    return {key: float(count) for key, count in counts if "/" in key and count and count > 0}


def _sees_devices_unasked(group: GroupSpec) -> bool:
    """The ways to a device that bypass a limit."""
    container, pod = group.ray_container, group.pod_spec
    return bool(
        nested.sequence(container, "resources", "claims")
        or nested.at(container, "securityContext", "privileged")
        or pod.get("runtimeClassName")
        or any(name.endswith("_VISIBLE_DEVICES") for name in container.env)
        or any(_is_device(nested.string(each, "hostPath", "path")) for each in nested.sequence(pod, "volumes"))
        or any("gpu" in str(key) for key in nested.mapping(group, "template", "metadata", "annotations"))
    )


def _is_device(path: str) -> bool:
    return f"{path}/".startswith("/dev/") and not path.startswith("/dev/shm")
