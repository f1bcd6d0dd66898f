"""The spec that a cluster is kept to."""

from dataclasses import dataclass, replace

from rayledger_core.builders import recipes
from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.ray import labels, specs
from rayledger_core.ray.keyed_digests import comparable
from rayledger_core.state import Pod
from rayledger_proto.actions import CreatePods, PodSlot
from rayledger_proto.base import Json

EARLIER = "earlier"
"""Stands for the template of an adopted pod that is known not to be the present one."""


@dataclass(frozen=True)
class DesiredSpec:
    body: Json
    fingerprints: dict[str, str]
    groups: list[specs.Group]
    current: bool
    """False if this is the last valid spec, standing in for an invalid one. No running pod is replaced for it."""

    @property
    def spec(self) -> Json:
        return specs.mapping(self.body, "spec")

    @property
    def recreates(self) -> bool:
        return specs.string(self.spec, "upgradeStrategy", "type") == "Recreate"

    def template(self, group: str) -> str:
        return self.fingerprints.get(f"template/{group}", "")

    def outdated(self, pod: Pod) -> bool:
        """A pod that another operator made is taken to be current: taking over must restart nothing."""
        template = self.template(pod.group)
        built_from = pod.annotations.get(labels.TEMPLATE, template)
        return built_from == EARLIER or (comparable(built_from, template) and built_from != template)

    def replaces(self, pod: Pod) -> bool:
        """Whether an edit of its template would."""
        return self.recreates or (pod.is_worker and bool(specs.annotation(self.body, labels.ROLLING_UPDATE)))

    def create_pods(
        self, draft: PlanBuilder, group: str, slots: list[PodSlot], *, lane: str, because: str
    ) -> CreatePods:
        given = recipes.BuildInputs(self.body, {"template": self.template(group)}, draft.policy, {})
        recipe = draft.describe("pod", given, recipes.build_pod(group, slots[0], given))
        noun = "HeadPod" if group == labels.HEAD_GROUP else "WorkerPod"
        return CreatePods(lane=lane, noun=noun, because=because, group=group, pods=tuple(slots), recipe=recipe)


def wanted_of(draft: PlanBuilder, *, valid: bool) -> DesiredSpec | None:
    cluster, kept = draft.owner, draft.memory.last_valid
    if valid:
        return DesiredSpec(cluster.body, cluster.fingerprints, specs.groups(cluster.spec), current=True)
    if kept is None:
        return None
    groups = specs.groups(kept.body["spec"])
    if specs.autoscaling(kept.body["spec"]):
        # The autoscaler goes on writing sizes into the invalid spec.
        live = {group.name: group for group in specs.groups(cluster.spec)}
        sized = ((group, live.get(group.name, group)) for group in groups)
        groups = [
            replace(group, replicas=now.replicas, workers_to_delete=now.workers_to_delete) for group, now in sized
        ]
    return DesiredSpec(kept.body, kept.fingerprints, groups, current=False)
