"""A RayCluster's spec, which RayServices and RayJobs embed too, and its status."""

import re
from functools import cached_property

from rayledger_core.kube import nested
from rayledger_core.kube.nested import TypedJson, boolean, field, integer, mapping, sequence, string, strings, timestamp
from rayledger_core.ray.model.common import RaySpec, RayStatus
from rayledger_core.ray.model.gcs_volume import GcsVolume
from rayledger_proto.base import Json

MAX_REPLICAS = 2**31 - 1
GCS_PORT = "6379"
DASHBOARD_PORT = 8265
SERVE_PORT = 8000
UNIFIED_HEALTH_SINCE = (2, 53, 0)
GCS_ADDRESS_FLAG_SINCE = (2, 61, 0)

_VERSION = re.compile(r"v?([0-9]{1,9})\.([0-9]{1,9})(?:\.([0-9]{1,9}))?")


def version_at_least(text: str, version: tuple[int, int, int]) -> bool:
    """False also when the text is not a version."""
    match = _VERSION.match(text.strip())
    return match is not None and tuple(int(part or 0) for part in match.groups()) >= version


class ContainerSpec(TypedJson):
    name = field(string, "name")
    image = field(string, "image")
    command = field(sequence, "command")
    args = field(sequence, "args")
    ports = field(sequence, "ports")
    requests = field(mapping, "resources", "requests")
    limits = field(mapping, "resources", "limits")
    env = field(nested.env)

    def env_value(self, name: str) -> str:
        """Empty also if the variable comes from a Secret or a ConfigMap."""
        return string(self.env, name, "value")


def first_container(value: object, *template_path: str) -> ContainerSpec:
    """Of the pod template at a path. Empty if it has none."""
    return ContainerSpec.at(next(iter(sequence(value, *template_path, "spec", "containers")), None))


class GroupSpec(TypedJson):
    """The head group, and what worker groups have in common with it."""

    start_params = field(strings, "rayStartParams")
    pod_spec = field(mapping, "template", "spec")
    restart_policy = field(string, "template", "spec", "restartPolicy")
    ray_container = field(first_container, "template")

    @property
    def dashboard_enabled(self) -> bool:
        return self.start_params.get("include-dashboard", "").lower() != "false"

    def port_param(self, name: str, default: int) -> int:
        """The port that a start parameter names, if it is a plain number."""
        text = self.start_params.get(name, "")
        return int(text) if re.fullmatch(r"[0-9]{1,5}", text) and 0 < int(text) < 65536 else default

    def named_port(self, name: str, default: int) -> int:
        """The port that Ray's container declares under this name."""
        named = (port for port in self.ray_container.ports if string(port, "name") == name)
        return integer(next(named, None), "containerPort", default=default)


class WorkerGroup(GroupSpec):
    name = field(string, "groupName")
    replicas = field(integer, "replicas")
    min_replicas = field(integer, "minReplicas")
    max_replicas = field(integer, "maxReplicas", default=MAX_REPLICAS)
    hosts = field(integer, "numOfHosts", default=1)
    suspended = field(boolean, "suspend")

    def __init__(self, group: Json, index: int) -> None:
        super().__init__(group)
        self.index = index
        """Its place in `workerGroupSpecs`."""

    @cached_property
    def workers_to_delete(self) -> tuple[str, ...]:
        return tuple(name for name in sequence(self, "scaleStrategy", "workersToDelete") if isinstance(name, str))

    @property
    def wanted_replicas(self) -> int:
        return 0 if self.suspended else max(0, self.min_replicas, min(self.replicas, self.max_replicas))

    @property
    def wanted_pods(self) -> int:
        return self.wanted_replicas * self.hosts

    def scaled_like(self, other: "WorkerGroup") -> "WorkerGroup":
        """This group, with the fields that the autoscaler writes taken from another version of it."""
        return WorkerGroup(self | {key: other.get(key) for key in ("replicas", "scaleStrategy")}, self.index)


class ClusterSpec(RaySpec):
    ray_version = field(string, "rayVersion")
    head = field(GroupSpec.at, "headGroupSpec")
    autoscaling = field(boolean, "enableInTreeAutoscaling")
    autoscaler_options = field(mapping, "autoscalerOptions")
    auth_options = field(mapping, "authOptions")
    tls = field(boolean, "tlsOptions", "enabled")
    redis_address = field(string, "gcsFaultToleranceOptions", "redisAddress")
    storage_namespace = field(string, "gcsFaultToleranceOptions", "externalStorageNamespace")
    collector = field(ContainerSpec.at, "historyServerOptions", "collectorOptions")

    @property
    def gcs_volume(self) -> GcsVolume | None:
        """None unless GCS keeps its state in RocksDB. It is empty if every setting is left to its default."""
        options = mapping(self, "gcsFaultToleranceOptions")
        return GcsVolume.at(options, "storage") if options.get("backend") == "rocksdb" else None

    @cached_property
    def groups(self) -> list[WorkerGroup]:
        listed = enumerate(sequence(self, "workerGroupSpecs"))
        return [WorkerGroup(group, index) for index, group in listed if isinstance(group, dict)]

    @cached_property
    def groups_by_name(self) -> dict[str, WorkerGroup]:
        return {group.name: group for group in self.groups}

    @property
    def wanted_workers(self) -> int:
        """How many worker pods there should be."""
        return sum(group.wanted_pods for group in self.groups)

    @property
    def autoscaler_version(self) -> str:
        """`v1` or `v2` if the autoscaler runs and the manifest names its version, else empty."""
        return string(self.autoscaler_options, "version") if self.autoscaling else ""

    @property
    def gcs_port(self) -> str:
        return self.head.start_params.get("port") or GCS_PORT

    def ray_at_least(self, version: tuple[int, int, int]) -> bool:
        """False also when `rayVersion` is missing or unreadable."""
        return version_at_least(self.ray_version, version)


class ClusterStatus(RayStatus):
    state = field(string, "state")
    state_transition_times = field(mapping, "stateTransitionTimes")
    suspended_at = field(timestamp, "stateTransitionTimes", "suspended")
    head_pod_name = field(string, "head", "podName")
    desired_workers = field(integer, "desiredWorkerReplicas")
    ready_workers = field(integer, "readyWorkerReplicas")
