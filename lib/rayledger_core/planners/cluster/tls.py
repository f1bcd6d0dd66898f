"""Mutual TLS: keeps a cluster's certificates in step with its pods, and its pods in step with `tlsOptions`."""

from rayledger_core.builders import tls as builders
from rayledger_core.kube.timestamps import format_time
from rayledger_core.planners.cluster.desired_spec import DesiredSpec
from rayledger_core.planners.plan_builder import PlanBuilder, annotate
from rayledger_core.ray import labels, tls
from rayledger_core.state import Pod, RayCluster, add_ons, certificates
from rayledger_core.state.certificates import Certificate, role_of, uses_tls

WAITING = "WaitingForCertificate"
ANNOTATED_AT_ONCE = 100


def reconcile(plan: PlanBuilder[RayCluster], desired: DesiredSpec) -> None:
    # A terminating pod still starts processes, and each reads the certificate anew.
    pods = [pod for pod in plan.objects.pods(plan.owner) if not pod.dead]
    secured = [pod for pod in pods if uses_tls(pod)]
    if desired.spec.tls or (secured and not tls.is_set_up_by_hand(desired.spec)):
        _keep_certificates(plan, desired, secured)
        _follow_edit(plan, desired, pods)
    elif desired.current:
        for kind in tls.KINDS:
            owned = (obj for obj in plan.objects.children(plan.owner, kind) if obj.owner_uid == plan.owner.uid)
            plan.delete(owned, lane=f"unwanted/{kind}", noun=kind, because="no pod uses TLS any more")


def _keep_certificates(plan: PlanBuilder[RayCluster], desired: DesiredSpec, secured: list[Pod]) -> None:
    if why := add_ons.why_unseen(plan.view, plan.owner.namespace, *tls.KINDS):
        if desired.spec.tls:
            unseen = next(kind for kind in tls.KINDS if not plan.view.covers(kind, plan.owner.namespace))
            plan.stall(add_ons.reason_unseen(plan.view, unseen), f"tlsOptions needs cert-manager: {why}")
            plan.hold_pods(WAITING, "pods are created once cert-manager has issued their certificates")
        return
    for issuer in builders.issuers(desired.body):
        plan.create_or_update(desired.child(plan, "issuer", issuer))
    for role in tls.ROLES:
        live = certificates.of(plan.objects, plan.owner, role)
        pods = [pod for pod in secured if pod.ip and role_of(pod) == role]
        # A new spec makes cert-manager begin again, so a stream of new pods would keep it from ever finishing.
        addresses = live.addresses if live and live.issuing else sorted({pod.ip for pod in pods})
        built = plan.build("certificate", {"role": role, "addresses": addresses}, source=desired.body)
        plan.create_or_update(built, "it must follow the spec and list its pods' addresses")
        if live:
            _own_secret(plan, live)
            _announce_to_kubelet(plan, live, pods)
    if desired.spec.tls:
        _hold_pods_until_issued(plan)
        _report_waiting(plan, secured)
    _warn_of_expiry(plan)


def _own_secret(plan: PlanBuilder[RayCluster], certificate: Certificate) -> None:
    """cert-manager leaves a Secret behind. Secrets are not watched, and any issuance may have made a new one."""
    if certificate.not_before is None or not certificate.obj.holds("Ready"):
        return
    lane, body = f"own/{certificate.obj.name}", builders.owned_secret(certificate.obj.body)
    issuance = {"issuance": [certificate.obj.status.get("revision"), format_time(certificate.not_before)]}
    secret = plan.build(builders.OWNED_SECRET, using=certificate.obj, body=body | issuance)
    if plan.reconcile_state.last_updates.get(lane, ("",))[0] != secret.recipe.digest:
        plan.do(secret.update(lane=lane, because="a private key must not outlive its cluster"))


def _announce_to_kubelet(plan: PlanBuilder[RayCluster], certificate: Certificate, pods: list[Pod]) -> None:
    """The kubelet refreshes a Secret's volume about once a minute, but at once when the pod changes."""
    start, end, listed = certificate.not_before, certificate.not_after, set(certificate.addresses)
    if not (certificate.issued and start and end):
        return
    new = [pod for pod in pods if pod.ip in listed and tls.EXPIRES not in pod.annotations and not pod.deleted_at]
    # A pod that started before this certificate was issued holds another.
    new = [pod for pod in new if pod.phase == "Pending" or (pod.secrets.started or start) >= start]
    for pod in new[:ANNOTATED_AT_ONCE]:
        because = "its certificate is issued, and a change makes the kubelet refresh it"
        plan.do(annotate(pod, {tls.EXPIRES: format_time(end)}, lane=f"certified/{pod.name}", because=because))


def _hold_pods_until_issued(plan: PlanBuilder[RayCluster]) -> None:
    """Only the first issuance counts, or each new pod's address would hold up the next pod."""
    for role in (labels.HEAD, labels.WORKER):
        live = certificates.of(plan.objects, plan.owner, role)
        if not (live and live.not_after) or plan.is_due(live.not_after):
            obstacle = certificates.obstacle(plan.objects, plan.owner, role) or f"the {role}'s certificate has expired"
            plan.hold_pods(WAITING, f"pods are created once their certificates are issued; {obstacle}")
            if live:
                plan.record_event("MTLSCertsNotReady", "cert-manager has yet to issue the certificates", type="Normal")
            return
    plan.record_event("MTLSPKIReady", "the certificates of the head and the workers are issued", type="Normal")


def _report_waiting(plan: PlanBuilder[RayCluster], secured: list[Pod]) -> None:
    for role in sorted({role_of(pod) for pod in secured if pod.ip and pod.phase == "Pending" and not pod.deleted_at}):
        if obstacle := certificates.obstacle(plan.objects, plan.owner, role):
            plan.wait(WAITING, f"a new {role} waits for its address to be in the certificate; {obstacle}")


def _warn_of_expiry(plan: PlanBuilder[RayCluster]) -> None:
    for at, pod in certificates.expiries(plan.objects, plan.owner)[:1]:
        if plan.is_due(at - certificates.EXPIRY_NOTICE):
            message = f"the certificate that Ray read in {pod.name} can expire at {format_time(at)}; replace the pod"
            plan.record_event("MTLSCertificateExpiringSoon", message, key=pod.uid)


def _follow_edit(plan: PlanBuilder[RayCluster], desired: DesiredSpec, pods: list[Pod]) -> None:
    """A worker can join only a head that agrees with it on TLS."""
    head, wanted = plan.objects.head(plan.owner), desired.spec.tls
    if head is None or desired.restarts_cluster(head):
        return
    if uses_tls(head) != wanted:
        how = "on" if wanted else "off"
        plan.stall(
            "TLSNotApplied",
            f"TLS was turned {how}, but {head.name} started before that and new workers could not join it. "
            "Delete the head pod, which restarts the cluster, or undo the edit.",
        )
        plan.hold_pods("TLSNotApplied", "no worker is created until the head is replaced")
    elif desired.current:
        left = (pod for pod in pods if pod.is_worker and uses_tls(pod) != wanted)
        because = "TLS was turned on or off since it started, so it cannot join the head"
        plan.delete(left, lane="tls-changed", noun="WorkerPod", because=because)
