"""What the status of a dumped object shows."""

from collections.abc import Iterator

from rayledger_core.lint.findings import Findings, LintFinding
from rayledger_core.lint.manifest import CheckedManifest
from rayledger_core.masking import scrub
from rayledger_core.ray import labels, specs
from rayledger_proto.base import Json

_SLOTS = ("activeServiceStatus", "pendingServiceStatus")
_FAILED_APP = ("DEPLOY_FAILED", "UNHEALTHY")
_FAILED_CONTAINER = (
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImageNeverPull",
    "ErrImagePull",
    "Error",
    "ImagePullBackOff",
    "InvalidImageName",
    "OOMKilled",
)
# Other reasons for these conditions to be false belong to an ordinary start or suspension.
_BAD_WHEN_FALSE = {
    "HeadPodReady": _FAILED_CONTAINER,
    "Ready": ("ZeroServeEndpoints", "InitializingTimeout", "ValidationFailed"),
    "PodScheduled": ("Unschedulable",),
}
_OLD_CRD = "KubeRay 1.3 and later then never send the Serve config"


def is_ray_pod(obj: Json) -> bool:
    return obj.get("kind") == "Pod" and labels.CLUSTER in specs.mapping(obj, "metadata", "labels")


def is_cluster_crd(obj: Json) -> bool:
    return obj.get("kind") == "CustomResourceDefinition" and specs.at(obj, "metadata", "name") == "rayclusters.ray.io"


def _because(holder: object) -> str:
    """The last line of its message, which is where a traceback says what went wrong."""
    lines = scrub(specs.string(holder, "message")).strip().splitlines()
    return f": {lines[-1]}" if lines else ""


def _cluster_statuses(subject: CheckedManifest) -> Iterator[tuple[Json, str]]:
    paths: dict[str, list[tuple[str, ...]]] = {
        "RayCluster": [("status",)],
        "RayService": [("status", slot, "rayClusterStatus") for slot in _SLOTS],
        "RayJob": [("status", "rayClusterStatus")],
    }
    return ((specs.mapping(subject.obj, *path), ".".join(path)) for path in paths.get(subject.kind, []))


def outdated_crd(subject: CheckedManifest) -> Findings:
    for status, field in _cluster_statuses(subject):
        written = status.get("state") or status.get("lastUpdateTime")
        if written and not status.keys() & {"conditions", "stateTransitionTimes", "readyWorkerReplicas"}:
            message = f"has no conditions, so the CRD or the operator is as old as 1.1; if it is the CRD, {_OLD_CRD}"
            yield LintFinding("crd-outdated", field, message)
            return


def crd(obj: Json) -> Findings:
    for index, version in enumerate(specs.sequence(obj, "spec", "versions") if is_cluster_crd(obj) else []):
        fields = specs.mapping(version, "schema", "openAPIV3Schema", "properties", "status", "properties")
        if specs.at(version, "storage") is True and fields and "conditions" not in fields:
            yield LintFinding("crd-outdated", f"spec.versions[{index}]", f"drops status.conditions; {_OLD_CRD}")


def _bad_conditions(status: Json, field: str, code: str) -> Findings:
    for index, condition in enumerate(specs.sequence(status, "conditions")):
        kind, state, reason = (specs.string(condition, key) for key in ("type", "status", "reason"))
        failed = state == "False" and reason in _BAD_WHEN_FALSE.get(kind, ())
        if failed or (kind, state) == ("ReplicaFailure", "True"):
            yield LintFinding(
                code, f"{field}.conditions[{index}]", f"has {kind}={state}, {reason}{_because(condition)}"
            )


def health(subject: CheckedManifest) -> Findings:
    status = specs.mapping(subject.obj, "status")
    for each, field in _cluster_statuses(subject):
        yield from _bad_conditions(each, field, "not-healthy")
    if subject.kind == "RayService":
        yield from _bad_conditions(status, "status", "not-healthy")
    if (state := status.get("jobDeploymentStatus")) in ("Failed", "ValidationFailed"):
        reason = specs.string(status, "reason") or "no reason given"
        yield LintFinding("not-healthy", "status.jobDeploymentStatus", f"is {state}, {reason}{_because(status)}")


def applications(subject: CheckedManifest) -> Findings:
    for slot in _SLOTS:
        for name, app in specs.mapping(subject.obj, "status", slot, "applicationStatuses").items():
            state, field = specs.string(app, "status"), f"status.{slot}.applicationStatuses[{name}]"
            if state in _FAILED_APP:
                deployments = specs.mapping(app, "serveDeploymentStatuses").values()
                failed = (_because(each) for each in deployments if specs.string(each, "status") in _FAILED_APP)
                yield LintFinding("app-failed", field, f"is {state}{next(failed, '') or _because(app)}")
            elif state == "NOT_STARTED" and slot == _SLOTS[0]:
                yield LintFinding("app-missing", field, "is NOT_STARTED on the serving cluster")


def missing_applications(subject: CheckedManifest) -> Findings:
    status = specs.mapping(subject.obj, "status")
    active, pending = (specs.string(status, slot, "rayClusterName") for slot in _SLOTS)
    generation = specs.integer(subject.obj, "metadata", "generation")
    # KubeRay stops listing the serving cluster's apps during a rollout, and lists a new app only once it has seen it.
    if not subject.serve or not active or pending or specs.integer(status, "observedGeneration") < generation:
        return
    listed = specs.mapping(status, _SLOTS[0], "applicationStatuses")
    if missing := [name for name in subject.serve.apps if name not in listed]:
        message = f"lacks {', '.join(missing)}, which serveConfigV2 asks for"
        yield LintFinding("app-missing", f"status.{_SLOTS[0]}.applicationStatuses", message)


def pod(obj: Json) -> Findings:
    status = specs.mapping(obj, "status") if is_ray_pod(obj) else {}
    yield from _bad_conditions(status, "status", "pod-failing")
    if status.get("reason") == "Evicted":
        yield LintFinding("pod-failing", "status.reason", f"is Evicted{_because(status)}")
    for key in ("initContainerStatuses", "containerStatuses"):
        for index, container in enumerate(specs.sequence(status, key)):
            yield from _container(specs.mapping(container), f"status.{key}[{index}]")


def _container(status: Json, field: str) -> Findings:
    name, waiting = specs.string(status, "name"), specs.mapping(status, "state", "waiting")
    if waiting.get("reason") in _FAILED_CONTAINER:
        yield LintFinding("pod-failing", f"{field}.state", f"shows {name} in {waiting['reason']}{_because(waiting)}")
    for key in ("state", "lastState"):
        if specs.at(status, key, "terminated", "reason") == "OOMKilled":
            yield LintFinding("out-of-memory", f"{field}.{key}", f"shows that {name} was OOMKilled")
            return


RULES = (outdated_crd, health, applications, missing_applications)
