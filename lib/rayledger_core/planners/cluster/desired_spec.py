"""The spec that a cluster is kept to: its own, or the last valid one while its own is invalid."""

from dataclasses import dataclass
from typing import Self

from rayledger_core.builders import recipes
from rayledger_core.planners.plan_builder import DesiredObject, PlanBuilder
from rayledger_core.ray import labels, names
from rayledger_core.ray.keyed_digests import comparable
from rayledger_core.ray.model import ClusterSpec, RayManifest, WorkerGroup
from rayledger_core.state import Pod, RayCluster
from rayledger_core.state.scheduling import recipe_params
from rayledger_proto.actions import CreatePods, PodSlot
from rayledger_proto.base import Json

EARLIER_TEMPLATE = "earlier"
"""Stands for the template hash of an adopted pod whose template is known not to be the present one."""


@dataclass(frozen=True)
class DesiredSpec:
    manifest: RayManifest
    hashes: dict[str, str]
    groups: list[WorkerGroup]
    current: bool
    """False if this is the last valid spec, standing in for an invalid one. No running pod is replaced for it."""

    @classmethod
    def of(cls, plan: PlanBuilder[RayCluster]) -> Self | None:
        """None if no valid spec of the cluster is known."""
        cluster, last_valid = plan.owner, plan.reconcile_state.last_valid
        if cluster.usable:
            return cls(cluster, cluster.fingerprints, cluster.spec.groups, current=True)
        if last_valid is None:
            return None
        manifest = RayManifest(last_valid.body)
        groups = manifest.cluster_spec.groups
        if manifest.cluster_spec.autoscaling:
            # The autoscaler goes on writing sizes into the invalid spec.
            groups = [group.scaled_like(cluster.spec.groups_by_name.get(group.name, group)) for group in groups]
        return cls(manifest, last_valid.fingerprints, groups, current=False)

    @property
    def body(self) -> Json:
        return self.manifest.body

    @property
    def spec(self) -> ClusterSpec:
        return self.manifest.cluster_spec

    @property
    def recreates(self) -> bool:
        return self.spec.upgrade_strategy == "Recreate"

    def template_hash(self, group: str) -> str:
        return self.hashes.get(f"template/{group}", "")

    def is_outdated(self, pod: Pod) -> bool:
        """A pod that another operator made is taken to be current, because taking over must restart nothing."""
        template = self.template_hash(pod.group)
        built_from = pod.annotations.get(labels.TEMPLATE, template)
        return built_from == EARLIER_TEMPLATE or (comparable(built_from, template) and built_from != template)

    def restarts_cluster(self, head: Pod | None) -> bool:
        """Whether an edit has changed this head's template, so that all pods are to be replaced."""
        return head is not None and self.recreates and self.is_outdated(head)

    def replaces_on_edit(self, pod: Pod) -> bool:
        return self.recreates or (pod.is_worker and bool(self.manifest.rolling_update))

    def child(self, plan: PlanBuilder[RayCluster], builder: str, body: Json) -> DesiredObject:
        """One of the objects that a builder gives for this spec."""
        return plan.build(builder, {"kind": body["kind"], "name": names.of(body)}, source=self.body, body=body)

    def create_pods(
        self, plan: PlanBuilder[RayCluster], group: str, slots: list[PodSlot], *, lane: str, because: str
    ) -> CreatePods:
        params = {"template": self.template_hash(group)} | recipe_params(plan.view, plan.owner, plan.owner, plan.policy)
        first = recipes.build_pod(group, slots[0], recipes.BuildInputs(self.body, params, plan.policy, {}))
        recipe = plan.build("pod", params, source=self.body, body=first).recipe
        noun = pod_noun(group)
        return CreatePods(lane=lane, noun=noun, because=because, group=group, pods=tuple(slots), recipe=recipe)


def pod_noun(group: str) -> str:
    """What Events call the pods of a group, as in `CreatedHeadPod`."""
    return "HeadPod" if group == labels.HEAD_GROUP else "WorkerPod"
