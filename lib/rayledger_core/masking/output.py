"""Where log data is: the fields of Kubernetes objects that hold, or may quote, what a workload printed."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import orjson

from rayledger_core.kube import nested
from rayledger_core.masking.outlines import OMITTED, outline
from rayledger_proto.base import Json, Model

M = TypeVar("M", bound=Model)
Rewrite = Callable[[str], str]

_SERVE_RECORD = "rayledger.io/serve"
_REVISIONS = "rayledger.io/revisions"
_DEEPEST = 12

# A status has one string for a message, so an operator that passes output on appends it to words of its own.
# These are the words before the quotation, KubeRay's and ours. Old ledgers hold them too, so none may be removed.
_QUOTING = re.compile(
    r" is (?:DEPLOY_FAILED|UNHEALTHY)(?: after \d+ retries)?: |Ray refused the (?:config|job): |Ray answered \d+: "
    r"|[Tt]erminated status: |cannot start: |containers with unready status: \[[^\]]*\]; [\w-]+: "
    r"|Ray's error: |terminated with exit code \d+: |\. Message: |(?=Traceback \(most recent call last\))"
)
# Why the kubelet holds a container that has not run, and so has printed nothing.
_NOT_RUN = frozenset(
    "ContainerCreating CrashLoopBackOff CreateContainerConfigError CreateContainerError ErrImageNeverPull "  # noqa: SIM905
    "ErrImagePull ImageInspectError ImagePullBackOff InvalidImageName PodInitializing RegistryUnavailable".split()
)
# With any other reason, or none, a RayJob's message may be Ray's.
_OPERATOR_REASONS = frozenset(
    "DeadlineExceeded HeadLost JobDeploymentStatusTransitionGracePeriodExceeded JobStatusCheckTimeoutExceeded "  # noqa: SIM905
    "PreRunningDeadlineExceeded ValidationFailed".split()
)
_NOT_SUBMITTED = (
    "Job submission has failed",
    "Ray head pod",
    "Ray refused the job",
    "Ray has not heard",
    "the submitter",
)
_COUNTED = re.compile(r"Attempt \d+ failed \(cause: ")
_BEFORE_SUBMISSION = ("Initializing", "Waiting", "ValidationFailed")
# Events that speak of objects, images, volumes and nodes. One with any other reason may quote a workload.
_PLAIN_EVENTS = re.compile(
    r"(?:Created|Deleted|Updated|Invalid|Successful|FailedTo(?:Create|Delete|Cleanup)|Node|ErrImage)\w*"
    r"|FailedToUpdate(?!ServeApplications|TargetCapacity)\w*|\w*(?:NotFound|Volume|Pressure|DeadlineExceeded)"
    r"|Failed(?:Create|CreatePodSandBox|CreatePodContainer|Delete|KillPod|Mount|Scheduling|Sync|Validation|Binding)?"
    r"|FailedToRetrieveImagePullSecret|InspectFailed|Pulling|Pulled|Started|Killing|BackOff|SandboxChanged|Scheduled"
    r"|Unschedulable|Preempted|Preempting|Evicted|EvictionThresholdMet|TaintManagerEviction|ExceededGracePeriod"
    r"|NetworkNotReady|DNSConfigForming|AddedInterface|OutOf\w+|UnexpectedAdmissionError|OOMKilling|SystemOOM"
    r"|Starting|Rebooted|Shutdown|RegisteredNode|RemovingNode|DeletingNode|ImageGCFailed|FreeDiskSpaceFailed"
    r"|TriggeredScaleUp|NotTriggerScaleUp|FailedScaleUp|ScaleDown\w*|Nominated|Disruption\w+|Unconsolidatable"
    r"|Completed|BackoffLimitExceeded|Suspended|Resumed|Stopped|Admitted|QuotaReserved|FinishedWorkload"
    r"|ScalingReplicaSet|Ensur(?:ing|ed)LoadBalancer|SyncLoadBalancerFailed|Sync|NoPods|UnmanagedPods"
    r"|MTLS\w+|NetworkPolicyNameCollision|BatchSchedulerCleanedUp|SuspendedRayCronJob"
    r"|AttemptFailed|Cluster(?:Not)?Reused|SubmitterRestartUnsupported"
    r"|RayServiceInitializingTimeout|RollbackImpossible|RolledBack|RollbackFailed|ReleaseFailing"
)
# No controller of these kinds sees a workload's output.
_RUN_NOTHING = ("Certificate", "Issuer", "NetworkPolicy", "PersistentVolumeClaim", "PodGroup", "Route")
_RUNTIMES_ERROR = re.compile(r"OCI runtime|containerd task|Hook")


def without_quoted_output(message: str) -> str:
    """For an operator's message, such as a condition's: its own words stay, and what it quotes is outlined."""
    return _quoted(message, outline)


def output_in(obj: Json) -> tuple[str, ...]:
    """The texts of a Kubernetes object that hold more log data than their outlines."""
    found: list[str] = []

    def note(text: str) -> str:
        found.extend([text] if outline(text) != text.strip() else ())
        return text

    rewrite_output(obj["kind"], obj, note)
    return tuple(found)


def rewrite_output(kind: str, obj: Json, rewrite: Rewrite) -> Json:
    """A Kubernetes object with `rewrite` applied to its log data. The same object if that changes nothing."""
    if kind == "Event":
        return _event(obj, rewrite)
    if kind == "Pod":
        return _put(obj, "status", _pod_status(obj.get("status"), rewrite))
    if kind.startswith("Ray"):
        obj = _put(obj, "metadata", rewrite_metadata(obj.get("metadata"), rewrite))
        return _put(obj, "status", rewrite_ray_status(kind, obj.get("status"), rewrite))
    if kind in ("Ingress", "Route") or kind.startswith("PodGroup"):
        # KubeRay copies a RayService's annotations to its cluster, and that cluster's to these.
        return _put(obj, "metadata", rewrite_metadata(obj.get("metadata"), rewrite))
    return obj


def _event(event: Json, rewrite: Rewrite) -> Json:
    reason = str(event.get("reason"))
    for field in ("message", "note"):
        if isinstance(text := event.get(field), str):
            plain = _PLAIN_EVENTS.fullmatch(reason) and not (reason == "Failed" and _RUNTIMES_ERROR.search(text))
            runs_nothing = nested.string(event, "involvedObject", "kind") in _RUN_NOTHING
            event = _put(event, field, _quoted(text, rewrite) if plain or runs_nothing else rewrite(text))
    return event


def _pod_status(status: Any, rewrite: Rewrite) -> Any:
    def state(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        value = _put(value, "terminated", _message(value.get("terminated"), rewrite))
        waiting = value.get("waiting")
        return value if _has_not_run(waiting) else _put(value, "waiting", _message(waiting, rewrite))

    def container(value: Json) -> Json:
        return _put(_put(value, "state", state(value.get("state"))), "lastState", state(value.get("lastState")))

    for field in ("initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses"):
        if isinstance(status, dict) and status.get(field):
            status = _put(status, field, [container(each) for each in status[field]])
    return status


def _has_not_run(holder: Any) -> bool:
    return isinstance(holder, dict) and str(holder.get("reason")) in _NOT_RUN


def rewrite_ray_status(kind: str, status: Any, rewrite: Rewrite) -> Any:
    """Every `message` in it is log data, except the part of one that an operator wrote itself."""

    def quoted(text: str) -> str:
        return _quoted(text, rewrite)

    def walk(value: Any, own_words: bool, depth: int) -> Any:
        if not isinstance(value, dict | list):
            return value
        if depth > _DEEPEST:
            return OMITTED
        if isinstance(value, list):
            return [walk(each, own_words, depth + 1) for each in value]
        inner = {name: walk(each, name == "conditions", depth + 1) for name, each in value.items()}
        return inner if own_words and _has_not_run(value) else _message(inner, quoted if own_words else rewrite)

    return walk(status, kind == "RayJob" and _is_operators_message(status), 0)


def _is_operators_message(status: Any) -> bool:
    if not isinstance(status, dict):
        return False
    unsubmitted = status.get("jobDeploymentStatus") in _BEFORE_SUBMISSION and not status.get("jobStatus")
    if status.get("reason") and _COUNTED.match(str(status.get("message"))):
        return True
    if status.get("reason") == "SubmissionFailed":
        return str(status.get("message")).startswith(_NOT_SUBMITTED)
    if status.get("reason") == "AppFailed":
        return str(status.get("message")).startswith("HeadLost: ")
    return unsubmitted or str(status.get("reason")) in _OPERATOR_REASONS


def rewrite_metadata(metadata: Any, rewrite: Rewrite) -> Any:
    """Our annotations keep the reason that Ray gave for rejecting a config, and its error for a failed revision."""

    def rejection(record: Json) -> Json:
        return _put(record, "rejected", _message(record["rejected"], rewrite))

    def failures(record: Json) -> Json:
        items = [_put(each, "failure", _message(each.get("failure"), rewrite, "error")) for each in record["items"]]
        return _put(record, "items", items)

    for annotation, rewritten in ((_SERVE_RECORD, rejection), (_REVISIONS, failures)):
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            record = orjson.loads(metadata["annotations"][annotation])
            if (changed := rewritten(record)) is not record:
                text = orjson.dumps(changed).decode()
                metadata = metadata | {"annotations": metadata["annotations"] | {annotation: text}}
    return metadata


def _quoted(text: str, rewrite: Rewrite) -> str:
    found = _QUOTING.search(text)
    return text[: found.end()] + rewrite(text[found.end() :]) if found else text


def _message(holder: Any, rewrite: Rewrite, field: str = "message") -> Any:
    if isinstance(holder, dict) and isinstance(text := holder.get(field), str):
        return _put(holder, field, rewrite(text))
    return holder


def _put(holder: Json, field: str, value: Any) -> Json:
    return holder if holder.get(field) == value else holder | {field: value}


def updated(model: M, **fields: Any) -> M:
    """A copy with these fields, or the same object if it already has them."""
    same = all(getattr(model, name) == value for name, value in fields.items())
    return model if same else model.model_copy(update=fields)
