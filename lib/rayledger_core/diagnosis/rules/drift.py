"""Spec edits that were accepted, but never reached the running cluster or its pods."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import ClusterContext, OwnerContext
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind, Inconclusive
from rayledger_core.diagnosis.text import kubectl, name_writer
from rayledger_core.kube import quantities
from rayledger_core.kube.text import clock, counted, sentence, some
from rayledger_core.ray import labels
from rayledger_core.ray.model import GroupSpec
from rayledger_core.ray.tls import is_set_up_by_hand
from rayledger_core.state import Pod
from rayledger_core.state.certificates import uses_tls
from rayledger_core.state.history.records import Edit
from rayledger_proto.incidents import Claim

SPEC_NOT_APPLIED = IncidentKind("SpecNotApplied", ends_with_its_signs=True, may_quote_logs=False)


APPLY_SECONDS = 20
OBSERVATION_DELAY = timedelta(seconds=10)


@SPEC_NOT_APPLIED.owner_rule(priority=340)
def service_edit_ignored(owner: OwnerContext) -> Findings:
    cluster, edit = owner.active, owner.last_edit("base", "group", "soft")
    if not (owner.service and cluster) or owner.revisions.in_place_of_spec(owner.service):
        return
    if owner.pending_name or owner.blocker:
        yield Inconclusive(SPEC_NOT_APPLIED, "cluster")
        return
    bounds = list(_differing_bounds(owner, cluster))
    # Admission webhooks also make a cluster differ from its service, so only an edit that we saw counts.
    unapplied = edit and edit.at > cluster.obj.created and _differs(owner, cluster, edit)
    since = edit.at if edit else cluster.obj.created
    # A release that was held back or is tried again begins later than its edit.
    since = max(since, latest.started_at) if (latest := owner.revisions.latest) else since
    if not ((bounds or unapplied) and _overdue(owner, "cluster", since) and owner.obj.usable):
        return
    difference = (
        bounds[0] if bounds else f"the edit of {some(edit.paths if edit else (), 2)} is not in the live cluster"
    )
    never = owner.obj.spec.upgrade_strategy == "None" and not bounds
    why = (
        "upgradeStrategy None forbids a new cluster"
        if never
        else "KubeRay does not pass on bounds, tolerations or gates"
    )
    yield Finding(
        kind=SPEC_NOT_APPLIED,
        detail="cluster",
        since=since,
        summary=sentence(difference),
        impact=(seen(f"Cluster {cluster.name} runs as it did before the edit.", cluster.obj),),
        cause=(*_edited(edit), *(seen(sentence(each), owner.obj, cluster.obj) for each in bounds[:3] or [difference])),
        stuck=(inferred(f"No rollout is under way{'' if owner.managed and not never else f': {why}'}.", owner.obj),),
        remedy="Make the same edit on the RayCluster. Running pods are not restarted by it.",
        command=kubectl("edit", cluster.ref),
        affected=(cluster.ref,),
    )


@SPEC_NOT_APPLIED.cluster_rule(priority=350)
def group_left_behind(cluster: ClusterContext) -> Findings:
    pods, edit = orphaned_pods(cluster), cluster.owner.last_edit("group")
    if not pods or not _overdue(cluster.owner, "orphans", since := edit.at if edit else pods[0].created):
        return
    groups = sorted({pod.group for pod in pods})
    crashes = [each for each in cluster.history.terminations if each.container == "autoscaler" and each.at >= since]
    selector = f"{labels.CLUSTER}={cluster.name},{labels.GROUP}={groups[0]}"
    yield Finding(
        kind=SPEC_NOT_APPLIED,
        detail="orphans",
        since=since,
        summary=f"Removing group {some(groups)} left {counted(len(pods), 'pod')} behind.",
        impact=(seen(f"Nothing manages {some([pod.name for pod in pods], 3)} any more.", *pods[:3]),),
        cause=(*_edited(edit), seen(f"The spec has no group {some(groups)}, yet its pods remain.", cluster.obj)),
        stuck=(inferred("KubeRay looks only at the groups in the spec, so it will never delete them."),),
        effects=(inferred("The autoscaler crashes on them, so scaling has stopped.", *crashes),) if crashes else (),
        remedy="Check that these pods hold no work that matters, and then delete them.",
        command=f"kubectl -n {cluster.ref.namespace} get pods -l {selector}",
        prevention="Scale a group to 0 before removing or renaming it.",
        affected=(cluster.ref, *(pod.ref for pod in pods)),
    )


@SPEC_NOT_APPLIED.cluster_rule(priority=360)
def pods_run_an_old_template(cluster: ClusterContext) -> Findings:
    head, spec = cluster.head, cluster.obj.spec
    if head and uses_tls(head) != spec.tls and cluster.obj.usable and not is_set_up_by_hand(spec):
        yield from _tls_not_applied(cluster, head)
        return
    edited = cluster.history.edits or (cluster.timer.one_shot and cluster.obj.generation > 1)
    stale = list(_stale_pods(cluster)) if edited and not cluster.obj.rolling_update else []
    if not stale:
        return
    pod, difference, edit = stale[0]
    yield Finding(
        kind=SPEC_NOT_APPLIED,
        detail="pods",
        since=edit.at if edit else pod.created,
        summary=f"An edit of the pod template has not reached {counted(len(stale), 'pod')}.",
        impact=(seen(f"The earlier template still runs in {some([each.name for each, _, _ in stale], 3)}.", pod),),
        cause=(*_edited(edit), *([seen(f"{pod.name} has {difference}.", pod, cluster.obj)] if difference else [])),
        stuck=(inferred("A RayCluster's running pods are never replaced for an edit, to protect their work."),),
        remedy="Delete those workers one at a time, when their work allows. Deleting the head ends all jobs.",
        command=f"kubectl -n {pod.ref.namespace} get pods -l {labels.CLUSTER}={cluster.name}",
        prevention="Use upgradeStrategy.type: Recreate where losing running work is acceptable.",
        affected=(cluster.ref, *(each.ref for each, _, _ in stale)),
    )


def _tls_not_applied(cluster: ClusterContext, head: Pod) -> Findings:
    """Unlike other edits, this one cannot reach the workers first."""
    edit, how = cluster.owner.last_edit(), "on" if cluster.obj.spec.tls else "off"
    if _overdue(cluster.owner, "pods", since := edit.at if edit else head.created):
        yield Finding(
            kind=SPEC_NOT_APPLIED,
            detail="pods",
            since=since,
            summary=f"TLS is {how} in the spec, but not in the head that runs.",
            impact=(inferred("No new worker can join, and those that run go on as before.", head),),
            cause=(*_edited(edit), seen(f"{head.name} was made before TLS was turned {how}.", head, cluster.obj)),
            remedy="Delete the head and its workers together, which ends all jobs. Or undo the edit.",
            command=f"kubectl -n {head.namespace} get pods -l {labels.CLUSTER}={cluster.name}",
            affected=(cluster.ref, head.ref),
        )


def orphaned_pods(cluster: ClusterContext) -> list[Pod]:
    return [pod for pod in cluster.workers if pod.group not in cluster.obj.spec.groups_by_name]


def _overdue(owner: OwnerContext, detail: str, since: datetime) -> bool:
    return owner.overdue(SPEC_NOT_APPLIED.name, detail, since, APPLY_SECONDS)


def _stale_pods(cluster: ClusterContext) -> Iterator[tuple[Pod, str, Edit | None]]:
    """Only pods that are older than an edit count. Otherwise every pod that a webhook rewrites would."""
    templates = {**cluster.obj.spec.groups_by_name, labels.HEAD_GROUP: cluster.obj.spec.head}
    for pod in (pod for pod in cluster.pods if pod.group in templates):
        edits = [
            each for each in cluster.history.edits if f"template/{pod.group}" in each.parts and each.at > pod.created
        ]
        edit = edits[-1] if edits else None
        difference = next(_differences(pod, templates[pod.group]), "") if edit or cluster.timer.one_shot else ""
        # An edit is dated by when it was observed, which may be just after the pods that it caused.
        clearly_older = edit and edit.at - pod.created > OBSERVATION_DELAY
        if (difference or clearly_older) and _overdue(cluster.owner, "pods", edit.at if edit else pod.created):
            yield pod, difference, edit


def _differing_bounds(owner: OwnerContext, cluster: ClusterContext) -> Iterator[str]:
    for asked in owner.obj.cluster_spec.groups:
        group = cluster.obj.spec.groups_by_name.get(asked.name, asked)
        pairs = {
            "minReplicas": (asked.min_replicas, group.min_replicas),
            "maxReplicas": (asked.max_replicas, group.max_replicas),
        }
        # KubeRay's users often scale the RayCluster directly, so this counts only once the service was edited.
        for field, (wanted, actual) in pairs.items() if owner.obj.generation > 1 else ():
            if wanted != actual:
                yield f"the spec asks for {field} {wanted} in group {asked.name}, but the live cluster has {actual}"


def _differs(owner: OwnerContext, cluster: ClusterContext, edit: Edit) -> bool:
    if any(each.at >= edit.at for each in cluster.history.edits):
        return False
    parts = (part for part in edit.parts if part.startswith(("base", "group", "soft")))
    return any(owner.obj.fingerprints.get(part) != cluster.obj.fingerprints.get(part) for part in parts)


def _differences(pod: Pod, group: GroupSpec) -> Iterator[str]:
    wanted, running = group.ray_container, pod.ray
    if running is None:
        return
    if not running.image.endswith(wanted.image.rpartition("/")[2]):
        yield f"image {running.image}, where the template has {wanted.image}"
    sections = ("limits", wanted.limits, running.limits), ("requests", wanted.requests, running.requests)
    for section, asked, actual in sections:
        for name, amount in sorted(asked.items()):
            if quantities.parse(amount) != quantities.parse(actual.get(name)):
                yield f"{section}.{name} {actual.get(name, 'unset')}, where the template has {amount}"


def _edited(edit: Edit | None) -> tuple[Claim, ...]:
    if edit is None:
        return ()
    text = (
        f"{name_writer(edit.manager)} changed {some(edit.paths, 2)} at {clock(edit.at)} (generation {edit.generation})."
    )
    return (seen(text, edit, at=edit.at),)
