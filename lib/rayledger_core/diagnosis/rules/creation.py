"""Children that the API server refuses to create."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from rayledger_core.causes.submitters import submitter_pods
from rayledger_core.diagnosis.claims import Evidence, seen
from rayledger_core.diagnosis.context import CausalRole, ClusterContext, OwnerContext, changed_at
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind
from rayledger_core.diagnosis.kube_events import KubeEvent, events_about
from rayledger_core.diagnosis.text import kubectl
from rayledger_core.kube.text import brief, sentence
from rayledger_core.state import KubeObject

CREATE_REJECTED = IncidentKind("CreateRejected", explains=("JobNotStarting",), may_quote_logs=False)


RETRY_SECONDS = 10
_PREAMBLE = re.compile(r"^FailedCreate\w+\s+")
_GENERATED_NAME = re.compile(r'\b(pods|Pod) "[^"]*"')


@dataclass(frozen=True)
class RejectedCreate:
    parent: KubeObject
    message: str
    since: datetime
    evidence: Evidence


@CREATE_REJECTED.owner_rule(priority=240)
def create_rejected(owner: OwnerContext) -> Findings:
    if not owner.wanted or (refusal := next(_refusals(owner), None)) is None:
        return
    if not owner.overdue(CREATE_REJECTED.name, "", refusal.since, RETRY_SECONDS):
        return
    # Each attempt names a new pod, which must not update the incident.
    message = brief(_GENERATED_NAME.sub("the pod", _PREAMBLE.sub("", refusal.message)))
    namespace, quota = owner.ref.namespace, "quota" in message
    serving = owner.active is None or refusal.parent in (owner.obj, owner.active.obj)
    yield Finding(
        kind=CREATE_REJECTED,
        role=CausalRole.OBSTACLE if serving else CausalRole.UNRELATED,
        since=refusal.since,
        summary=sentence(f"Kubernetes refuses what {refusal.parent.ref} needs: {brief(message, 200)}"),
        impact=(seen(f"{refusal.parent.ref} lacks objects that it should have.", refusal.parent),),
        cause=(seen(sentence(f"The operator's request was refused: {message}"), refusal.evidence),),
        remedy=f"{_remedy(message)} The operator retries by itself.",
        command=f"kubectl -n {namespace} describe resourcequota" if quota else kubectl("describe", refusal.parent.ref),
        prevention="Leave quota for a second cluster during rollouts." if quota and owner.is_service else "",
        affected=(refusal.parent.ref,),
    )


def _remedy(message: str) -> str:
    if "quota" not in message:
        return "Correct or create what the message names."
    if "must specify" in message:
        return (
            "The quota admits only pods that state those resources. Set them on each container that the message names, "
            "or give the namespace a LimitRange with defaults."
        )
    return "Raise the quota, or ask for less."


def _refusals(owner: OwnerContext) -> Iterator[RejectedCreate]:
    yield from _refusals_of_submitter(owner)
    if owner.managed:
        for parent in dict.fromkeys([owner.obj, *(cluster.obj for cluster in owner.clusters)]):
            yield from _refusals_of_rayledger(owner, parent)
        return
    for cluster in owner.clusters:
        yield from _refusals_of_kuberay(cluster)
    if owner.is_service:
        yield from _refusals_of_kuberay_for_service(owner)


def _refusals_of_submitter(owner: OwnerContext) -> Iterator[RejectedCreate]:
    """Its pod is made by Kubernetes' Job controller, whoever the operator is."""
    for job in (
        owner.view.objects.children(owner.obj, "Job") if owner.job and not submitter_pods(owner.view, owner.obj) else ()
    ):
        if found := events_about(owner.view, job, "FailedCreate"):
            yield RejectedCreate(job, found[0].message, min(each.first for each in found), found[0])


def _refusals_of_rayledger(owner: OwnerContext, parent: KubeObject) -> Iterator[RejectedCreate]:
    for _, failure in sorted(owner.view.reconcile_state(parent).failures.items()):
        creating = failure.step.do in ("create", "create-pods")
        if creating and failure.error and failure.count - failure.stale > 1 and failure.generation == parent.generation:
            edit = owner.last_edit()
            yield RejectedCreate(parent, failure.error, edit.at if edit else parent.created, parent)


def _refusals_of_kuberay(cluster: ClusterContext) -> Iterator[RejectedCreate]:
    failure = cluster.obj.condition("ReplicaFailure")
    if cluster.obj.holds("ReplicaFailure") and failure.reason.startswith("FailedCreate"):
        yield RejectedCreate(cluster.obj, failure.message, changed_at(cluster.obj, "ReplicaFailure"), cluster.obj)
    # Any failure ends KubeRay's reconcile before it creates pods, so an Event counts only while some are missing.
    if len(cluster.pods) > cluster.obj.spec.wanted_workers:
        return
    suspended = cluster.obj.status.suspended_at
    newest = max((pod.created for pod in cluster.pods), default=suspended or cluster.obj.created)
    events = events_about(cluster.view, cluster.obj, "FailedToCreate", "AutoscalerServiceAccountNotFound", since=newest)
    # KubeRay gives this reason also for a claim that it only warns of, and then goes on.
    if found := [each for each in events if each.reason != "FailedToCreatePVC" or "Failed to create" in each.message]:
        # The Event may be about a failure that has passed, so the wait runs from when a pod last went missing.
        history = cluster.history
        changes = (*history.edits, *history.scalings, *(end for end in history.terminations if not end.container))
        since = max(newest, min(each.first for each in found), *(change.at for change in changes))
        yield RejectedCreate(cluster.obj, found[0].message, since, found[0])


def _refusals_of_kuberay_for_service(owner: OwnerContext) -> Iterator[RejectedCreate]:
    """Counts an Event only while its object is missing: with a stale cache, KubeRay fails to create things twice."""
    service, found = owner.obj, []
    pending = owner.pending_name
    if pending and all(each.name != pending for each in owner.all_clusters):
        found = [
            each for each in events_about(owner.view, service, "FailedToCreateRayCluster") if pending in each.message
        ]
    # KubeRay makes no serve Service for an incremental upgrade.
    if not (found or owner.serve_service or (owner.rollout and owner.rollout.cluster_services)):
        found = refused_services(owner)
    if found:
        yield RejectedCreate(service, found[0].message, min(each.first for each in found), found[0])


def refused_services(owner: OwnerContext) -> list[KubeEvent]:
    """KubeRay's failures to create a RayService's Services, since the serve Service was last there."""
    lost = owner.history.endpoint_lost
    return events_about(owner.view, owner.obj, "FailedToCreateService", since=lost.at if lost else None)
