"""The CPUs, memory, accelerators and custom resources that a manifest asks for, as Kubernetes and as Ray count them."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from fractions import Fraction

from rayledger_core.kube import nested, quantities
from rayledger_core.ray.model import ClusterSpec, GroupSpec, JobSpec
from rayledger_proto.base import Json

TPU_KEY = "google.com/tpu"
_ACCELERATORS = {"aws.amazon.com/neuroncore": "neuron_cores", TPU_KEY: "TPU"}
_GPU_KEY = re.compile(r"(gpu|nvidia\.com/mig-\d+g\.\d+gb)\Z")


def is_gpu(resource: str) -> bool:
    return _GPU_KEY.search(resource.lower()) is not None


def desired_resources(spec: ClusterSpec) -> dict[str, str]:
    """The totals that a RayCluster's status reports. They follow `replicas` as written, as KubeRay's do."""
    pods: list[tuple[GroupSpec, int]] = [(spec.head, 1)]
    pods += [(group, max(0, group.replicas) * max(0, group.hosts)) for group in spec.groups if not group.suspended]
    asked = [(name, (quantity, count)) for group, count in pods for name, quantity in _requests(group.pod_spec)]
    return {
        "desiredCPU": quantities.total(term for name, term in asked if name == "cpu"),
        "desiredMemory": quantities.total(term for name, term in asked if name == "memory"),
        "desiredGPU": quantities.total(term for name, term in asked if is_gpu(name)),
        "desiredTPU": quantities.total(term for name, term in asked if name == TPU_KEY),
    }


def total_requests(pods: Iterable[tuple[Json, int]]) -> dict[str, str]:
    """By resource, what so many pods of each spec ask for. Init containers do not count."""
    terms: dict[str, list[tuple[object, int]]] = {}
    for pod_spec, count in pods:
        for name, quantity in _requests(pod_spec):
            terms.setdefault(name, []).append((quantity, count))
    return {name: quantities.total(terms[name]) for name in sorted(terms)}


def _requests(pod_spec: Json) -> Iterator[tuple[str, object]]:
    for container in nested.sequence(pod_spec, "containers"):
        resources = nested.copied(nested.mapping(container, "resources"))
        yield from (nested.mapping(resources, "limits") | nested.mapping(resources, "requests")).items()


def ray_resources(group: GroupSpec) -> dict[str, float]:
    """The logical resources that Ray is told one pod of this group has."""
    params = resource_params(group)
    found = dict(custom_resources(params.get("resources", "")) or {})
    for name, param in (("CPU", "num-cpus"), ("GPU", "num-gpus"), ("memory", "memory")):
        if (amount := quantities.parse(params.get(param))) is not None:
            found[name] = float(amount)
    return found


def driver_resources(job: JobSpec) -> dict[str, float]:
    """What Ray reserves for a job's entrypoint."""
    asked = custom_resources(nested.string(job, "entrypointResources")) or {}
    asked |= {"CPU": job.get("entrypointNumCpus", 0), "GPU": job.get("entrypointNumGpus", 0)}
    return {name: float(size) for name, size in asked.items() if type(size) in (int, float) and 0 < size < 2**64}


def resource_params(group: GroupSpec) -> dict[str, str]:
    """A group's start parameters, completed from its `resources` and then from its Ray container."""
    limits = _amounts(group.ray_container.limits)
    derived = {
        "num-cpus": limits.get("cpu") or quantities.parse(group.ray_container.requests.get("cpu")),
        "memory": limits.get("memory"),
        "num-gpus": next((amount for name, amount in limits.items() if amount and is_gpu(name)), None),
    }
    params = {name: str(math.ceil(amount)) for name, amount in derived.items() if amount}
    params |= group.start_params | _declared_params(group)
    return params | _accelerator_param(params.get("resources", ""), limits)


def _amounts(resources: Json) -> dict[str, Fraction]:
    parsed = ((name, quantities.parse(resources[name])) for name in sorted(resources, key=str))
    return {str(name): amount for name, amount in parsed if amount is not None}


def _declared_params(group: GroupSpec) -> dict[str, str]:
    params, custom = {}, {}
    for name, amount in _amounts(nested.mapping(group, "resources")).items():
        if param := "num-gpus" if is_gpu(name) else {"cpu": "num-cpus", "memory": "memory"}.get(name.lower()):
            params[param] = str(math.ceil(amount))
        else:
            custom[name] = float(amount)
    return params | (_resources_param(custom) if custom else {})


def _accelerator_param(text: str, limits: dict[str, Fraction]) -> dict[str, str]:
    custom = custom_resources(text)
    if custom is None or custom.keys() & _ACCELERATORS.values():
        return {}
    key = next((key for key in _ACCELERATORS if limits.get(key)), None)
    return _resources_param(custom | {_ACCELERATORS[key]: float(limits[key])}) if key else {}


def _resources_param(custom: dict[str, float]) -> dict[str, str]:
    # Ray's autoscaler refuses 4.0 where it accepts 4.
    whole = {name: int(amount) if amount.is_integer() else amount for name, amount in custom.items()}
    text = json.dumps(whole, separators=(",", ":"), sort_keys=True).replace("'", r"\u0027")
    return {"resources": f"'{text}'"}


def custom_resources(text: str) -> dict[str, float] | None:
    """Reads the `resources` start parameter, in single quotes or in escaped double ones. None if it cannot."""
    text = text.strip()
    if text.startswith('"'):
        text = text.replace('\\"', '"')
    try:
        parsed = json.loads(text.strip("'\"") or "{}", parse_int=float)
    except (ValueError, RecursionError):
        return None
    valid = isinstance(parsed, dict) and all(isinstance(n, float) and math.isfinite(n) for n in parsed.values())
    return parsed if valid else None
