"""Kubernetes objects as the view holds them."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import orjson

from rayledger_core.masking.references import Use, referenced_secrets
from rayledger_core.ray import labels, specs
from rayledger_core.ray.pod_specs import main_container
from rayledger_core.ray.validation import Problem, validate
from rayledger_proto.base import Json, Position, Ref
from rayledger_proto.observations import ObjectObserved, ServeSummary

OWNER_KINDS = ("RayService", "RayJob", "RayCluster")
EPOCH = datetime.fromtimestamp(0, UTC)


def parse_time(text: Any) -> datetime | None:
    try:
        time = datetime.fromisoformat(text)
        return time.astimezone(UTC) if time.tzinfo else None
    except (TypeError, ValueError, OverflowError):
        return None


def format_time(time: datetime) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ")


def mapping(value: Any) -> Json:
    """The value if it is a JSON object. A CRD that keeps unknown fields lets anything through."""
    return value if isinstance(value, dict) else {}


class KubeObject:
    """An object, masked, as of the event at `position`."""

    def __init__(self, observed: ObjectObserved, position: Position) -> None:
        metadata = observed.body.get("metadata", {})
        self.ref: Ref = observed.ref
        self.uid, self.name = observed.ref.uid, observed.ref.name
        self.version = observed.version
        self.position = position
        self.owner_uid = observed.owner_uid
        self.manager = observed.manager
        self.body = observed.body
        self.spec, self.status = mapping(self.body.get("spec")), mapping(self.body.get("status"))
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
    def problems(self) -> list[Problem]:
        """What validation finds in a Ray object. It is the dearest step of a look, so it is done once."""
        if self._problems is None:
            self._problems = validate(self.body)
        return self._problems

    def follow(self, before: "KubeObject") -> None:
        """Most changes are of the status alone, which validation does not read."""
        if before._problems is not None and _as_written(before.body) == _as_written(self.body):
            self._problems = before._problems

    def condition(self, type: str) -> Json:
        """Empty if the object has none of that type."""
        for each in self.status.get("conditions") or ():
            if isinstance(each, dict) and each.get("type") == type:
                return each
        return {}

    def holds(self, type: str) -> bool:
        return self.condition(type).get("status") == "True"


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
        self.head_host = specs.string(specs.env(main), "FQ_RAY_IP", "value")
        """The name by which a worker looks for its head."""
        self.grace_seconds: int = self.body.get("metadata", {}).get("deletionGracePeriodSeconds", 0)
        self.containers = _containers(spec.get("containers", ()), status.get("containerStatuses", ()), init=False)
        self.init_containers = _containers(
            spec.get("initContainers", ()), status.get("initContainerStatuses", ()), init=True
        )
        self.ray = next((each for each in self.containers if each.name == main["name"]), None)
        """The container that runs Ray, a submitter or an operator. None only if the pod was too large to publish."""
        self.secrets = Use(referenced_secrets(spec), first_start(self.body))
        self.is_head = self.labels.get(labels.NODE_TYPE) == "head"
        self.is_worker = self.labels.get(labels.NODE_TYPE) == "worker"
        self.owning_cluster = _owner_name(self, "RayCluster")
        """Its name, by the owner reference and not by the label, which a stranger's pod may have too."""
        self.spec, self.status = {}, {key: status[key] for key in ("conditions", "reason", "message") if key in status}
        self.body = {"status": self.status}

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
        return self.restart_policy == "Never" and self.ray is not None and self.ray.terminated is not None


def first_start(pod: Json) -> datetime | None:
    """The earliest start of a container that a pod's status still tells of."""
    status = mapping(pod.get("status"))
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
    owners = specs.sequence(obj.body, "metadata", "ownerReferences")
    names = (each.get("name", "") for each in owners if (each.get("kind"), each.get("uid")) == (kind, obj.owner_uid))
    return next(names, "")


def read(observed: ObjectObserved, position: Position) -> KubeObject:
    return (Pod if observed.ref.kind == "Pod" else KubeObject)(observed, position)
