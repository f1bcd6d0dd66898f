"""Keeps the claim for GCS's volume, and starts no head on a store that is not this cluster's to write to.

No claim is ever deleted from here. One that the cluster owns goes with it, by Kubernetes' garbage collection.
"""

from rayledger_core.kube import nested, quantities
from rayledger_core.planners.cluster.desired_spec import DesiredSpec
from rayledger_core.planners.cluster.status import should_suspend
from rayledger_core.planners.plan_builder import DesiredObject, PlanBuilder, Reason
from rayledger_core.ray.model.gcs_volume import CLAIM, GcsStore, GcsVolume, generated_claim
from rayledger_core.state import KubeObject, Pod, RayCluster, add_ons, gcs_volumes
from rayledger_proto.actions import PatchMetadata

LANE = "gcs-claim"
CLAIM_FAULT = "FailedToCreatePVC"
"""KubeRay's reason, also for a claim that is missing or cannot be changed."""
STORE_IN_USE = "GcsStoreInUse"


def reconcile(plan: PlanBuilder[RayCluster], desired: DesiredSpec) -> None:
    if (volume := desired.spec.gcs_volume) is None:
        return
    store, head = volume.store(plan.owner.name), plan.objects.head(plan.owner)
    obstacle = _use_named_claim(plan, volume, head) if volume.claim_name else _keep_claim(plan, desired, volume)
    # Workers do not mount the store, so they go on being made for a head that stays.
    if should_suspend(plan) or (head and not desired.restarts_cluster(head)):
        return
    if obstacle := obstacle or _other_user(plan, store):
        plan.hold_pods(obstacle.reason, obstacle.message)


def _use_named_claim(plan: PlanBuilder[RayCluster], volume: GcsVolume, head: Pod | None) -> Reason | None:
    """Only a claim that an operator made is in the view. Of any other, the scheduler tells."""
    cluster, name = plan.owner, volume.claim_name
    claim = plan.objects.named(CLAIM, cluster.namespace, name)
    if head and f'persistentvolumeclaim "{name}" not found' in head.condition("PodScheduled").message:
        plan.stall(CLAIM_FAULT, f"storage.claimName names {name}, which does not exist; the head starts once it does")
    elif claim and claim.owner_uid == cluster.uid:
        _release(plan, claim, "storage.claimName names it, so it is the user's")
    elif claim and claim.owner_uid:
        message = f"{claim.ref} belongs to {_controller(claim)}, and is deleted with that unless it is retained there"
        plan.record_event("BorrowedPVC", message, key=claim.uid)
    return None


def _keep_claim(plan: PlanBuilder[RayCluster], desired: DesiredSpec, volume: GcsVolume) -> Reason | None:
    """Returns why no head may start on it."""
    cluster = plan.owner
    if why := add_ons.why_unseen(plan.view, cluster.namespace, CLAIM):
        unseen = _stall(plan, "MissingRight", f"cannot keep the claim for GCS's volume: {why}")
        # A cluster that has run has its claim. If that has gone, Kubernetes keeps the new head from starting.
        return None if cluster.provisioned and plan.objects.head(cluster) is None else unseen
    wanted = plan.build(LANE, source=desired.body)
    claim = plan.objects.named(CLAIM, cluster.namespace, generated_claim(cluster.name))
    if claim is None:
        plan.do(wanted.create(lane=LANE, noun="PVC", because="GCS keeps its state on it"))
        return Reason("WaitingForPVC", f"the head is created once {wanted.ref} exists")
    if claim.owner_uid not in ("", cluster.uid) and _controller(claim) == f"RayCluster {cluster.name}":
        return Reason("WaitingForPVC", f"{claim.ref} of an earlier cluster of this name is still being removed")
    if plan.objects.parent(claim) is not cluster:
        message = f"{claim.ref} belongs to {_controller(claim)}; to use it all the same, set storage.claimName"
        return _stall(plan, CLAIM_FAULT, message)
    if claim.deleted_at:
        message = f"{claim.ref} is being deleted, and GCS's state goes with it once no pod uses it"
        plan.record_event("DeletingPVC", message, key=claim.uid)
        plan.wait("DeletingPVC", message)
        return plan.waits[-1]
    if not desired.current:
        return None
    _report_differences(plan, wanted, claim)
    return _follow_deletion_policy(plan, volume, wanted, claim)


