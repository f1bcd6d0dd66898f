"""Rules for the status of an object that was dumped with `kubectl get -o yaml`."""

from collections.abc import Iterator

from rayledger_core.kube import nested
from rayledger_core.lint.findings import Findings, LintFinding
from rayledger_core.lint.manifest import CheckedManifest
from rayledger_core.masking import scrub
from rayledger_core.ray import labels
from rayledger_proto.base import Json

_SERVICE_STATUSES = ("activeServiceStatus", "pendingServiceStatus")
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
    return obj.get("kind") == "Pod" and labels.CLUSTER in nested.mapping(obj, "metadata", "labels")


def is_cluster_crd(obj: Json) -> bool:
    return obj.get("kind") == "CustomResourceDefinition" and nested.at(obj, "metadata", "name") == "rayclusters.ray.io"


def _message_suffix(holder: object) -> str:
    """The last line of its message, which is where a traceback says what went wrong."""
    lines = scrub(nested.string(holder, "message")).strip().splitlines()
    return f": {lines[-1]}" if lines else ""


def _cluster_statuses(manifest: CheckedManifest) -> Iterator[tuple[Json, str]]:
    paths: dict[str, list[tuple[str, ...]]] = {
        "RayCluster": [("status",)],
        "RayService": [("status", key, "rayClusterStatus") for key in _SERVICE_STATUSES],
        "RayJob": [("status", "rayClusterStatus")],
    }
    return ((nested.mapping(manifest.body, *path), ".".join(path)) for path in paths.get(manifest.kind, []))


def outdated_crd(manifest: CheckedManifest) -> Findings:
    for status, field in _cluster_statuses(manifest):
        written = status.get("state") or status.get("lastUpdateTime")
        if written and not status.keys() & {"conditions", "stateTransitionTimes", "readyWorkerReplicas"}:
            message = f"has no conditions, so the CRD or the operator is as old as 1.1; if it is the CRD, {_OLD_CRD}"
            yield LintFinding("crd-outdated", field, message)
            return


def crd(obj: Json) -> Findings:
    for index, version in enumerate(nested.sequence(obj, "spec", "versions") if is_cluster_crd(obj) else []):
        fields = nested.mapping(version, "schema", "openAPIV3Schema", "properties", "status", "properties")
        if nested.at(version, "storage") is True and fields and "conditions" not in fields:
            yield LintFinding("crd-outdated", f"spec.versions[{index}]", f"drops status.conditions; {_OLD_CRD}")


def _bad_conditions(status: Json, field: str, code: str) -> Findings:
    for index, condition in enumerate(nested.sequence(status, "conditions")):
        kind, state, reason = (nested.string(condition, key) for key in ("type", "status", "reason"))
        failed = state == "False" and reason in _BAD_WHEN_FALSE.get(kind, ())
        if failed or (kind, state) == ("ReplicaFailure", "True"):
            yield LintFinding(
                code, f"{field}.conditions[{index}]", f"has {kind}={state}, {reason}{_message_suffix(condition)}"
            )


def health(manifest: CheckedManifest) -> Findings:
    status = nested.mapping(manifest.body, "status")
    for each, field in _cluster_statuses(manifest):
        yield from _bad_conditions(each, field, "not-healthy")
    if manifest.kind == "RayService":
        yield from _bad_conditions(status, "status", "not-healthy")
    if (state := status.get("jobDeploymentStatus")) in ("Failed", "ValidationFailed"):
        reason = nested.string(status, "reason") or "no reason given"
        yield LintFinding("not-healthy", "status.jobDeploymentStatus", f"is {state}, {reason}{_message_suffix(status)}")


def applications(manifest: CheckedManifest) -> Findings:
    for key in _SERVICE_STATUSES:
        for name, app in nested.mapping(manifest.body, "status", key, "applicationStatuses").items():
            state, field = nested.string(app, "status"), f"status.{key}.applicationStatuses[{name}]"
            if state in _FAILED_APP:
                deployments = nested.mapping(app, "serveDeploymentStatuses").values()
                failed = (_message_suffix(each) for each in deployments if nested.string(each, "status") in _FAILED_APP)
                yield LintFinding("app-failed", field, f"is {state}{next(failed, '') or _message_suffix(app)}")
            elif state == "NOT_STARTED" and key == _SERVICE_STATUSES[0]:
                yield LintFinding("app-missing", field, "is NOT_STARTED on the serving cluster")


def missing_applications(manifest: CheckedManifest) -> Findings:
    status = nested.mapping(manifest.body, "status")
    active, pending = (nested.string(status, key, "rayClusterName") for key in _SERVICE_STATUSES)
    generation = nested.integer(manifest.body, "metadata", "generation")
    # KubeRay stops listing the serving cluster's apps during a rollout, and lists a new app only once it has seen it.
    if not manifest.serve or not active or pending or nested.integer(status, "observedGeneration") < generation:
        return
    listed = nested.mapping(status, _SERVICE_STATUSES[0], "applicationStatuses")
    if missing := [name for name in manifest.serve.apps if name not in listed]:
        message = f"lacks {', '.join(missing)}, which serveConfigV2 asks for"
        yield LintFinding("app-missing", f"status.{_SERVICE_STATUSES[0]}.applicationStatuses", message)


def pod(obj: Json) -> Findings:
    status = nested.mapping(obj, "status") if is_ray_pod(obj) else {}
    yield from _bad_conditions(status, "status", "pod-failing")
    if status.get("reason") == "Evicted":
        yield LintFinding("pod-failing", "status.reason", f"is Evicted{_message_suffix(status)}")
    for key in ("initContainerStatuses", "containerStatuses"):
        for index, container in enumerate(nested.sequence(status, key)):
            yield from _container(nested.mapping(container), f"status.{key}[{index}]")


def _container(status: Json, field: str) -> Findings:
    name, waiting = nested.string(status, "name"), nested.mapping(status, "state", "waiting")
    if waiting.get("reason") in _FAILED_CONTAINER:
        yield LintFinding(
            "pod-failing", f"{field}.state", f"shows {name} in {waiting['reason']}{_message_suffix(waiting)}"
        )
    for key in ("state", "lastState"):
        if nested.at(status, key, "terminated", "reason") == "OOMKilled":
            yield LintFinding("out-of-memory", f"{field}.{key}", f"shows that {name} was OOMKilled")
            return


RULES = (outdated_crd, health, applications, missing_applications)
