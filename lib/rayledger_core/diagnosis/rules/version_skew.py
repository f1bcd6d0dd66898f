"""Faults that come from mismatched versions of the CRDs, the operator and Ray."""

import re
from collections.abc import Sequence

from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import ClusterContext, OwnerContext
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind
from rayledger_core.diagnosis.global_context import GlobalContext
from rayledger_core.diagnosis.termination_text import unready_workers
from rayledger_core.diagnosis.text import kubectl, qualified_names
from rayledger_core.kube.text import counted, sentence, some
from rayledger_core.ray import labels
from rayledger_core.ray.model import ServiceStatus
from rayledger_core.state import KubeObject, Pod, RayCluster, RayObject, RayService
from rayledger_proto.base import Ref
from rayledger_proto.incidents import Claim

VERSION_SKEW = IncidentKind(
    "VersionSkew",
    blocks_operator=lambda incident: bool(incident.stuck),
    public_summary="A CRD is older than the operator.",
)


CLUSTER_CRD = "rayclusters.ray.io"
# The status fields that each CRD has gained, with the release of KubeRay that writes them.
CRD_STATUS_FIELDS = {
    CLUSTER_CRD: {"conditions": (1, 2), "readyWorkerReplicas": (1, 2), "stateTransitionTimes": (1, 2)},
    "rayservices.ray.io": {"conditions": (1, 3)},
}
NEEDS_CONDITIONS_SINCE = (1, 3)
_RELEASE = re.compile(r"v?(\d{1,3})\.(\d{1,3})(?:\.\d{1,3})?")


@VERSION_SKEW.global_rule(priority=30)
def outdated_crds(context: GlobalContext) -> Findings:
    view, managed = context.view, context.policy.mode == "manage"
    missing = {name: fields for name in CRD_STATUS_FIELDS if (fields := _missing_fields(context, name))}
    stripped = context.existing(view.history.flagged("conditionless"))
    if not missing and (not stripped or _crd(context, CLUSTER_CRD)):
        return
    release = None if managed else _operator_release(context)
    version = (int(release[1]), int(release[2])) if release else None
    # With no sign of any operator there is nothing to compare with.
    if not (managed or version or stripped) or not (causes := _causes(context, missing, stripped, version)):
        return
    name, owners = next(iter(missing), CLUSTER_CRD), context.all_owners()
    crd = _crd(context, name)
    blocks = not managed and name == CLUSTER_CRD and (version is None or version >= NEEDS_CONDITIONS_SINCE)
    waiting = _clusters_without_apps(context, owners) if blocks else []
    affected: Sequence[KubeObject] = [cluster.obj for cluster in waiting] or owners or list(filter(None, [crd]))
    idle = [pod for cluster in waiting for pod in cluster.not_ready_workers]
    yield Finding(
        kind=VERSION_SKEW,
        owner=crd.ref if crd else Ref(kind="CustomResourceDefinition", name=name),
        since=min(each.created for each in affected),
        summary=f"The CRD {name} is older than the operator, and drops {_paths(missing.get(name, ['conditions']))}.",
        impact=_impact(waiting, owners),
        cause=(*causes, *_consequence(waiting, release[0] if release else "")),
        stuck=(inferred("The condition can never appear, so waiting will not help."),) if waiting else (),
        effects=unready_workers(idle, "because Serve is not running"),
        remedy="Upgrade the CRDs in place; never delete one."
        + (
            "" if managed else " Their new defaults can make KubeRay roll out RayServices, so check that there is room."
        ),
        command=_upgrade_command(managed, release[0] if release else ""),
        prevention="Helm does not upgrade CRDs: apply them with every upgrade of the operator.",
        affected=tuple(each.ref for each in owners),
    )


@VERSION_SKEW.owner_rule(priority=370)
def rollout_without_edit(owner: OwnerContext) -> Findings:
    if not owner.rolling_out:
        return
    old, new = (cluster.obj for cluster in owner.clusters)
    # Our incremental upgrades also make a cluster for a new Serve config, and for taking one back.
    if labels.CAPACITY in new.annotations or labels.TRAFFIC in new.annotations:
        return
    edit = owner.last_edit("base", "group")
    if _spec_hashes(old) != _spec_hashes(new) or not _spec_hashes(old) or (edit and edit.at > old.created):
        return
    versions = list(dict.fromkeys(each.annotations.get(labels.KUBERAY_VERSION, "unknown") for each in (old, new)))
    yield Finding(
        kind=VERSION_SKEW,
        detail="rollout",
        since=new.created,
        summary="The operator is replacing the cluster although its spec has not changed.",
        impact=(seen(f"{new.name} is being built beside {old.name}, and will take its traffic.", new),),
        cause=(
            seen(f"The two clusters have the same spec. Operator versions on them: {some(versions)}.", old, new),
            inferred("The spec hashes differently now, as it does after the operator or its CRDs are upgraded."),
        ),
        ruled_out=("a spec edit",),
        remedy="Let it finish: the old cluster serves until the new one can. Check that there is room for both.",
        command=kubectl("get", owner.ref, "--watch"),
        prevention="Try an operator upgrade on a copy of the service first.",
        affected=(old.ref, new.ref),
    )


