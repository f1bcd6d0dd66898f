"""Mutual TLS: pods that wait for a certificate, and certificates that expire under running pods."""

from rayledger_core.diagnosis.certificate_waits import certificate_wait
from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import CausalRole, ClusterContext
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind
from rayledger_core.diagnosis.termination_text import impact_of_missing_pods
from rayledger_core.diagnosis.text import kubectl
from rayledger_core.kube.text import brief, sentence, some, utc
from rayledger_core.state import certificates

CERTIFICATE_NOT_ISSUED = IncidentKind("CertificateNotIssued", severities=("warning", "critical"), may_quote_logs=False)
CERTIFICATE_EXPIRING = IncidentKind(
    "CertificateExpiring", severities=("warning", "critical"), ends_with_its_signs=True, may_quote_logs=False
)


@CERTIFICATE_NOT_ISSUED.cluster_rule(priority=243)
def not_issued(cluster: ClusterContext) -> Findings:
    wait = certificate_wait(cluster)
    if wait is None or not cluster.owner.overdue(CERTIFICATE_NOT_ISSUED.name, "", wait.since, wait.patience):
        return
    pods = list(wait.pods)
    not_created = seen(f"Pods of {cluster.name} are not created until their certificates are issued.", cluster.obj)
    yield Finding(
        kind=CERTIFICATE_NOT_ISSUED,
        role=cluster.role,
        since=wait.since,
        summary=sentence(f"Pods wait for their TLS certificate: {brief(wait.why, 200)}"),
        impact=impact_of_missing_pods(cluster, pods) if pods else (not_created,),
        cause=wait.cause,
        error_read=True,
        remedy=f"{wait.remedy} The pods then start by themselves.",
        command=wait.command,
        affected=(cluster.ref, *(pod.ref for pod in pods)),
    )


@CERTIFICATE_EXPIRING.cluster_rule(priority=325)
def expiring(cluster: ClusterContext) -> Findings:
    objects, notice = cluster.view.objects, certificates.EXPIRY_NOTICE
    due = [(at, pod) for at, pod in certificates.expiries(objects, cluster.obj) if cluster.timer.passed(at - notice, 0)]
    if not due or (held := certificates.of(objects, cluster.obj, certificates.role_of(due[0][1]))) is None:
        return
    (at, first), pods = due[0], [pod for _, pod in due]
    expired, renewed = cluster.timer.passed(at, 0), held.not_after is not None and held.not_after > at
    has_head = any(pod.is_head for pod in pods)
    if not has_head:
        replace = "Delete these workers, a few at a time."
    elif cluster.owner.is_service:
        replace = "Change an annotation in the head's pod template, which rolls out a new cluster."
    else:
        replace = "Delete these pods when it suits you. Deleting the head ends the cluster's jobs and actors."
    yield Finding(
        kind=CERTIFICATE_EXPIRING,
        role=cluster.role if expired else CausalRole.UNRELATED,
        since=max(at - notice, first.created),
        summary=f"The TLS certificate that Ray read in {some((pod.name for pod in pods), 2)} "
        f"{'may have expired' if expired else 'can expire'} at {utc(at)}.",
        impact=(inferred("From then on, Ray's processes can open no new connection to these pods.", first),),
        cause=(
            inferred(f"Ray's servers keep the certificate that they read when they started in {first.name}.", first),
            seen(f"{held.obj.ref} has {'been issued again since' if renewed else 'not been renewed'}.", held.obj),
        ),
        remedy=replace if renewed else f"See why cert-manager has not renewed it. Once it has: {replace}",
        command=kubectl("describe", first.ref if renewed else held.obj.ref),
        prevention="Replace the pods of a cluster with TLS at least every 75 days.",
        affected=(cluster.ref, *(pod.ref for pod in pods)),
    )
