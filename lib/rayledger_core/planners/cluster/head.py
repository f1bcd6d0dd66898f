"""Keeps exactly one head pod."""

from datetime import timedelta

from rayledger_core.builders.children import prerequisites
from rayledger_core.planners.cluster import pods
from rayledger_core.planners.cluster.desired_spec import DesiredSpec
from rayledger_core.planners.plan_builder import PlanBuilder, annotate
from rayledger_core.ray import labels, names
from rayledger_core.state import Pod, RayCluster
from rayledger_proto.actions import Delete, PodSlot

CREATE_LANE = "head"
RECREATE_LANE = "recreate"
TERMINATION_TIMEOUT = timedelta(seconds=30)
"""How long a head is waited for after the end of its grace period."""
LATE_CREATE_WINDOW = timedelta(minutes=2)
"""How late a create can still take effect. The API server gives up on a request after one minute."""


def reconcile(plan: PlanBuilder[RayCluster], desired: DesiredSpec) -> None:
    all_pods = plan.objects.pods(plan.owner)
    heads = [pod for pod in all_pods if pod.is_head]
    present = [pod for pod in heads if not pod.deleted_at]
    _record_first_sidecar_head(plan, desired, heads)
    if not _may_be_replaced(plan.owner, desired, heads) and all(pod.dead for pod in present):
        plan.stall("HeadPodLost", f"the head is gone, and {labels.DISABLE_HEAD_RESTART} forbids another")
    elif dead := [pod for pod in present if pod.dead]:
        pods.delete_dead(plan, labels.HEAD_GROUP, dead)
    elif duplicates := _duplicates(plan.owner, present):
        # This delete can be late too, when the duplicate has become the only head. The version guards against that.
        pod, because = duplicates[0], "a creation that went unanswered has made a second head"
        plan.do(Delete(lane="spare-head", noun="HeadPod", because=because, targets=(pod.ref,), version=pod.version))
    elif len(present) > 1:
        found = ", ".join(pod.name for pod in present)
        plan.stall("MultipleHeadPods", f"there are several heads ({found}); delete all but the one in use")
    elif not present:
        if blocking := next((pod for pod in heads if _blocks_successor(plan, desired, pod)), None):
            plan.wait(
                "HeadPodTerminating", f"waiting for {blocking.name} to stop; if its node is lost, force-delete it"
            )
        else:
            _create(plan, desired)
    elif desired.recreates and desired.current and desired.is_outdated(present[0]):
        because = "the head's template changed, and upgradeStrategy is Recreate"
        if plan.may_create_pods():
            plan.delete(all_pods, lane=RECREATE_LANE, noun="Pod", because=because)
    elif desired.recreates:
        pods.adopt(plan, desired, present)
        _invalidate_kuberay_hash(plan, present[0])


def _runs_sidecar_job(cluster: RayCluster) -> bool:
    return cluster.labels.get(labels.SUBMISSION_MODE) == "SidecarMode"


def _record_first_sidecar_head(plan: PlanBuilder[RayCluster], desired: DesiredSpec, heads: list[Pod]) -> None:
    """A sidecar submits without waiting for the workers, so its first head is its last."""
    cluster = plan.owner
    single_use = desired.manifest.head_restart_disabled and _runs_sidecar_job(cluster)
    if single_use and heads and labels.HAD_HEAD not in cluster.annotations:
        because = "a second head would run the job again"
        plan.do(annotate(cluster, {labels.HAD_HEAD: "true"}, lane="had-head", because=because, if_unchanged=True))


def _may_be_replaced(cluster: RayCluster, desired: DesiredSpec, heads: list[Pod]) -> bool:
    if not desired.manifest.head_restart_disabled:
        return True
    may_have_submitted = _runs_sidecar_job(cluster) and (heads or labels.HAD_HEAD in cluster.annotations)
    return not (cluster.provisioned or may_have_submitted)


def _duplicates(cluster: RayCluster, present: list[Pod]) -> list[Pod]:
    """A create whose answer was lost can take effect after its retry. The first head is the one in use."""
    in_order = sorted(present, key=lambda pod: (pod.created, not pod.ready, pod.phase == "Pending"))
    ours = (pod for pod in in_order[1:] if pod.owner_uid == cluster.uid and labels.TEMPLATE in pod.annotations)
    return [pod for pod in ours if pod.created < in_order[0].created + LATE_CREATE_WINDOW]


def _blocks_successor(plan: PlanBuilder[RayCluster], desired: DesiredSpec, terminating: Pod) -> bool:
    assert terminating.deleted_at
    if _fixed_name(plan, desired):
        return True
    if terminating.dead or (terminating.ray and terminating.ray.terminated):
        return False
    # Two heads that share a store would corrupt each other's state.
    if desired.manifest.fault_tolerant:
        return True
    # A head on a lost node stays Terminating for ever.
    return not plan.is_due(terminating.deleted_at + TERMINATION_TIMEOUT)


def _fixed_name(plan: PlanBuilder[RayCluster], desired: DesiredSpec) -> str | None:
    return names.fixed_head_pod(desired.body, deterministic=plan.policy.deterministic_head_pod_name)


def _create(plan: PlanBuilder[RayCluster], desired: DesiredSpec) -> None:
    cluster, lane = plan.owner, CREATE_LANE
    first = [
        desired.child(plan, "prerequisite", obj).create(lane=lane, noun=obj["kind"], because="the head needs it")
        for obj in prerequisites(desired.body, plan.policy)
    ]
    # A sidecar would run its job before a second head could be removed, so there every try has the same name.
    suffix = names.suffix(cluster.uid, lane) if _runs_sidecar_job(cluster) else plan.name_suffix(lane)
    slot = PodSlot(name=_fixed_name(plan, desired) or names.head_pod_prefix(cluster.name) + suffix)
    plan.do(*first, desired.create_pods(plan, labels.HEAD_GROUP, [slot], lane=lane, because="the cluster has no head"))


def _invalidate_kuberay_hash(plan: PlanBuilder[RayCluster], head: Pod) -> None:
    """If KubeRay returns to a head that has its own version and an old hash, it recreates every pod.

    On a head of any other version it only writes a new hash.
    """
    if head.annotations.get(labels.KUBERAY_VERSION) != labels.OUR_VERSION:
        version, because = {labels.KUBERAY_VERSION: labels.OUR_VERSION}, "KubeRay's hash of the spec is not kept up"
        plan.do(annotate(head, version, lane="restamp", because=because))