def _follow_deletion_policy(
    plan: PlanBuilder[RayCluster], volume: GcsVolume, wanted: DesiredObject, claim: KubeObject
) -> Reason | None:
    cluster, policy = plan.owner, volume.deletion_policy
    if claim.owner_uid:
        if policy != "Retain":
            return None
        _release(plan, claim, "its deletionPolicy is Retain")
        return Reason("WaitingForPVC", f"the head is created once {claim.ref} is set to outlive the cluster")
    inherited = claim.created < cluster.created
    # Somebody chose to keep an inherited claim, which a default must not undo.
    deletes = policy == "DeleteWithCluster" or not (policy or inherited)
    if inherited:
        fate = "It is deleted with this cluster" if deletes else "It stays retained"
        message = f"{claim.ref} was there before this cluster, so GCS resumes from the state on it. {fate}."
        plan.record_event("ReusedPVC", message, key=claim.uid, type="Normal")
    if deletes:
        owners = [*_other_owners(plan, claim), *wanted.body["metadata"]["ownerReferences"]]
        _set_owners(plan, claim, owners, "it is to be deleted with the cluster")
    return None


def _release(plan: PlanBuilder[RayCluster], claim: KubeObject, because: str) -> None:
    _set_owners(plan, claim, _other_owners(plan, claim), because)


def _other_owners(plan: PlanBuilder[RayCluster], claim: KubeObject) -> list[object]:
    owners = nested.sequence(claim.body, "metadata", "ownerReferences")
    return [each for each in owners if nested.string(each, "uid") != plan.owner.uid]


def _set_owners(plan: PlanBuilder[RayCluster], claim: KubeObject, owners: list[object], because: str) -> None:
    metadata = {"ownerReferences": owners or None}
    plan.do(
        PatchMetadata(
            lane=LANE, noun="PVC", because=because, target=claim.ref, metadata=metadata, version=claim.version
        )
    )


def _report_differences(plan: PlanBuilder[RayCluster], wanted: DesiredObject, claim: KubeObject) -> None:
    """A claim that has more than is asked for, as after it was expanded by hand, serves as it is."""
    asked, live = wanted.body["spec"], claim.spec
    size, has = (nested.at(each, "resources", "requests", "storage") for each in (asked, live))
    growth = (quantities.parse(size) or 0) - (quantities.parse(has) or 0)
    fixed = []
    if "storageClassName" in asked and asked["storageClassName"] != nested.string(live, "storageClassName"):
        fixed.append("storageClassName")
    if set(asked["accessModes"]) != set(nested.sequence(live, "accessModes")):
        fixed.append("accessModes")
    if fixed:
        advice = "revert the edit, or delete the claim and all pods, which loses GCS's state"
        plan.stall(CLAIM_FAULT, f"{claim.ref} cannot change its {' or '.join(fixed)}; {advice}")
    elif growth > 0:
        advice = "raise the claim's own spec.resources.requests.storage if its class allows that, or revert the edit"
        plan.stall(CLAIM_FAULT, f"{claim.ref} has {has}, and storage.size asks for {size}; {advice}")
    elif growth < 0:
        plan.record_event(CLAIM_FAULT, f"{claim.ref} keeps its {has}: a claim cannot shrink to {size}", key=str(size))


def _other_user(plan: PlanBuilder[RayCluster], store: GcsStore) -> Reason | None:
    if (user := gcs_volumes.other_user(plan.objects, plan.owner, store)) is None:
        return None
    other = user if isinstance(user, RayCluster) else plan.objects.parent(user, RayCluster)
    if other is None or other.deleted_at or other.spec.suspend:
        message = f"waiting for {user.name} to leave the store on {store.claim}; if its node is lost, force-delete it"
        return Reason("HeadPodTerminating", message)
    advice = f"remove storage.claimName, or delete {other.name} to hand the store over"
    return _stall(plan, STORE_IN_USE, f"{other.ref} has the store on {store.claim}, which takes one head; {advice}")


def _stall(plan: PlanBuilder[RayCluster], reason: str, message: str) -> Reason:
    plan.stall(reason, message)
    return Reason(reason, message)


def _controller(claim: KubeObject) -> str:
    owners = nested.sequence(claim.body, "metadata", "ownerReferences")
    found = (f"{each.get('kind')} {each.get('name')}" for each in owners if each.get("uid") == claim.owner_uid)
    return next(found, "another cluster")
