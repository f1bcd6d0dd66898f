"""What a cluster with mutual TLS waits for, for the facts of `why` and for the rule alike."""

from dataclasses import dataclass
from datetime import datetime

from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import ClusterContext
from rayledger_core.diagnosis.kube_events import events_about
from rayledger_core.diagnosis.text import kubectl
from rayledger_core.kube.text import detail, sentence
from rayledger_core.ray import labels, tls
from rayledger_core.state import Pod, add_ons, certificates
from rayledger_core.state.certificates import Obstacle
from rayledger_proto.base import Ref
from rayledger_proto.incidents import Claim

REFUSAL_SECONDS = 20
ISSUE_SECONDS = 90
"""The watcher looks for new CRDs every 30 seconds, and the CA's key takes a small cert-manager as long to make."""
DELIVERY_SECONDS = 240
"""KubeRay may take a minute to list a new address, and the kubelet a minute and a half to refresh the volume."""


@dataclass(frozen=True)
class CertificateWait:
    why: str
    cause: tuple[Claim, ...]
    remedy: str
    command: str
    since: datetime
    patience: int
    """For how many seconds it is an ordinary wait."""
    pods: tuple[Pod, ...]
    """Those that wait in their init container. With none, pods wait to be created."""


def certificate_wait(cluster: ClusterContext) -> CertificateWait | None:
    started = ((each.running_since, pod) for pod in cluster.pods if (each := certificates.wait_container(pod)))
    waiting = sorted(((at, pod) for at, pod in started if at), key=lambda each: each[0])
    pods = tuple(pod for _, pod in waiting)
    if not (pods or _lacks_pods(cluster)) or tls.is_set_up_by_hand(cluster.obj.spec):
        return None
    since = waiting[0][0] if waiting else _pods_wanted_since(cluster)
    if why := add_ons.why_unseen(cluster.view, cluster.ref.namespace, *tls.KINDS):
        return _unseen(cluster, why, since, pods)
    for role in (certificates.role_of(pods[0]),) if pods else (labels.HEAD, labels.WORKER):
        # KubeRay creates no pod while either certificate is being issued again, and rayledger does.
        holds_up = pods or not (cluster.owner.managed and _has_been_issued(cluster, role))
        if holds_up and (obstacle := certificates.obstacle(cluster.view.objects, cluster.obj, role)):
            refused = obstacle.obj is None and cluster.owner.is_open("CreateRejected")
            return None if refused else _obstructed(cluster, obstacle, since, pods)
    return _undelivered(cluster, since, pods) if pods else None


def _lacks_pods(cluster: ClusterContext) -> bool:
    """Whether the operator should be making pods with TLS. One that refuses the spec has a rule of its own."""
    obj = cluster.obj
    if not (obj.spec.tls and obj.usable) or (cluster.head and len(cluster.workers) >= obj.spec.wanted_workers):
        return False
    if cluster.owner.managed or cluster.view.objects.children(obj, "Certificate"):
        return not cluster.owner.blocker
    return not (cluster.owner.blocker or events_about(cluster.view, obj, "InvalidRayCluster"))


def _has_been_issued(cluster: ClusterContext, role: str) -> bool:
    found = certificates.of(cluster.view.objects, cluster.obj, role)
    return bool(found and found.not_after and not cluster.timer.passed(found.not_after, 0))


def _pods_wanted_since(cluster: ClusterContext) -> datetime:
    history, obj = cluster.history, cluster.obj
    changes = (each.at for each in (*history.edits, *history.scalings, *history.terminations))
    resumed = obj.condition("RayClusterSuspended").last_transition_time
    return max([obj.created, resumed or obj.created, *changes, *(pod.created for pod in cluster.pods)])


def _unseen(cluster: ClusterContext, why: str, since: datetime, pods: tuple[Pod, ...]) -> CertificateWait | None:
    managed, command = cluster.owner.managed, "rayledger doctor"
    if any(add_ons.is_absent(cluster.view, kind) for kind in tls.KINDS):
        summary = "cert-manager is not installed"
        restart = "" if managed else " KubeRay looks for it only when it starts, so restart KubeRay then."
        remedy = f"Install cert-manager, or remove tlsOptions.{restart}"
    elif managed or pods:
        summary = "rayledger cannot read cert-manager's objects"
        remedy = (
            "Check that cert-manager and its webhook run, and grant rayledger its rights to certificates and issuers."
        )
    else:
        # KubeRay may well see what we may not.
        return None
    patience = ISSUE_SECONDS if managed or not pods else DELIVERY_SECONDS
    return CertificateWait(summary, (seen(sentence(why), cluster.obj),), remedy, command, since, patience, pods)


def _obstructed(cluster: ClusterContext, obstacle: Obstacle, since: datetime, pods: tuple[Pod, ...]) -> CertificateWait:
    obj, said = obstacle.obj, obstacle.said
    cause = [seen(sentence(str(obstacle)), obj or cluster.obj)]
    patience = DELIVERY_SECONDS if pods and not cluster.owner.managed else ISSUE_SECONDS
    if obj is None:
        remedy = "See why the operator cannot create it. cert-manager's webhook has to run for that."
    elif said is None:
        cause.append(inferred("Most likely cert-manager's controller is not running, or skips this namespace.", obj))
        remedy = "Check that cert-manager's controller runs and watches this namespace, and read its log."
    else:
        patience = REFUSAL_SECONDS if said.type == "Issuing" else patience
        remedy = (
            "Mend what cert-manager names; its CertificateRequest says more, and needs approval. "
            "After a failure it waits an hour or more, unless you run `cmctl renew`."
        )
    command = kubectl("describe", obj.ref if obj else cluster.ref)
    return CertificateWait(str(obstacle), tuple(cause), remedy, command, since, patience, pods)


def _undelivered(cluster: ClusterContext, since: datetime, pods: tuple[Pod, ...]) -> CertificateWait:
    pod, role = pods[0], certificates.role_of(pods[0])
    issued = certificates.of(cluster.view.objects, cluster.obj, role)
    ref = Ref(kind="Certificate", namespace=pod.namespace, name=tls.certificate(cluster.name, role))
    if issued and pod.ip in issued.addresses:
        why = f"{ref} is issued for {pod.ip}, but {pod.name} does not have it yet"
        remedy = f"Check the kubelet of node {pod.node}, and that the pod's volume {tls.VOLUME} is that Secret."
        command = kubectl("logs", pod.ref, "-c", tls.WAIT_CONTAINER)
    else:
        why = f"the operator has not added {pod.ip}, the address of {pod.name}, to {ref}"
        if failure := cluster.view.reconcile_state(cluster.obj).failures.get(str(ref)):
            why += detail(failure.error)
        remedy = "Check that the operator runs and may update certificates, and that cert-manager's webhook answers."
        command = kubectl("describe", cluster.ref)
    cause = (seen(sentence(why), pod, issued.obj if issued else None),)
    return CertificateWait(why, cause, remedy, command, since, DELIVERY_SECONDS, pods)


def certificate_facts(cluster: ClusterContext) -> list[Claim]:
    wait = certificate_wait(cluster)
    return [seen(sentence(f"It waits for a certificate: {wait.why}"), cluster.obj)] if wait else []
