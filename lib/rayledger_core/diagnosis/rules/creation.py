"""Children that the API server refuses to create."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from rayledger_core.diagnosis.context import ClusterContext, OwnerContext, changed_at
from rayledger_core.diagnosis.findings import CausalRole, Evidence, Finding, Findings, seen
from rayledger_core.diagnosis.kube_events import KubeEvent, notices
from rayledger_core.diagnosis.text import brief, kubectl, sentence
from rayledger_core.ray import specs
from rayledger_core.state import KubeObject
from rayledger_core.state.history import roles
from rayledger_core.state.objects import parse_time

RETRIED = 10
_PREAMBLE = re.compile(r"^FailedCreate\w+\s+")
_GENERATED_NAME = re.compile(r'\b(pods|Pod) "[^"]*"')


@dataclass(frozen=True)
class RejectedCreate:
    parent: KubeObject
    message: str
    since: datetime
    evidence: Evidence


def rejected(case: OwnerContext) -> Findings:
    if not case.wanted or (refusal := next(_refusals(case), None)) is None:
        return
    if not case.overdue("CreateRejected", "", refusal.since, RETRIED):
        return
    # Each attempt names a new pod, which is no news.
    message = brief(_GENERATED_NAME.sub("the pod", _PREAMBLE.sub("", refusal.message)))
    namespace, quota = case.owner.ref.namespace, "quota" in message
    serving = case.active is None or refusal.parent in (case.owner, case.active.cluster)
    yield Finding(
        kind="CreateRejected",
        part=CausalRole.OBSTACLE if serving else CausalRole.ASIDE,
        since=refusal.since,
        summary=sentence(f"Kubernetes refuses what {refusal.parent.ref} needs: {brief(message, 200)}"),
        impact=(seen(f"{refusal.parent.ref} lacks objects that it should have.", refusal.parent),),
        cause=(seen(sentence(f"The operator's request was refused: {message}"), refusal.evidence),),
        remedy=("Raise the quota, or ask for less." if quota else "Correct or create what the message names.")
        + " The operator retries by itself.",
        command=f"kubectl -n {namespace} describe resourcequota" if quota else kubectl("describe", refusal.parent.ref),
        prevention="Leave quota for a second cluster during rollouts." if quota and case.is_service else "",
        affected=(refusal.parent.ref,),
    )


def _refusals(case: OwnerContext) -> Iterator[RejectedCreate]:
    if case.managed:
        for parent in dict.fromkeys([case.owner, *(site.cluster for site in case.sites)]):
            yield from _of_our_own(case, parent)
        return
    for site in case.sites:
        yield from _of_kuberay(site)
    if case.is_service:
        yield from _of_kuberays_service(case)


def _of_our_own(case: OwnerContext, parent: KubeObject) -> Iterator[RejectedCreate]:
    for _, setback in sorted(case.view.reconcile_state(parent).failures.items()):
        creating = setback.step.do in ("create", "create-pods")
        if creating and setback.error and setback.count - setback.stale > 1 and setback.generation == parent.generation:
            edit = case.last_edit()
            yield RejectedCreate(parent, setback.error, edit.at if edit else parent.created, parent)


def _of_kuberay(site: ClusterContext) -> Iterator[RejectedCreate]:
    cluster = site.cluster
    failure = cluster.condition("ReplicaFailure")
    if cluster.holds("ReplicaFailure") and specs.string(failure, "reason").startswith("FailedCreate"):
        yield RejectedCreate(cluster, specs.string(failure, "message"), changed_at(cluster, "ReplicaFailure"), cluster)
    # Any failure ends KubeRay's pass before the pods, so an Event counts only while some are missing.
    wanted = 1 + sum(group.wanted_replicas * group.hosts for group in specs.groups(cluster.spec))
    if len(site.pods) >= wanted:
        return
    suspended = parse_time(specs.at(cluster.status, "stateTransitionTimes", "suspended"))
    newest = max((pod.created for pod in site.pods), default=suspended or cluster.created)
    if found := notices(site.view, cluster, "FailedToCreate", "AutoscalerServiceAccountNotFound", since=newest):
        # The Event may be of a failure that was overcome, so the operator's time to retry runs from the lack.
        history = site.history
        changes = (*history.edits, *history.scalings, *(death for death in history.terminations if not death.container))
        since = max(newest, min(each.first for each in found), *(change.at for change in changes))
        yield RejectedCreate(cluster, found[0].message, since, found[0])


def _of_kuberays_service(case: OwnerContext) -> Iterator[RejectedCreate]:
    """KubeRay also reports a failure when its cache is behind and it creates something twice."""
    service, found = case.owner, []
    pending = roles.pending_name(service)
    if pending and all(cluster.name != pending for cluster in case.clusters):
        found = [each for each in notices(case.view, service, "FailedToCreateRayCluster") if pending in each.message]
    if not found and roles.serve_service(case.view, service) is None:
        found = refused_services(case)
    if found:
        yield RejectedCreate(service, found[0].message, min(each.first for each in found), found[0])


def refused_services(case: OwnerContext) -> list[KubeEvent]:
    """KubeRay's failures to create a RayService's Services, since the serve Service was last there."""
    lost = case.history.endpoint_lost
    return notices(case.view, case.owner, "FailedToCreateService", since=lost.at if lost else None)
