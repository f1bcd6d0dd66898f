"""CRDs that are older than the operator, and drop what it writes."""

import re

from rayledger_core.diagnosis import termination_text
from rayledger_core.diagnosis.cluster_wide.context import GlobalContext, named
from rayledger_core.diagnosis.context import ClusterContext
from rayledger_core.diagnosis.findings import Finding, Findings, inferred, seen
from rayledger_core.diagnosis.text import counted, sentence, some
from rayledger_core.ray import labels, specs
from rayledger_core.state import KubeObject, Pod
from rayledger_proto.base import Ref
from rayledger_proto.incidents import Claim

CLUSTERS = "rayclusters.ray.io"
# The status fields that each CRD has gained, with the release of KubeRay that writes them.
FIELDS = {
    CLUSTERS: {"conditions": (1, 2), "readyWorkerReplicas": (1, 2), "stateTransitionTimes": (1, 2)},
    "rayservices.ray.io": {"conditions": (1, 3)},
}
WAITS_FOR_CONDITIONS = (1, 3)
_RELEASE = re.compile(r"v?(\d{1,3})\.(\d{1,3})(?:\.\d{1,3})?")


def outdated(fleet: GlobalContext) -> Findings:
    view, managed = fleet.view, fleet.policy.mode == "manage"
    lacking = {name: fields for name in FIELDS if (fields := _lacking(fleet, name))}
    stripped = fleet.existing(view.history.flagged("conditionless"))
    if not lacking and (not stripped or _crd(fleet, CLUSTERS)):
        return
    release = None if managed else _operator_release(fleet)
    version = (int(release[1]), int(release[2])) if release else None
    # With no sign of any operator there is nothing to compare with.
    if not (managed or version or stripped) or not (causes := _causes(fleet, lacking, stripped, version)):
        return
    name, owners = next(iter(lacking), CLUSTERS), fleet.everyone()
    crd = _crd(fleet, name)
    blocks = not managed and name == CLUSTERS and (version is None or version >= WAITS_FOR_CONDITIONS)
    waiting = _left_waiting(fleet, owners) if blocks else []
    hit = [site.cluster for site in waiting] or owners or list(filter(None, [crd]))
    idle = [pod for site in waiting for pod in site.workers if not pod.ready]
    yield Finding(
        kind="VersionSkew",
        owner=crd.ref if crd else Ref(kind="CustomResourceDefinition", name=name),
        since=min(each.created for each in hit),
        summary=f"The CRD {name} is older than the operator, and drops {_paths(lacking.get(name, ['conditions']))}.",
        impact=_impact(waiting, owners),
        cause=(*causes, *_consequence(waiting, release[0] if release else "")),
        stuck=(inferred("The condition can never appear, so waiting will not help."),) if waiting else (),
        effects=termination_text.unready(idle, "for want of Serve"),
        remedy="Upgrade the CRDs in place; never delete one."
        + (
            "" if managed else " Their new defaults can make KubeRay roll out RayServices, so check that there is room."
        ),
        command=_upgrade_command(managed, release[0] if release else ""),
        prevention="Helm does not upgrade CRDs: apply them with every upgrade of the operator.",
        affected=tuple(each.ref for each in owners),
    )


def _crd(fleet: GlobalContext, name: str) -> KubeObject | None:
    return fleet.view.objects.named("CustomResourceDefinition", "", name)


def _causes(
    fleet: GlobalContext, lacking: dict[str, list[str]], stripped: list[KubeObject], version: tuple[int, int] | None
) -> list[Claim]:
    """An operator that is as old as its CRDs is no fault. Where we may not read them, their effect shows."""
    if lacking:
        return [claim for name, fields in lacking.items() for claim in _drops(fleet, name, fields, version)]
    if fleet.policy.mode == "manage" or (version and version >= WAITS_FOR_CONDITIONS):
        return [inferred(f"{stripped[0].ref} has a status without conditions, so its CRD drops them.", stripped[0])]
    return []


def _lacking(fleet: GlobalContext, name: str) -> list[str]:
    crd = _crd(fleet, name)
    present = crd.body.get("statusFields") if crd else None
    return [field for field in FIELDS[name] if field not in present] if isinstance(present, list) else []


def _drops(fleet: GlobalContext, name: str, fields: list[str], version: tuple[int, int] | None) -> list[Claim]:
    written = [field for field in fields if version is None or version >= FIELDS[name][field]]
    crd = _crd(fleet, name)
    return (
        [seen(f"The CRD {name} has no {_paths(written)}, so the API server drops what is written there.", crd)]
        if written
        else []
    )


def _paths(fields: list[str]) -> str:
    return some(f"status.{field}" for field in fields)


def _operator_release(fleet: GlobalContext) -> re.Match[str] | None:
    """From its image, or else from what it stamps on the clusters and heads that it makes."""
    operators = fleet.existing(fleet.view.history.flagged("operator"))
    tags = [
        each.ray.image.partition("@")[0].rpartition(":")[2] for each in operators if isinstance(each, Pod) and each.ray
    ]
    clusters = sorted(fleet.view.objects.of_kind("RayCluster"), key=lambda each: each.created, reverse=True)
    stamped = (obj for cluster in clusters for obj in (cluster, fleet.view.objects.head(cluster)) if obj)
    stamps = (obj.annotations.get(labels.KUBERAY_VERSION, "") for obj in stamped)
    return next(filter(None, map(_RELEASE.match, tags)), None) or next(filter(None, map(_RELEASE.match, stamps)), None)


def _left_waiting(fleet: GlobalContext, owners: list[KubeObject]) -> list[ClusterContext]:
    sites = (site for owner in owners if owner.ref.kind == "RayService" for site in fleet.case(owner).sites)
    return [site for site in sites if site.head_up_since and not _has_apps(site)]


def _has_apps(site: ClusterContext) -> bool:
    if site.serve is not None:
        return bool(site.serve.apps)
    side = "activeServiceStatus" if site.active else "pendingServiceStatus"
    remembered = any(app.status for app in site.history.apps.values())
    return remembered or bool(specs.mapping(site.case.owner.status, side, "applicationStatuses"))


def _impact(waiting: list[ClusterContext], owners: list[KubeObject]) -> tuple[Claim, ...]:
    if not waiting:
        return (
            inferred(
                f"The status of {counted(len(owners), 'Ray object')} is incomplete, so tools that wait on it hang."
            ),
        )
    services = some(named([site.case.owner for site in waiting]), 6)
    return (
        seen(
            sentence(f"The head is ready, yet no app has been deployed, for {services}"),
            *(site.head for site in waiting[:3]),
        ),
    )


def _consequence(waiting: list[ClusterContext], release: str) -> tuple[Claim, ...]:
    text = f"KubeRay {release} sends the Serve config only once it reads the HeadPodReady condition back."
    return (inferred(" ".join(text.split())),) if waiting else ()


def _upgrade_command(managed: bool, release: str) -> str:
    apply = "kubectl apply --server-side --force-conflicts"
    if managed:
        return f"rayledger crds | {apply} -f -"
    tag = f"v{release.removeprefix('v')}" if release else "OPERATOR_VERSION"
    return f"{apply} -k 'github.com/ray-project/kuberay/ray-operator/config/crd?ref={tag}'"
