"""Edits that were accepted, and never reached what runs."""

from collections.abc import Iterator
from datetime import timedelta

from rayledger_core.diagnosis.context import ClusterContext, OwnerContext
from rayledger_core.diagnosis.findings import Finding, Findings, Inconclusive, inferred, seen
from rayledger_core.diagnosis.text import clock, counted, kubectl, sentence, some, writer
from rayledger_core.kube import quantities
from rayledger_core.ray import labels, specs
from rayledger_core.state import Pod
from rayledger_core.state.history import roles
from rayledger_core.state.history.records import Edit
from rayledger_core.state.view import usable
from rayledger_proto.base import Json
from rayledger_proto.incidents import Claim

KIND = "SpecNotApplied"
APPLIED = 20
HEARD_WITHIN = timedelta(seconds=10)


def service_edit_ignored(case: OwnerContext) -> Findings:
    site, edit = case.active, case.last_edit("base", "group", "soft")
    if not (case.is_service and site):
        return
    if roles.pending_name(case.owner) or case.blocker:
        yield Inconclusive(KIND, "cluster")
        return
    bounds = list(_other_bounds(case, site))
    # Admission webhooks also make a cluster differ from its service, so only an edit that we saw counts.
    unseen = edit and edit.at > site.cluster.created and _differs(case, site, edit)
    since = edit.at if edit else site.cluster.created
    if not (bounds or unseen) or not case.overdue(KIND, "cluster", since, APPLIED) or not usable(case.owner):
        return
    difference = (
        bounds[0] if bounds else f"the edit of {some(edit.paths if edit else (), 2)} is not in the live cluster"
    )
    never = specs.string(case.owner.spec, "upgradeStrategy", "type") == "None" and not bounds
    why = (
        "upgradeStrategy None forbids a new cluster"
        if never
        else "KubeRay does not pass on bounds, tolerations or gates"
    )
    yield Finding(
        kind=KIND,
        detail="cluster",
        since=since,
        summary=sentence(difference),
        impact=(seen(f"Cluster {site.cluster.name} runs as it did before the edit.", site.cluster),),
        cause=(
            *_edited(edit),
            *(seen(sentence(each), case.owner, site.cluster) for each in bounds[:3] or [difference]),
        ),
        stuck=(inferred(f"No rollout is under way{'' if case.managed and not never else f': {why}'}.", case.owner),),
        remedy="Make the same edit on the RayCluster. Running pods are not restarted by it.",
        command=kubectl("edit", site.cluster.ref),
        affected=(site.cluster.ref,),
    )


def group_left_behind(site: ClusterContext) -> Findings:
    pods, edit = orphans(site), site.case.last_edit("group")
    if not pods or not site.case.overdue(KIND, "orphans", since := edit.at if edit else pods[0].created, APPLIED):
        return
    groups = sorted({pod.group for pod in pods})
    crashes = [each for each in site.history.terminations if each.container == "autoscaler" and each.at >= since]
    selector = f"{labels.CLUSTER}={site.cluster.name},{labels.GROUP}={groups[0]}"
    yield Finding(
        kind=KIND,
        detail="orphans",
        since=since,
        summary=f"Removing group {some(groups)} left {counted(len(pods), 'pod')} behind.",
        impact=(seen(f"Nothing manages {some([pod.name for pod in pods], 3)} any more.", *pods[:3]),),
        cause=(*_edited(edit), seen(f"The spec has no group {some(groups)}, yet its pods remain.", site.cluster)),
        stuck=(inferred("KubeRay looks only at the groups in the spec, so it will never delete them."),),
        effects=(inferred("The autoscaler trips over them and exits, so scaling has stopped.", *crashes),)
        if crashes
        else (),
        remedy="Check that these pods hold no work that matters, and then delete them.",
        command=f"kubectl -n {site.cluster.ref.namespace} get pods -l {selector}",
        prevention="Scale a group to 0 before removing or renaming it.",
        affected=(site.cluster.ref, *(pod.ref for pod in pods)),
    )


