"""Kubernetes objects as the cache holds them. Each instance is one version of an object, and never changes."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING

import orjson

from rayledger_core.kube import nested
from rayledger_core.kube.nested import TypedJson, field
from rayledger_core.kube.timestamps import EPOCH, parse_time
from rayledger_core.masking.references import SecretUse, referenced_secrets
from rayledger_core.ray import labels, model
from rayledger_core.ray.attachment import Attachment, backend_cluster
from rayledger_core.ray.model.gcs_volume import GcsStore
from rayledger_core.ray.pod_specs import main_container
from rayledger_core.ray.validation import Problem, validate
from rayledger_proto.base import Json, Position, Ref
from rayledger_proto.observations import ObjectObserved, ServeSummary

if TYPE_CHECKING:
    # Type checkers let a subclass narrow a read-only property, and take a cached one to be writable.
    _parsed_once = property
else:
    _parsed_once = cached_property


class StatusCondition(TypedJson):
    type = field(nested.string, "type")
    status = field(nested.string, "status")
    reason = field(nested.string, "reason")
    message = field(nested.string, "message")
    last_transition_time = field(nested.timestamp, "lastTransitionTime")
    observed_generation = field(nested.integer, "observedGeneration")


class KubeObject:
    """An object, masked, as of the event at `position`. `read` builds the right subclass for its kind."""

    def __init__(self, observed: ObjectObserved, position: Position) -> None:
        metadata = observed.body.get("metadata", {})
        self.ref: Ref = observed.ref
        self.kind, self.namespace = observed.ref.kind, observed.ref.namespace
        self.uid, self.name = observed.ref.uid, observed.ref.name
        self.version = observed.version
        self.position = position
        self.owner_uid = observed.owner_uid
        self.manager = observed.manager
        self.kuberay_wrote_at = observed.kuberay_wrote_at
        self.annotators = observed.annotators or {}
        self.body = observed.body
        self.fingerprints = observed.fingerprints
        self.serve: ServeSummary | None = observed.serve
        self.omitted = observed.omitted
        self.generation: int = metadata.get("generation", 0)
        self.labels: dict[str, str] = metadata.get("labels") or {}
        self.annotations: dict[str, str] = metadata.get("annotations") or {}
        self.finalizers: list[str] = metadata.get("finalizers") or []
        self.created = parse_time(metadata.get("creationTimestamp")) or EPOCH
        self.deleted_at = parse_time(metadata.get("deletionTimestamp"))
        """For a pod, the end of its grace period."""
        self._problems: list[Problem] | None = None

    @property
    def spec(self) -> Json:
        return nested.mapping(self.body, "spec")

    @property
    def status(self) -> Json:
        return nested.mapping(self.body, "status")

    @property
    def conditions(self) -> list[StatusCondition]:
        return StatusCondition.list_at(self.body, "status", "conditions")

    def condition(self, type: str) -> StatusCondition:
        """Empty, and so false, if the object has none of that type."""
        return StatusCondition(self._condition(type))

    def holds(self, type: str) -> bool:
        return self._condition(type).get("status") == "True"

    def _condition(self, type: str) -> Json:
        for each in nested.sequence(self.body, "status", "conditions"):
            if isinstance(each, dict) and each.get("type") == type:
                return each
        return {}

    @property
    def is_operator(self) -> bool:
        """Whether this is KubeRay's Deployment or one of its pods, and not a workload that copies their labels."""
        names = (self.labels.get(labels.COMPONENT), self.labels.get(labels.APP_NAME))
        labelled = self.kind in ("Pod", "Deployment") and "kuberay-operator" in names
        return labelled and self.labels.keys().isdisjoint(labels.WORKLOAD_LABELS)

    @property
    def problems(self) -> list[Problem]:
        """What validation finds in a Ray object. It is the most expensive step of a reconcile, so it is done once."""
        if self._problems is None:
            self._problems = validate(self.body)
        return self._problems

    @property
    def usable(self) -> bool:
        """Whether the whole spec is known, and valid."""
        return not self.omitted and all(problem.level == "warning" for problem in self.problems)

    def reuse_validation(self, before: "KubeObject") -> None:
        """Most changes are of the status alone, which validation does not read."""
        if before._problems is not None and _as_written(before.body) == _as_written(self.body):
            self._problems = before._problems


class RayObject(KubeObject, model.RayManifest):
    """A RayCluster, RayService, RayJob or RayCronJob."""

    @_parsed_once
    def spec(self) -> model.RaySpec:
        return model.RaySpec.at(self.body, "spec")

    @_parsed_once
    def status(self) -> model.RayStatus:
        return model.RayStatus.at(self.body, "status")


class RayCluster(RayObject):
    @_parsed_once
    def spec(self) -> model.ClusterSpec:
        return self.cluster_spec

    @_parsed_once
    def status(self) -> model.ClusterStatus:
        return model.ClusterStatus.at(self.body, "status")

    @property
    def gcs_store(self) -> GcsStore | None:
        volume = self.spec.gcs_volume
        return None if volume is None else volume.store(self.name)

    @property
    def provisioned(self) -> bool:
        """Whether all its pods have been ready together since it was created or resumed."""
        return self.holds("RayClusterProvisioned") or self.status.state == "ready"