def _crd(context: GlobalContext, name: str) -> KubeObject | None:
    return context.view.objects.named("CustomResourceDefinition", "", name)


def _causes(
    context: GlobalContext, missing: dict[str, list[str]], stripped: list[KubeObject], version: tuple[int, int] | None
) -> list[Claim]:
    """CRDs are at fault only if the operator is newer. If they may not be read, a stripped status shows it."""
    if missing:
        return [claim for name, fields in missing.items() for claim in _dropped_fields(context, name, fields, version)]
    if context.policy.mode == "manage" or (version and version >= NEEDS_CONDITIONS_SINCE):
        return [inferred(f"{stripped[0].ref} has a status without conditions, so its CRD drops them.", stripped[0])]
    return []


def _missing_fields(context: GlobalContext, name: str) -> list[str]:
    crd = _crd(context, name)
    present = crd.body.get("statusFields") if crd else None
    return [field for field in CRD_STATUS_FIELDS[name] if field not in present] if isinstance(present, list) else []


def _dropped_fields(
    context: GlobalContext, name: str, fields: list[str], version: tuple[int, int] | None
) -> list[Claim]:
    written = [field for field in fields if version is None or version >= CRD_STATUS_FIELDS[name][field]]
    crd = _crd(context, name)
    text = f"The CRD {name} has no {_paths(written)}, so the API server drops what is written there."
    return [seen(text, crd)] if written else []


def _paths(fields: list[str]) -> str:
    return some(f"status.{field}" for field in fields)


def _operator_release(context: GlobalContext) -> re.Match[str] | None:
    """KubeRay's version, from its image or else from the annotation on the clusters and heads that it creates."""
    operators = context.existing(context.view.history.flagged("operator"))
    tags = [
        each.ray.image.partition("@")[0].rpartition(":")[2] for each in operators if isinstance(each, Pod) and each.ray
    ]
    clusters = sorted(context.view.objects.of_kind(RayCluster), key=lambda each: each.created, reverse=True)
    stamped = (obj for cluster in clusters for obj in (cluster, context.view.objects.head(cluster)) if obj)
    stamps = (obj.annotations.get(labels.KUBERAY_VERSION, "") for obj in stamped)
    return next(filter(None, map(_RELEASE.match, tags)), None) or next(filter(None, map(_RELEASE.match, stamps)), None)


def _clusters_without_apps(context: GlobalContext, owners: list[RayObject]) -> list[ClusterContext]:
    clusters = (cluster for obj in owners if isinstance(obj, RayService) for cluster in context.owner(obj).clusters)
    return [cluster for cluster in clusters if cluster.head_up_since and not _has_apps(cluster)]


def _has_apps(cluster: ClusterContext) -> bool:
    if cluster.serve is not None:
        return bool(cluster.serve.apps)
    status = cluster.owner.service.status if cluster.owner.service else ServiceStatus()
    remembered = any(app.status for app in cluster.history.apps.values())
    return remembered or bool((status.reported_active if cluster.active else status.reported_pending).apps)


def _impact(waiting: list[ClusterContext], owners: list[RayObject]) -> tuple[Claim, ...]:
    if not waiting:
        text = f"The status of {counted(len(owners), 'Ray object')} is incomplete, so tools that wait on it hang."
        return (inferred(text),)
    services = some(qualified_names(cluster.owner.obj for cluster in waiting), 6)
    text = sentence(f"The head is ready, yet no app has been deployed, for {services}")
    return (seen(text, *(cluster.head for cluster in waiting[:3])),)


def _consequence(waiting: list[ClusterContext], release: str) -> tuple[Claim, ...]:
    text = f"KubeRay {release} sends the Serve config only once it reads the HeadPodReady condition back."
    return (inferred(" ".join(text.split())),) if waiting else ()


def _upgrade_command(managed: bool, release: str) -> str:
    apply = "kubectl apply --server-side --force-conflicts"
    if managed:
        return f"rayledger crds | {apply} -f -"
    tag = f"v{release.removeprefix('v')}" if release else "OPERATOR_VERSION"
    return f"{apply} -k 'github.com/ray-project/kuberay/ray-operator/config/crd?ref={tag}'"


def _spec_hashes(cluster: KubeObject) -> dict[str, str]:
    return {part: value for part, value in cluster.fingerprints.items() if part.startswith(("base", "group"))}
