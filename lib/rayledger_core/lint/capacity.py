"""Checks that the resources that Serve replicas and job drivers ask for fit the cluster's pods."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from rayledger_core.kube import nested, quantities
from rayledger_core.lint.findings import Findings, LintFinding
from rayledger_core.lint.manifest import CONTAINER, CheckedManifest
from rayledger_core.ray import resources
from rayledger_core.ray.capacity import PodCapacity, capacity_of
from rayledger_core.ray.model.cluster import MAX_REPLICAS
from rayledger_proto.base import Json

Amounts = dict[str, float]

_MI = 2**20
_SMALLEST_RAY_POD = 128 * _MI
_SMALLEST_SAFE_HEAD = 3072 * _MI
_ROUNDING = 1e-6


@dataclass(frozen=True)
class _GroupCapacity:
    """What each pod of one group offers."""

    offer: PodCapacity
    pods: int
    """The most pods that the group can have without an edit."""


def _capacities(manifest: CheckedManifest) -> list[_GroupCapacity]:
    scales = manifest.cluster_spec.autoscaling
    workers = [
        (group, (group.max_replicas if scales else group.wanted_replicas) * group.hosts)
        for group, _ in manifest.workers()
        if group.max_replicas > 0
    ]
    return [_GroupCapacity(capacity_of(group_spec), pods) for group_spec, pods in [(manifest.head, 1), *workers]]


def _amounts(listed: Json) -> Amounts:
    numbers = ((name, value) for name, value in listed.items() if type(value) in (int, float))
    return {name: float(value) for name, value in numbers if 0 < value < 2**64}


def _actor_resources(options: Json) -> Amounts:
    """Only what the config states: the app's code may set the rest to anything."""
    standard = {"CPU": options.get("num_cpus"), "GPU": options.get("num_gpus"), "memory": options.get("memory")}
    return _amounts(nested.mapping(options, "resources") | standard)


def _deployments(manifest: CheckedManifest) -> Iterator[tuple[Json, str]]:
    for app, field in manifest.applications():
        for index, deployment in enumerate(nested.sequence(app, "deployments")):
            yield nested.mapping(deployment), f"{field}.deployments[{index}]"


def _bundles(deployment: Json, field: str) -> list[tuple[Amounts, str]]:
    """The parts of one replica that must each fit on one pod."""
    bundles = [_amounts(nested.mapping(each)) for each in nested.sequence(deployment, "placement_group_bundles")]
    if not bundles:
        return [(_actor_resources(nested.mapping(deployment, "ray_actor_options")), f"{field}.ray_actor_options")]
    if deployment.get("placement_group_strategy") == "STRICT_PACK":
        return [(_total(bundles), f"{field}.placement_group_bundles")]
    return [(bundle, f"{field}.placement_group_bundles[{index}]") for index, bundle in enumerate(bundles)]


def _total(parts: list[Amounts]) -> Amounts:
    total: Counter[str] = Counter()
    for part in parts:
        total.update(part)
    return dict(total)


def _amount(name: str, amount: float) -> str:
    return f"{amount / 2**30:.3g}Gi of memory" if name == "memory" else f"{amount:g} {name}"


def _why_unfit(demand: Amounts, groups: list[_GroupCapacity]) -> str:
    if any(group.offer.fits(demand) for group in groups):
        return ""
    for name, amount in demand.items():
        most = max(group.offer.has(name) for group in groups)
        if amount > most + _ROUNDING:
            offer = f"the largest pod has {_amount(name, most)}" if most else "no pod has any"
            return f"asks for {_amount(name, amount)}, but {offer}, so it would wait for ever"
    return f"asks for {' and '.join(_amount(*each) for each in demand.items())}, which no one pod has together"


def each_replica_fits(manifest: CheckedManifest) -> Findings:
    groups = _capacities(manifest)
    for deployment, field in _deployments(manifest):
        for demand, where in _bundles(deployment, field):
            if reason := _why_unfit(demand, groups):
                yield LintFinding("replica-fits-no-pod", where, reason)


def driver_fits(manifest: CheckedManifest) -> Findings:
    if not manifest.cluster_spec or manifest.job_spec.get("clusterSelector"):
        return
    fields = {"CPU": "entrypointNumCpus", "GPU": "entrypointNumGpus"}
    demand = resources.driver_resources(manifest.job_spec)
    groups = _capacities(manifest)
    if reason := _why_unfit(demand, groups):
        short = next((name for name in demand if _why_unfit({name: demand[name]}, groups)), next(iter(demand)))
        yield LintFinding(
            "replica-fits-no-pod", f"{manifest.job_field}.{fields.get(short, 'entrypointResources')}", reason
        )


def all_replicas_fit(manifest: CheckedManifest) -> Findings:
    groups = _capacities(manifest)
    wanted = [
        {name: amount * _min_replicas(deployment) for name, amount in demand.items()}
        for deployment, field in _deployments(manifest)
        for demand, _ in _bundles(deployment, field)
        if not _why_unfit(demand, groups)
    ]
    for name, amount in _total(wanted).items():
        available = sum(group.offer.has(name) * min(group.pods, MAX_REPLICAS) for group in groups if group.pods > 0)
        if amount > available + _ROUNDING:
            message = f"need {_amount(name, amount)} in all, but the cluster has at most {_amount(name, available)}"
            yield LintFinding("replicas-exceed-cluster", "spec.serveConfigV2.applications", message)


def _min_replicas(deployment: Json) -> int:
    floor = nested.integer(deployment, "autoscaling_config", "min_replicas", default=1)
    return max(0, min(nested.integer(deployment, "num_replicas", default=floor), MAX_REPLICAS))


def memory(manifest: CheckedManifest) -> Findings:
    for group_spec, field in manifest.group_specs():
        written = group_spec.ray_container.limits.get("memory")
        limit, where = quantities.parse(written), f"{field}.{CONTAINER}.resources.limits[memory]"
        if limit is None or limit <= 0:
            continue
        if limit < _SMALLEST_RAY_POD:
            yield LintFinding("memory-too-small", where, f"is {written}, in which Ray cannot start")
        elif limit < _SMALLEST_SAFE_HEAD and group_spec is manifest.head:
            yield LintFinding("head-memory-low", where, f"is {written}; an idle head can use 2.7Gi, and be OOMKilled")
        store = quantities.parse(nested.at(group_spec, "rayStartParams", "object-store-memory"))
        if store is not None and store >= limit >= _SMALLEST_RAY_POD:
            message = f"leaves nothing of the container's limit of {written}"
            yield LintFinding("object-store-too-large", f"{field}.rayStartParams[object-store-memory]", message)


RULES = (each_replica_fits, driver_fits, all_replicas_fit, memory)