def pods_run_an_old_template(site: ClusterContext) -> Findings:
    edited = site.history.edits or (site.timer.glance and site.cluster.generation > 1)
    stale = list(_stale_pods(site)) if edited and not site.cluster.annotations.get(labels.ROLLING_UPDATE) else []
    if not stale:
        return
    pod, difference, edit = stale[0]
    yield Finding(
        kind=KIND,
        detail="pods",
        since=edit.at if edit else pod.created,
        summary=f"An edit of the pod template has not reached {counted(len(stale), 'pod')}.",
        impact=(seen(f"The earlier template still runs in {some([each.name for each, _, _ in stale], 3)}.", pod),),
        cause=(*_edited(edit), *([seen(f"{pod.name} has {difference}.", pod, site.cluster)] if difference else [])),
        stuck=(inferred("A RayCluster's running pods are never replaced for an edit, to protect their work."),),
        remedy="Delete those workers one at a time, when their work allows. Deleting the head ends all jobs.",
        command=f"kubectl -n {pod.ref.namespace} get pods -l {labels.CLUSTER}={site.cluster.name}",
        prevention="Use upgradeStrategy.type: Recreate where losing running work is acceptable.",
        affected=(site.cluster.ref, *(each.ref for each, _, _ in stale)),
    )


def orphans(site: ClusterContext) -> list[Pod]:
    groups = {group.name for group in specs.groups(site.cluster.spec)}
    return [pod for pod in site.workers if pod.group not in groups]


def _stale_pods(site: ClusterContext) -> Iterator[tuple[Pod, str, Edit | None]]:
    """Only pods older than an edit count, or every webhook that rewrites pods would."""
    templates = {group.name: group.spec for group in specs.groups(site.cluster.spec)}
    templates[labels.HEAD_GROUP] = specs.head(site.cluster.spec)
    for pod in (pod for pod in site.pods if pod.group in templates):
        edits = [each for each in site.history.edits if f"template/{pod.group}" in each.parts and each.at > pod.created]
        edit = edits[-1] if edits else None
        difference = next(_differences(pod, templates[pod.group]), "") if edit or site.timer.glance else ""
        # An edit is dated by when we heard of it, which may be just after the pods that it caused.
        clearly_older = edit and edit.at - pod.created > HEARD_WITHIN
        if (difference or clearly_older) and site.case.overdue(KIND, "pods", edit.at if edit else pod.created, APPLIED):
            yield pod, difference, edit


def _other_bounds(case: OwnerContext, site: ClusterContext) -> Iterator[str]:
    live = {group.name: group for group in specs.groups(site.cluster.spec)}
    for asked in specs.groups(specs.cluster_spec(case.owner.body)):
        group = live.get(asked.name, asked)
        pairs = {
            "minReplicas": (asked.min_replicas, group.min_replicas),
            "maxReplicas": (asked.max_replicas, group.max_replicas),
        }
        # Scaling the RayCluster itself is how KubeRay's users get round this, so it takes an edit of the service.
        for field, (wanted, actual) in pairs.items() if case.owner.generation > 1 else ():
            if wanted != actual:
                yield f"the spec asks for {field} {wanted} in group {asked.name}, but the live cluster has {actual}"


def _differs(case: OwnerContext, site: ClusterContext, edit: Edit) -> bool:
    if any(each.at >= edit.at for each in site.history.edits):
        return False
    parts = (part for part in edit.parts if part.startswith(("base", "group", "soft")))
    return any(case.owner.fingerprints.get(part) != site.cluster.fingerprints.get(part) for part in parts)


def _differences(pod: Pod, group: Json) -> Iterator[str]:
    wanted, running = specs.ray_container(group), pod.ray
    if running is None:
        return
    if not running.image.endswith((image := specs.string(wanted, "image")).rpartition("/")[2]):
        yield f"image {running.image}, where the template has {image}"
    for section, actual in (("limits", running.limits), ("requests", running.requests)):
        for name, amount in sorted(specs.mapping(wanted, "resources", section).items()):
            if quantities.parse(amount) != quantities.parse(actual.get(name)):
                yield f"{section}.{name} {actual.get(name, 'unset')}, where the template has {amount}"


def _edited(edit: Edit | None) -> tuple[Claim, ...]:
    if edit is None:
        return ()
    text = f"{writer(edit.manager)} changed {some(edit.paths, 2)} at {clock(edit.at)} (generation {edit.generation})."
    return (seen(text, edit, at=edit.at),)
