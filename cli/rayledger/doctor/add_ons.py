"""Checks the CRDs and rights that only some manifests need. Their lack is a problem only if one does."""

from collections.abc import Callable
from dataclasses import dataclass

from rayledger.doctor.access import lacking_rights
from rayledger.doctor.installed import served_ray_kinds
from rayledger.doctor.results import CheckResult, Level
from rayledger_core.kube.text import some
from rayledger_core.ray import batch_schedulers as batch
from rayledger_core.ray import labels, tls
from rayledger_core.ray.kinds import KINDS, KUEUE_WORKLOAD
from rayledger_core.ray.network_policy import NetworkPolicySpec
from rayledger_core.state import RayCluster, RayObject, View, add_ons, scheduling
from rayledger_runtime.kube import Kube
from rayledger_runtime.rights import PolicyRule
from rayledger_runtime.settings import Settings

CHECK = "add-ons"
Uses = Callable[[View, RayObject, Settings], object]


@dataclass(frozen=True)
class Feature:
    title: str
    kinds: tuple[str, ...]
    provider: str
    """What brings its CRDs."""
    is_used_by: Uses
    more_rights: tuple[PolicyRule, ...] = ()
    """What `manage` needs beside the verbs of its kinds."""

    @property
    def manage_rights(self) -> list[PolicyRule]:
        return [
            *(PolicyRule(verb, kind) for kind in self.kinds for verb in KINDS[kind].manage_verbs),
            *self.more_rights,
        ]


def _has_route(view: View, obj: RayObject, _: Settings) -> bool:
    chosen = obj.annotations.get(labels.INGRESS_KIND)
    may_have = chosen == "Route" or (not chosen and view.covers("Route", obj.namespace))
    return may_have and bool(obj.cluster_spec.head.get("enableIngress"))


def _has_claim(_view: View, obj: RayObject, _: Settings) -> bool:
    return (volume := obj.cluster_spec.gcs_volume) is not None and not volume.claim_name


def _has_gang(scheduler: batch.Scheduler) -> Uses:
    def uses(view: View, obj: RayObject, settings: Settings) -> bool:
        found = scheduling.scheduling_of(view, obj, settings.policy) if isinstance(obj, RayCluster) else None
        return found is not None and found.pod_group_kind == scheduler.pod_group_kind

    return uses


CRON_JOBS = Feature(
    "RayCronJob",
    ("RayCronJob",),
    "the CRD from `rayledger crds` or KubeRay",
    lambda _view, obj, _: obj.kind == "RayCronJob",
    (PolicyRule("patch", "RayCronJob", "status"), PolicyRule("create", "RayJob")),
)
FEATURES = (
    CRON_JOBS,
    Feature("mutual TLS", tls.KINDS, "cert-manager", lambda _view, obj, _: obj.cluster_spec.tls),
    Feature(
        "NetworkPolicy",
        ("NetworkPolicy",),
        "",
        lambda _view, obj, _: NetworkPolicySpec.of(obj.cluster_spec) is not None,
    ),
    Feature("GCS on a volume", ("PersistentVolumeClaim",), "", _has_claim),
    Feature("OpenShift's Route", ("Route",), "OpenShift's API for Routes", _has_route),
    *(Feature(it.title, (it.pod_group_kind,), it.title, _has_gang(it)) for it in (batch.VOLCANO, batch.PLUGINS)),
    Feature("Kueue", (KUEUE_WORKLOAD,), "Kueue", lambda _view, obj, _: "kueue.x-k8s.io/queue-name" in obj.labels),
)


async def check_add_ons(kube: Kube, view: View, settings: Settings) -> list[CheckResult]:
    ours = [obj for obj in view.objects.ray_objects() if not obj.spec.managed_elsewhere]
    found, unused = await _check_unseen_cron_jobs(kube, view, settings), []
    for feature in FEATURES:
        if users := [obj for obj in ours if feature.is_used_by(view, obj, settings)]:
            found += await _check_feature(kube, view, settings, feature, users)
        elif not (found and feature is CRON_JOBS) and (lack := _lack(view, feature)):
            unused.append(f"{feature.title} ({lack})")
    if unused:
        found.append(CheckResult(CHECK, "ok", f"not available, and needed by no object: {', '.join(unused)}"))
    return found


async def _check_feature(
    kube: Kube, view: View, settings: Settings, feature: Feature, users: list[RayObject]
) -> list[CheckResult]:
    """In `observe`, and for a kind that is only read, the lack costs just a part of the record."""
    acts = settings.mode == "manage" and bool(feature.manage_rights)
    level: Level = "problem" if acts else "warning"
    if blind := [obj for obj in users if add_ons.why_unseen(view, obj.namespace, *feature.kinds)]:
        why, names = add_ons.why_unseen(view, blind[0].namespace, *feature.kinds), _names(blind)
        message = f"{feature.title} is needed by {some(names)}, but {why}"
        return [CheckResult(CHECK, level, message, _remedy(view, feature), names)]
    names, namespaces = _names(users), sorted({obj.namespace for obj in users})
    lacking = await lacking_rights(kube, feature.manage_rights, namespaces) if acts else []
    problems = [CheckResult(CHECK, level, each, f"grant that, for {feature.title}", names) for each in lacking]
    return problems or [CheckResult(CHECK, "ok", f"{feature.title} is available")]


async def _check_unseen_cron_jobs(kube: Kube, view: View, settings: Settings) -> list[CheckResult]:
    """One that cannot be seen cannot say so itself. API discovery needs no right, and tells whether any may exist."""
    kind = KINDS["RayCronJob"]
    reasons = (add_ons.why_unseen(view, namespace, kind.name) for namespace in settings.namespace or [""])
    if not (why := next(filter(None, reasons), "")) or kind.name not in await served_ray_kinds(kube):
        return []
    effect = "none is run" if settings.mode == "manage" else "none is recorded"
    message = f"the cluster may have RayCronJobs, but {why}, so {effect}"
    return [CheckResult(CHECK, "warning", message, _remedy(view, CRON_JOBS))]


def _lack(view: View, feature: Feature) -> str:
    refused = [kind for kind in feature.kinds if view.refusal_of(kind)]
    words = {"MissingCRD": "no CRD", "MissingRight": "no right", "APIUnavailable": "its API fails"}
    return words[add_ons.reason_unseen(view, refused[0])] if refused else ""


def _remedy(view: View, feature: Feature) -> str:
    resources = " and ".join(KINDS[kind].resource for kind in feature.kinds)
    if any(add_ons.is_absent(view, kind) for kind in feature.kinds):
        return f"install {feature.provider}"
    if any(add_ons.is_failing(view, kind) for kind in feature.kinds):
        return f"see why `kubectl get {KINDS[feature.kinds[0]].resource}` fails"
    return f"let this account list and watch {resources}"


def _names(objects: list[RayObject]) -> tuple[str, ...]:
    return tuple(f"{obj.namespace}/{obj.ref}" for obj in objects)