class RayService(RayObject):
    @_parsed_once
    def spec(self) -> model.ServiceSpec:
        return model.ServiceSpec.at(self.body, "spec")

    @_parsed_once
    def status(self) -> model.ServiceStatus:
        return model.ServiceStatus.at(self.body, "status")


class RayJob(RayObject):
    @_parsed_once
    def spec(self) -> model.JobSpec:
        return self.job_spec

    @_parsed_once
    def status(self) -> model.JobStatus:
        return model.JobStatus.at(self.body, "status")


class RayCronJob(RayObject):
    @_parsed_once
    def spec(self) -> model.CronJobSpec:
        return model.CronJobSpec.at(self.body, "spec")

    @_parsed_once
    def status(self) -> model.CronJobStatus:
        return model.CronJobStatus.at(self.body, "status")


class Service(KubeObject):
    @property
    def selector(self) -> dict[str, str]:
        return nested.strings(self.spec, "selector")

    @property
    def selected_cluster(self) -> str:
        """The name of the RayCluster whose pods it selects."""
        return nested.string(self.spec, "selector", labels.CLUSTER)


class EndpointSlice(KubeObject):
    @property
    def ready_pods(self) -> set[str]:
        """A key for each ready endpoint: its pod's UID, if it has one. Kubernetes reads an unknown state as ready."""
        return {
            nested.string(endpoint, "targetRef", "uid") or f"{self.uid}/{index}"
            for index, endpoint in enumerate(nested.sequence(self.body, "endpoints"))
            if nested.at(endpoint, "conditions", "ready") is not False
        }


@dataclass(frozen=True)
class Acceptance:
    """What a Gateway's controller says of an object's present generation. It has yet to answer if neither is set."""

    accepted: bool
    refusal: StatusCondition | None

    @classmethod
    def of(cls, obj: KubeObject, conditions: list[StatusCondition], *types: str) -> "Acceptance":
        current = [each for each in conditions if each.observed_generation == obj.generation]
        accepted = all(any(each.type == type and each.status == "True" for each in current) for type in types)
        refusals = (each for type in types for each in current if each.type == type and each.status == "False")
        return cls(accepted, None if accepted else next(refusals, None))


class Gateway(KubeObject):
    @property
    def class_name(self) -> str:
        return nested.string(self.spec, "gatewayClassName")

    @property
    def acceptance(self) -> Acceptance:
        return Acceptance.of(self, self.conditions, "Accepted", "Programmed")


class HTTPRoute(KubeObject):
    @_parsed_once
    def attachment(self) -> Attachment:
        return Attachment.recorded_on(self.body)

    @property
    def acceptance(self) -> Acceptance:
        """By the RayService's own parent, where one listener is enough. Parents that users add do not count."""
        answers = [
            Acceptance.of(self, StatusCondition.list_at(each, "conditions"), "Accepted", "ResolvedRefs")
            for each in nested.sequence(self.status, "parents")
            if self.attachment.is_parent(nested.mapping(each, "parentRef"), self.namespace)
        ]
        return max(answers, key=lambda each: (each.accepted, bool(each.refusal)), default=Acceptance(False, None))

    def weights(self, clusters: Collection[str] = ()) -> dict[str, int]:
        """By cluster name, in the first rule that leads to any. `clusters` names those that the RayService has."""
        for rule in nested.sequence(self.spec, "rules"):
            found = {
                cluster: nested.integer(each, "weight", default=1)
                for each in nested.sequence(rule, "backendRefs")
                if (cluster := backend_cluster(each, self.body, clusters))
            }
            if found:
                return found
        return {}


def _as_written(body: Json) -> bytes:
    """As text, since Python takes 1, 1.0 and True for the same, and validation does not."""
    return orjson.dumps(body | {"status": None, "metadata": body.get("metadata", {}) | {"resourceVersion": None}})


@dataclass(frozen=True, slots=True)
class Termination:
    exit_code: int
    reason: str
    message: str
    started: datetime | None
    finished: datetime | None


@dataclass(frozen=True, slots=True)
class Container:
    name: str
    image: str
    init: bool
    requests: Json
    limits: Json
    ports: dict[str, int]
    ready: bool
    restarts: int
    running_since: datetime | None
    waiting: str
    """The reason, if it is waiting."""
    waiting_message: str
    terminated: Termination | None
    last_terminated: Termination | None
    restarts_alone: bool = False
    """Whether it has a restart policy or rules of its own, by which the kubelet starts it again after a failure."""


