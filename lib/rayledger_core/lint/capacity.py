"""Whether what is asked of Ray fits the pods that it may have."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from rayledger_core.kube import quantities
from rayledger_core.lint.findings import Findings, LintFinding
from rayledger_core.lint.manifest import CONTAINER, CheckedManifest
from rayledger_core.ray import resources, specs
from rayledger_core.ray.capacity import Offer, offer_of
from rayledger_proto.base import Json

Amounts = dict[str, float]

_MI = 2**20
_SMALLEST_RAY_POD = 128 * _MI
_SMALLEST_SAFE_HEAD = 3072 * _MI
_ROUNDING = 1e-6


@dataclass(frozen=True)
class _Shape:
    """One group's pods."""

    offer: Offer
    pods: int
    """The most that it may have without an edit."""


def _shapes(subject: CheckedManifest) -> list[_Shape]:
    scales = specs.autoscaling(subject.cluster)
    counted = [(subject.head, 1)] + [
        (group.spec, (group.max_replicas if scales else group.wanted_replicas) * group.hosts)
        for group, _ in subject.workers()
        if group.max_replicas > 0
    ]
    return [_Shape(offer_of(group_spec), pods) for group_spec, pods in counted]


def _amounts(listed: Json) -> Amounts:
    numbers = ((name, value) for name, value in listed.items() if type(value) in (int, float))
    return {name: float(value) for name, value in numbers if 0 < value < 2**64}


def _actor(options: Json) -> Amounts:
    """Only what the config states: the app's code may set the rest to anything."""
    standard = {"CPU": options.get("num_cpus"), "GPU": options.get("num_gpus"), "memory": options.get("memory")}
    return _amounts(specs.mapping(options, "resources") | standard)


def _deployments(subject: CheckedManifest) -> Iterator[tuple[Json, str]]:
    for app, field in subject.applications():
        for index, deployment in enumerate(specs.sequence(app, "deployments")):
            yield specs.mapping(deployment), f"{field}.deployments[{index}]"


def _pieces(deployment: Json, field: str) -> list[tuple[Amounts, str]]:
    """The parts of one replica that must each fit on one pod."""
    bundles = [_amounts(specs.mapping(each)) for each in specs.sequence(deployment, "placement_group_bundles")]
    if not bundles:
        return [(_actor(specs.mapping(deployment, "ray_actor_options")), f"{field}.ray_actor_options")]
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


def _misfit(demand: Amounts, shapes: list[_Shape]) -> str:
    if any(shape.offer.fits(demand) for shape in shapes):
        return ""
    for name, amount in demand.items():
        most = max(shape.offer.has(name) for shape in shapes)
        if amount > most + _ROUNDING:
            offer = f"the largest pod has {_amount(name, most)}" if most else "no pod has any"
            return f"asks for {_amount(name, amount)}, but {offer}, so it would wait for ever"
    return f"asks for {' and '.join(_amount(*each) for each in demand.items())}, which no one pod has together"


def each_replica_fits(subject: CheckedManifest) -> Findings:
    shapes = _shapes(subject)
    for deployment, field in _deployments(subject):
        for demand, where in _pieces(deployment, field):
            if reason := _misfit(demand, shapes):
                yield LintFinding("replica-fits-no-pod", where, reason)


def driver_fits(subject: CheckedManifest) -> Findings:
    if not subject.cluster or subject.job.get("clusterSelector"):
        return
    fields = {"CPU": "entrypointNumCpus", "GPU": "entrypointNumGpus"}
    custom = resources.custom_resources(specs.string(subject.job, "entrypointResources")) or {}
    demand = _amounts(custom | {name: subject.job.get(field) for name, field in fields.items()})
    shapes = _shapes(subject)
    if reason := _misfit(demand, shapes):
        short = next((name for name in demand if _misfit({name: demand[name]}, shapes)), next(iter(demand)))
        yield LintFinding(
            "replica-fits-no-pod", f"{subject.job_field}.{fields.get(short, 'entrypointResources')}", reason
        )


def all_replicas_fit(subject: CheckedManifest) -> Findings:
    shapes = _shapes(subject)
    wanted = [
        {name: amount * _fewest_replicas(deployment) for name, amount in demand.items()}
        for deployment, field in _deployments(subject)
        for demand, _ in _pieces(deployment, field)
        if not _misfit(demand, shapes)
    ]
    for name, amount in _total(wanted).items():
        room = sum(shape.offer.has(name) * min(shape.pods, specs.MAX_REPLICAS) for shape in shapes if shape.pods > 0)
        if amount > room + _ROUNDING:
            message = f"need {_amount(name, amount)} in all, but the cluster has at most {_amount(name, room)}"
            yield LintFinding("replicas-exceed-cluster", "spec.serveConfigV2.applications", message)


def _fewest_replicas(deployment: Json) -> int:
    floor = specs.integer(deployment, "autoscaling_config", "min_replicas", default=1)
    return max(0, min(specs.integer(deployment, "num_replicas", default=floor), specs.MAX_REPLICAS))


def memory(subject: CheckedManifest) -> Findings:
    for group_spec, field in subject.group_specs():
        written = specs.at(specs.ray_container(group_spec), "resources", "limits", "memory")
        limit, where = quantities.parse(written), f"{field}.{CONTAINER}.resources.limits[memory]"
        if limit is None or limit <= 0:
            continue
        if limit < _SMALLEST_RAY_POD:
            yield LintFinding("memory-too-small", where, f"is {written}, in which Ray cannot start")
        elif limit < _SMALLEST_SAFE_HEAD and group_spec is subject.head:
            yield LintFinding("head-memory-low", where, f"is {written}; an idle head can use 2.7Gi, and be OOMKilled")
        store = quantities.parse(specs.at(group_spec, "rayStartParams", "object-store-memory"))
        if store is not None and store >= limit >= _SMALLEST_RAY_POD:
            message = f"leaves nothing of the container's limit of {written}"
            yield LintFinding("object-store-too-large", f"{field}.rayStartParams[object-store-memory]", message)


RULES = (each_replica_fits, driver_fits, all_replicas_fit, memory)
