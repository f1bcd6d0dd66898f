"""The work that waits in Ray for resources, and the pods that a cluster has or may get."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from rayledger_core.diagnosis.context import ClusterContext, running_since
from rayledger_core.kube.text import counted, some
from rayledger_core.ray.capacity import FROM_THE_NODE, PodCapacity, capacity_of
from rayledger_core.ray.model import WorkerGroup
from rayledger_core.ray.placement import Bundle, Offer, Resources, amounts, total_of
from rayledger_core.ray.resources import driver_resources
from rayledger_core.state.history.records import Reported, Timestamped
from rayledger_proto.inspections import PlacementGroup

# Ray finds these on a node for itself, or makes them up for placement groups.
_UNDECLARED = (*FROM_THE_NODE, "bundle")
_PIN = re.compile(r"accelerator_type:|node:(?!__internal)")
_REPLICA_GROUP = "SERVE_REPLICA::"


@dataclass(frozen=True)
class ResourceDemand:
    of: Literal["replica", "placement group", "actor", "task"]
    """Work that is not known to be anything else counts as a task."""
    who: str
    bundles: tuple[Bundle, ...]
    """All that it needs at once."""
    since: datetime
    strategy: str = ""
    app: str = ""
    """The Serve app, if the demand is for one of its replicas."""
    evidence: Timestamped | None = None
    pinned_to: tuple[str, ...] = ()
    """The accelerator types and nodes that it asks for, which no manifest shows."""

    @property
    def needs(self) -> str:
        if len(self.bundles) == 1 and self.bundles[0].copies == 1:
            return amounts(self.bundles[0].resources)
        parts = some(f"{counted(each.copies, 'bundle')} of {amounts(each.resources)}" for each in self.bundles)
        return f"{amounts(total_of(self.bundles))} at once ({', '.join(filter(None, [parts, self.strategy]))})"


def demands_unknown(cluster: ClusterContext) -> bool:
    return cluster.probe is None or (cluster.probe.answer.demands is None and cluster.probe.answer.serve is None)


def demands_of(cluster: ClusterContext) -> list[ResourceDemand]:
    """Those of which most is known come first."""
    return [*_replicas(cluster), *_placement_groups(cluster), *_others(cluster)]


def declarable(resources: Resources) -> Resources:
    kept = (name for name in resources if not name.startswith(_UNDECLARED) and "_group_" not in name)
    return {name: resources[name] for name in kept if resources[name] > 0}


def bundles_of(group: PlacementGroup) -> tuple[Bundle, ...]:
    return tuple(Bundle(asked, each.count) for each in group.bundles if (asked := declarable(each.resources)))


def offers_of(cluster: ClusterContext, *, at_maximum: bool = False) -> list[Offer]:
    """The most pods that it can have without an edit. With `at_maximum`, as if it had an autoscaler."""
    spec = cluster.obj.spec
    if not at_maximum and (measured := _measured(cluster)):
        return measured
    grows = spec.autoscaling or at_maximum
    pods = ((each, each.max_replicas * each.hosts if grows else each.wanted_pods) for each in spec.groups)
    workers = [Offer(capacity_of(group), count) for group, count in pods if count > 0 and not group.suspended]
    return [Offer(capacity_of(spec.head), 1), *workers]


def groups_that_can_grow(cluster: ClusterContext) -> list[WorkerGroup]:
    groups = cluster.obj.spec.groups if cluster.obj.spec.autoscaling else []
    return [group for group in groups if group.replicas < group.max_replicas and not group.suspended]


def is_scaling_up(cluster: ClusterContext) -> bool:
    return sum(bool(running_since(pod)) for pod in cluster.workers) < cluster.obj.spec.wanted_workers


def last_resize(cluster: ClusterContext) -> datetime:
    starts = filter(None, map(running_since, cluster.pods))
    return max([cluster.obj.created, *(each.at for each in cluster.history.scalings), *starts])


def _measured(cluster: ClusterContext) -> list[Offer]:
    """What Ray found in the pods, if they are all that the cluster can have. A manifest may leave CPUs to the node."""
    capacity, spec = cluster.inspection.capacity, cluster.obj.spec
    nodes = capacity.item.nodes if capacity else ()
    complete = len(nodes) == spec.wanted_workers + 1 and {each.ip for each in nodes} == {pod.ip for pod in cluster.pods}
    if not complete or groups_that_can_grow(cluster) or not all(each.total for each in nodes):
        return []
    return [Offer(PodCapacity({"memory": math.inf} | each.total), 1) for each in nodes]


def _replicas(cluster: ClusterContext) -> Iterator[ResourceDemand]:
    answer, demanding = cluster.probe.answer if cluster.probe else None, cluster.history.demand_since
    waiting = [declarable(each.resources) for each in (answer.demands or () if answer else ()) if not each.bundles]
    for name, app in sorted(cluster.serve.apps.items()) if cluster.serve else ():
        short = cluster.history.apps[name].under_replicated_since if name in cluster.history.apps else None
        for deployment, each in sorted(app.deployments.items()):
            if not (short and each.running_replicas < each.target_replicas and (asked := declarable(each.resources))):
                continue
            who, bundles = f'a replica of {deployment} in app "{name}"', (Bundle(asked, 1),)
            if not any(offer.pod.fits(asked) for offer in offers_of(cluster)):
                yield ResourceDemand("replica", who, bundles, short.at, app=name)
            # A replica that is loading its model has been placed, and is no longer among Ray's demands.
            elif demanding and asked in waiting:
                yield ResourceDemand("replica", who, bundles, max(short.at, demanding.at), app=name)


def _waiting_groups(cluster: ClusterContext) -> list[Reported[PlacementGroup]]:
    """An inspection can be older than the last probe, which says whether anything still waits."""
    if cluster.probe and cluster.probe.answer.demands == ():
        return []
    return [each for each in cluster.inspection.placement_groups if each.item.state in ("PENDING", "RESCHEDULING")]


def _placement_groups(cluster: ClusterContext) -> Iterator[ResourceDemand]:
    for each in _waiting_groups(cluster):
        group, app = each.item, ""
        who = f'placement group "{group.name}"' if group.name else "a placement group"
        if group.name.startswith(_REPLICA_GROUP):
            app = group.name.removeprefix(_REPLICA_GROUP).partition("#")[0]
            who = f'the placement group of a replica in app "{app}"'
        since = (group.created_at if group.state == "PENDING" else None) or each.at
        if bundles := bundles_of(group):
            yield ResourceDemand("placement group", who, bundles, since, group.strategy, app, each)


def _others(cluster: ClusterContext) -> Iterator[ResourceDemand]:
    if not (cluster.probe and (demanding := cluster.history.demand_since)):
        return
    inside, replicas = cluster.inspection, [each.bundles for each in _replicas(cluster)]
    for demand in cluster.probe.answer.demands or ():
        asked = declarable(demand.resources)
        bundles = (Bundle(asked, 1),)
        if not asked or (_waiting_groups(cluster) if demand.bundles else bundles in replicas):
            continue
        actor = next((each for each in inside.pending_actors if declarable(each.item.resources) == asked), None)
        task = next((each for each in inside.pending_tasks if declarable(each.item.resources) == asked), None)
        pins = tuple(name for name in demand.resources if _PIN.match(name))
        if demand.bundles:
            yield ResourceDemand("task", "a bundle of a placement group", bundles, demanding.at)
        elif asked == _asked_by_driver(cluster):
            yield ResourceDemand("actor", "the job's driver", bundles, demanding.at)
        elif actor:
            since = max(actor.at, demanding.at)
            yield ResourceDemand(
                "actor", f"actor {actor.item.class_name}", bundles, since, evidence=actor, pinned_to=pins
            )
        else:
            who = f"task {task.item.name}" if task else "a task or actor"
            yield ResourceDemand("task", who, bundles, demanding.at, evidence=task, pinned_to=pins)


def _asked_by_driver(cluster: ClusterContext) -> Resources:
    job = cluster.owner.job
    return driver_resources(job.spec) if job and job.status.job_status in ("", "PENDING") else {}
