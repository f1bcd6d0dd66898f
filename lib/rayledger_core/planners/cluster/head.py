"""Keeps exactly one head."""

from datetime import timedelta

from rayledger_core.builders import recipes
from rayledger_core.planners.cluster import pods, status
from rayledger_core.planners.cluster.desired_spec import DesiredSpec
from rayledger_core.planners.plan_builder import PlanBuilder, annotate
from rayledger_core.ray import labels, names, specs
from rayledger_core.state import Pod
from rayledger_proto.actions import Create, Delete, PodSlot

LANE = "head"
OVERDUE = timedelta(seconds=30)
LANDS_WITHIN = timedelta(minutes=2)
"""The API server gives up on a request after one."""


def plan(draft: PlanBuilder, wanted: DesiredSpec) -> None:
    everyone = draft.view.objects.pods(draft.owner)
    heads = [pod for pod in everyone if pod.is_head]
    present = [pod for pod in heads if not pod.deleted_at]
    if not _replaceable(draft, wanted, heads) and all(pod.dead for pod in present):
        draft.stall("HeadPodLost", f"the head is gone, and {labels.DISABLE_HEAD_RESTART} forbids another")
    elif dead := [pod for pod in present if pod.dead]:
        pods.remove_dead(draft, labels.HEAD_GROUP, dead)
    elif spares := _spares(draft, present):
        # This delete can land late too, when the spare has become the only head.
        spare, because = spares[0], "a creation that went unanswered has made a second head"
        draft.do(
            Delete(lane="spare-head", noun="HeadPod", because=because, targets=(spare.ref,), version=spare.version)
        )
    elif len(present) > 1:
        found = ", ".join(pod.name for pod in present)
        draft.stall("MultipleHeadPods", f"there are several heads ({found}); delete all but the one in use")
    elif not present:
        if all(_out_of_the_way(draft, wanted, pod) for pod in heads):
            _create(draft, wanted)
    elif wanted.recreates and wanted.current and wanted.outdated(present[0]):
        draft.delete("recreate", "Pod", "the head's template changed, and upgradeStrategy is Recreate", list(everyone))
    elif wanted.recreates:
        pods.adopt(draft, wanted, present)
        _outdate_kuberays_hash(draft, present[0])


def is_being_made(draft: PlanBuilder) -> bool:
    return any(action.lane == LANE for action in draft.actions)


def _outdate_kuberays_hash(draft: PlanBuilder, head: Pod) -> None:
    """A returning KubeRay restamps another version's head. Under its own, an edit since would recreate every pod."""
    if head.annotations.get(labels.KUBERAY_VERSION) != labels.OUR_VERSION:
        version, because = {labels.KUBERAY_VERSION: labels.OUR_VERSION}, "KubeRay's hash of the spec is not kept up"
        draft.do(annotate(head, version, lane="restamp", because=because))


def _spares(draft: PlanBuilder, present: list[Pod]) -> list[Pod]:
    """A create whose answer was lost can land after its retry. The first head is the one in use."""
    in_order = sorted(present, key=lambda pod: (pod.created, not pod.ready, pod.phase == "Pending"))
    ours = (pod for pod in in_order[1:] if pod.owner_uid == draft.owner.uid and labels.TEMPLATE in pod.annotations)
    return [pod for pod in ours if pod.created < in_order[0].created + LANDS_WITHIN]


def _replaceable(draft: PlanBuilder, wanted: DesiredSpec, heads: list[Pod]) -> bool:
    cluster = draft.owner
    if specs.annotation(wanted.body, labels.DISABLE_HEAD_RESTART) != "true":
        return True
    if cluster.labels.get(labels.SUBMISSION_MODE) != "SidecarMode":
        return not status.provisioned(cluster)
    # A sidecar submits without waiting for the workers, so its first head is its last.
    if heads and labels.HAD_HEAD not in cluster.annotations:
        because = "a second head would run the job again"
        draft.do(annotate(cluster, {labels.HAD_HEAD: "true"}, lane="had-head", because=because, cas=True))
    return not (heads or labels.HAD_HEAD in cluster.annotations or status.provisioned(cluster))


def _out_of_the_way(draft: PlanBuilder, wanted: DesiredSpec, leaving: Pod) -> bool:
    """A head on a lost node stays Terminating for ever, so it is not waited for long."""
    assert leaving.deleted_at
    name_needed = names.fixed_head_pod(wanted.body, deterministic=draft.policy.deterministic_head_pod_name)
    stopped = leaving.dead or (leaving.ray is not None and leaving.ray.terminated is not None)
    # Two heads that share Redis would corrupt each other's state.
    if not name_needed and (
        stopped or (not specs.fault_tolerant(wanted.body) and draft.due(leaving.deleted_at + OVERDUE))
    ):
        return True
    draft.wait("HeadPodTerminating", f"waiting for {leaving.name} to stop; if its node is lost, force-delete it")
    return False


def _create(draft: PlanBuilder, wanted: DesiredSpec) -> None:
    first = []
    for obj in recipes.prerequisites(wanted.body):
        given = recipes.BuildInputs(wanted.body, {"kind": obj["kind"], "name": names.of(obj)}, draft.policy, {})
        recipe = draft.describe("prerequisite", given, obj)
        first.append(
            Create(lane=LANE, noun=obj["kind"], because="the head needs it", target=draft.ref(obj), recipe=recipe)
        )
    fixed = names.fixed_head_pod(wanted.body, deterministic=draft.policy.deterministic_head_pod_name)
    # A sidecar would run its job before a second head could be removed, so there every try has the same name.
    sidecar = draft.owner.labels.get(labels.SUBMISSION_MODE) == "SidecarMode"
    suffix = names.suffix(draft.owner.uid, LANE) if sidecar else draft.suffix(LANE)
    slot = PodSlot(name=fixed or names.head_pod_prefix(draft.owner.name) + suffix)
    draft.do(*first, wanted.create_pods(draft, labels.HEAD_GROUP, [slot], lane=LANE, because="the cluster has no head"))