class Pod(KubeObject):
    """There are thousands of these, so `body` keeps only the status's conditions, reason and message."""

    def __init__(self, observed: ObjectObserved, position: Position) -> None:
        super().__init__(observed, position)
        spec, status = self.spec, self.status
        self.phase: str = status.get("phase", "Pending")
        self.ip: str = status.get("podIP", "")
        self.node: str = spec.get("nodeName", "")
        self.restart_policy: str = spec.get("restartPolicy", "Always")
        self.gates = tuple(gate["name"] for gate in spec.get("schedulingGates", ()))
        self.scheduler: str = spec.get("schedulerName", "")
        self.nominated_node: str = status.get("nominatedNodeName", "")
        self.dns_policy: str = spec.get("dnsPolicy", "ClusterFirst")
        self.nameservers = tuple(spec.get("dnsConfig", {}).get("nameservers", ()))
        self.host_network: bool = spec.get("hostNetwork", False)
        main = main_container(self.body)
        self.head_host = nested.string(nested.env(main), "FQ_RAY_IP", "value")
        """The name by which a worker looks for its head."""
        self.grace_seconds: int = self.body.get("metadata", {}).get("deletionGracePeriodSeconds", 0)
        self.containers = _containers(spec.get("containers", ()), status.get("containerStatuses", ()), init=False)
        self.init_containers = _containers(
            spec.get("initContainers", ()), status.get("initContainerStatuses", ()), init=True
        )
        self.ray = next((each for each in self.containers if each.name == main["name"]), None)
        """The container that runs Ray, a submitter or an operator. None only if the pod was too large to publish."""
        self.secrets = SecretUse(referenced_secrets(spec), first_start(self.body))
        self.is_head = self.labels.get(labels.NODE_TYPE) == "head"
        self.is_worker = self.labels.get(labels.NODE_TYPE) == "worker"
        self.gcs_store = GcsStore.mounted_by(spec, main) if self.is_head else None
        self.owning_cluster = _owner_name(self, "RayCluster")
        """Its name, by the owner reference and not by the label, which a stranger's pod may have too."""
        self.reason, self.message = nested.string(status, "reason"), nested.string(status, "message")
        """Why the pod as a whole failed, as when it was evicted."""
        self.body = {"status": {key: status[key] for key in ("conditions", "reason", "message") if key in status}}

    @property
    def restarts(self) -> int:
        return self.ray.restarts if self.ray else 0

    @property
    def group(self) -> str:
        return self.labels.get(labels.GROUP, "")

    @property
    def ready(self) -> bool:
        return self.phase == "Running" and self.holds("Ready")

    @property
    def dead(self) -> bool:
        """Ray has ended in this pod, and the kubelet will not start it again."""
        if self.phase in ("Failed", "Succeeded"):
            return True
        # A sidecar keeps the pod Running.
        end = self.ray.terminated if self.ray else None
        return end is not None and (
            self.restart_policy == "Never" or (self.restart_policy == "OnFailure" and not end.exit_code)
        )


def first_start(pod: Json) -> datetime | None:
    """The earliest start of a container that a pod's status still tells of."""
    status = nested.mapping(pod, "status")
    containers = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    states = (
        state for each in containers for field in ("state", "lastState") for state in each.get(field, {}).values()
    )
    # A container that the runtime could not start is dated 1970.
    return min((at for state in states if (at := parse_time(state.get("startedAt"))) and at > EPOCH), default=None)


def _containers(specs: list[Json], statuses: list[Json], *, init: bool) -> tuple[Container, ...]:
    by_name = {status["name"]: status for status in statuses}
    return tuple(_container(spec, by_name.get(spec["name"], {}), init) for spec in specs)


def _container(spec: Json, status: Json, init: bool) -> Container:
    state, resources = status.get("state", {}), spec.get("resources", {})
    return Container(
        name=spec["name"],
        image=spec.get("image", ""),
        init=init,
        requests=resources.get("requests", {}),
        limits=resources.get("limits", {}),
        ports={port["name"]: port["containerPort"] for port in spec.get("ports", ()) if "name" in port},
        ready=status.get("ready", False),
        restarts=status.get("restartCount", 0),
        running_since=parse_time(state.get("running", {}).get("startedAt")),
        waiting=state.get("waiting", {}).get("reason", ""),
        waiting_message=state.get("waiting", {}).get("message", ""),
        terminated=_termination(state),
        last_terminated=_termination(status.get("lastState", {})),
        restarts_alone=spec.get("restartPolicy", "Never") != "Never" or bool(spec.get("restartPolicyRules")),
    )


def _termination(state: Json) -> Termination | None:
    if not (ended := state.get("terminated")):
        return None
    return Termination(
        exit_code=ended.get("exitCode", 0),
        reason=ended.get("reason", ""),
        message=ended.get("message", ""),
        started=parse_time(ended.get("startedAt")),
        finished=parse_time(ended.get("finishedAt")),
    )


def _owner_name(obj: KubeObject, kind: str) -> str:
    owners = nested.sequence(obj.body, "metadata", "ownerReferences")
    names = (each.get("name", "") for each in owners if (each.get("kind"), each.get("uid")) == (kind, obj.owner_uid))
    return next(names, "")


_CLASSES = {
    each.__name__: each
    for each in (RayCluster, RayService, RayJob, RayCronJob, Pod, Service, EndpointSlice, Gateway, HTTPRoute)
}


def read(observed: ObjectObserved, position: Position) -> KubeObject:
    return _CLASSES.get(observed.ref.kind, KubeObject)(observed, position)
