"""Why a head waits for the volume that holds GCS's state, in the words of the scheduler and the volume controllers."""

from dataclasses import dataclass
from datetime import datetime

from rayledger_core.diagnosis.claims import seen
from rayledger_core.diagnosis.context import ClusterContext, changed_at
from rayledger_core.diagnosis.kube_events import events_about
from rayledger_core.kube import nested
from rayledger_core.kube.text import brief, sentence
from rayledger_core.ray.kinds import RAY_KINDS
from rayledger_core.ray.model.gcs_volume import CLAIM, GcsStore
from rayledger_core.state import KubeObject, Pod, gcs_volumes
from rayledger_proto.incidents import Claim

REFUSED_SECONDS = 30
"""For what will not change by itself, unless it is about to be applied along with the cluster."""
PROVISIONING_SECONDS = 300
DETACHING_SECONDS = 120
_CHOSEN_NODE = "volume.kubernetes.io/selected-node"


@dataclass(frozen=True)
class VolumeWait:
    claim: str
    what: str
    """Continues "The claim NAME"."""
    cause: Claim
    remedy: str
    since: datetime
    patience: float
    """For how many seconds it is an ordinary wait."""


def storage_field(cluster: ClusterContext) -> str:
    return ".".join((*RAY_KINDS[cluster.owner.obj.kind].cluster_spec_path, "gcsFaultToleranceOptions.storage"))


def taken_store(cluster: ClusterContext) -> tuple[GcsStore, KubeObject] | None:
    """The cluster's store and who has it, if another does. Of two heads, that is the first."""
    head = cluster.head
    store = head.gcs_store if head else cluster.obj.gcs_store
    if store is None or (user := gcs_volumes.other_user(cluster.view.objects, cluster.obj, store)) is None:
        return None
    first = head is None or (isinstance(user, Pod) and (user.created, user.name) < (head.created, head.name))
    return (store, user) if first else None


def is_kept_from_volume(cluster: ClusterContext, pod: Pod | None) -> bool:
    """Whether this is a head whose trouble has a rule of its own."""
    return bool(pod and pod.gcs_store and (volume_wait(cluster, pod) or taken_store(cluster)))


def volume_wait(cluster: ClusterContext, pod: Pod | None) -> VolumeWait | None:
    """None unless the pod is a head that GCS's volume keeps from starting."""
    if not (pod and pod.gcs_store and pod.phase == "Pending") or pod.gates:
        return None
    return (
        _to_attach(cluster, pod, pod.gcs_store.claim) if pod.node else _to_schedule(cluster, pod, pod.gcs_store.claim)
    )


def _to_schedule(cluster: ClusterContext, head: Pod, name: str) -> VolumeWait | None:
    message = head.condition("PodScheduled").message.split(" preemption:")[0].removesuffix(". not found")
    said = seen(sentence(f"{head.name} has no node: {brief(message)}"), head)
    claim = cluster.view.objects.named(CLAIM, head.namespace, name)

    def refused(what: str, remedy: str) -> VolumeWait:
        return VolumeWait(name, what, said, remedy, head.created, REFUSED_SECONDS)

    if f'"{name}" not found' in message:
        return refused("does not exist", f"Create it, or correct {storage_field(cluster)}.claimName.")
    if f'"{name}" is being deleted' in message:
        return refused("is being deleted", "Delete the pods that still mount it. GCS's state goes with the claim.")
    # Which volume is not said, so these are taken for GCS's only if the head has no other.
    volumes = nested.sequence(cluster.obj.spec.head.pod_spec, "volumes")
    alone = not any(nested.at(each, "persistentVolumeClaim") or nested.at(each, "ephemeral") for each in volumes)
    if alone and ("volume node affinity conflict" in message or "PersistentVolume's node affinity" in message):
        remedy = "Bring up a node with room in the volume's zone. Do not delete the claim: it has GCS's state."
        return refused("has a volume that no node with room can reach", remedy)
    if alone and "ReadWriteOncePod" in message:
        return refused("is held by another pod", "Delete the other pod that mounts it.")
    unbound = "unbound immediate PersistentVolumeClaims" in message
    # Until the scheduler has chosen a node, a claim that waits for its first consumer is not what holds the head.
    if claim and claim.status.get("phase") != "Bound" and (unbound or _CHOSEN_NODE in claim.annotations):
        return _to_bind(cluster, head, claim)
    # The claim is not in the view, or has been bound since the scheduler last tried.
    if unbound and alone:
        remedy = "Read the claim's Events, and give it a volume or a storage class that exists."
        return VolumeWait(name, "was not bound when last tried", said, remedy, head.created, PROVISIONING_SECONDS)
    return None


def _to_bind(cluster: ClusterContext, head: Pod, claim: KubeObject) -> VolumeWait:
    storage_class = nested.string(claim.spec, "storageClassName")
    another = f"set {storage_field(cluster)}.storageClassName, and delete the claim, which is empty, and the head"
    failures = events_about(cluster.view, claim, "ProvisioningFailed", "FailedBinding")
    if failures:
        cause = seen(sentence(f"{failures[0].reason}: {brief(failures[0].message)}"), failures[0])
    else:
        cause = seen(f"{claim.ref} is {nested.string(claim.status, 'phase') or 'Pending'}.", claim)
    if not storage_class:
        what, patience = "has no storage class, and no volume fits it", REFUSED_SECONDS
        remedy = f"Make a StorageClass the default, or create a PersistentVolume for it. Or {another}."
    elif failures and f'"{storage_class}" not found' in failures[0].message:
        what, patience = f"names the storage class {storage_class}, which does not exist", REFUSED_SECONDS
        remedy = f"Create that StorageClass. Or {another}."
    else:
        what, patience = f"has no volume yet from the storage class {storage_class}", PROVISIONING_SECONDS
        remedy = f"Check that class's provisioner, and its quota. Or {another}."
    return VolumeWait(claim.name, what, cause, remedy, max(head.created, claim.created), patience)


def _to_attach(cluster: ClusterContext, head: Pod, name: str) -> VolumeWait | None:
    claim = cluster.view.objects.named(CLAIM, head.namespace, name)
    volume = nested.string(claim.spec, "volumeName") if claim else ""
    # The kubelet's own complaints repeat the controller's, and any other Event of these shows that the wait is over.
    latest = events_about(cluster.view, head, "FailedAttachVolume", "SuccessfulAttachVolume", "Pull", "Created")[:1]
    if not (latest and "Multi-Attach" in latest[0].message and volume in latest[0].message):
        return None
    return VolumeWait(
        name,
        "has a volume that is still attached to another node",
        seen(sentence(f"{latest[0].reason}: {brief(latest[0].message)}"), latest[0]),
        "If that node is lost, make sure that it is off, and give it the taint node.kubernetes.io/out-of-service. "
        "Otherwise delete the pod that mounts the volume there. Do not delete the claim: it has GCS's state.",
        changed_at(head, "PodScheduled"),
        DETACHING_SECONDS,
    )
