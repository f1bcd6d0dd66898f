"""What the prober learned from inside a Ray cluster, for diagnosis. No planner reads these events.

Every `error`, `message` and `text` is log data. A `pod` is the one that had the address `ip` when Ray was asked.
"""

from typing import ClassVar, Literal

from rayledger_proto.base import Model, Payload, Ref, Time

Resources = dict[str, float]
RayProcess = Literal[
    "serve-controller",
    "replica",
    "proxy",
    "worker",
    "gcs_server",
    "raylet",
    "dashboard",
    "dashboard-agent",
    "runtime-env-agent",
    "runtime-env-setup",
    "autoscaler",
]


class Inspected(Payload):
    """What these events share."""

    topic: ClassVar[str] = "probed"

    cluster: Ref
    owner_uid: str = ""
    """The RayService or RayJob that the cluster belongs to."""
    head: Ref
    restarts: int
    """The restart count of the head's Ray container when it was asked."""

    @property
    def about(self) -> Ref:
        return self.cluster

    @property
    def parent_uid(self) -> str:
        return self.owner_uid


class Replica(Model):
    id: str
    state: str
    ip: str = ""
    pod: str = ""
    node_id: str = ""
    actor_id: str = ""
    pid: int | None = None
    started_at: Time | None = None
    log_file: str = ""
    """Its path under Ray's log folder on its node."""


class DeploymentDetails(Model):
    app: str
    name: str
    status: str
    trigger: str = ""
    """What led to the status, such as HEALTH_CHECK_FAILED or AUTOSCALING."""
    replicas: tuple[Replica, ...] = ()
    """Those that do not run come first."""
    dead_replicas: tuple[Replica, ...] = ()
    """The latest, oldest first. Only newer versions of Ray list them."""
    max_ongoing_requests: int | None = None
    max_queued_requests: int | None = None
    """None if there is no limit."""
    min_replicas: int | None = None
    max_replicas: int | None = None
    """None unless it autoscales."""
    target_ongoing_requests: float | None = None
    max_replicas_per_node: int | None = None
    health_check_period_seconds: float | None = None
    health_check_timeout_seconds: float | None = None
    graceful_shutdown_timeout_seconds: float | None = None


class Proxy(Model):
    status: str
    ip: str = ""
    pod: str = ""
    node_id: str = ""
    actor_id: str = ""
    log_file: str = ""


class ServeOptions(Model):
    """As Serve runs with them, which may differ from a config that was sent after it started."""

    proxy_location: str = ""
    host: str = ""
    port: int | None = None
    root_path: str = ""
    request_timeout_seconds: float | None = None
    keep_alive_timeout_seconds: float | None = None
    grpc_port: int | None = None
    """None unless Serve has gRPC servicers."""
    grpc_request_timeout_seconds: float | None = None
    target_capacity: float | None = None


class ServeInspected(Inspected):
    """Serve's proxies, replicas and limits. Published when they change."""

    event_type: ClassVar[str] = "io.rayledger.probed.serve.v1"

    options: ServeOptions = ServeOptions()
    route_prefixes: dict[str, str | None] = {}
    """By app. None if it has no HTTP route."""
    deployments: tuple[DeploymentDetails, ...] = ()
    proxies: tuple[Proxy, ...] = ()
    """At most 30. Those that are not healthy come first."""
    controller: Replica | None = None
    """Where Serve's controller runs."""
    partial: bool = False
    """Whether deployments or replicas were left out to keep the event small."""


class DeadActor(Model):
    """An actor that died without being asked to, or that Ray has restarted. Serve's failed replicas are among them."""

    id: str
    class_name: str
    state: str = "DEAD"
    """Anything else means that it has been restarted."""
    reason: str = ""
    """CREATION_FAILED, RUNTIME_ENV_FAILED, UNSCHEDULABLE, OUT_OF_MEMORY, NODE_DIED, OWNER_DIED or WORKER_DIED."""
    error: str = ""
    """Ray's account of the death, with the traceback if the constructor raised."""
    restarts: int = 0
    job_id: str = ""
    ip: str = ""
    pod: str = ""
    pid: int | None = None
    died_at: Time | None = None


class PendingActors(Model):
    """Actors of one class that wait to be created."""

    class_name: str
    state: str
    resources: Resources = {}
    placement_group_id: str = ""
    count: int = 1
    """Rounded down to one significant digit, as is every count here."""


class FailedTasks(Model):
    """Tasks of one name that failed in one way. The other fields are those of the latest."""

    name: str
    error_type: str
    """Ray's, such as TASK_EXECUTION_EXCEPTION, WORKER_DIED or OUT_OF_MEMORY."""
    error: str = ""
    kind: str = ""
    """NORMAL_TASK, ACTOR_TASK or ACTOR_CREATION_TASK."""
    count: int = 1
    job_id: str = ""
    ip: str = ""
    pod: str = ""
    failed_at: Time | None = None


class PendingTasks(Model):
    """Tasks of one name that have waited long for a node, for their arguments or for the object store."""

    name: str
    state: str
    resources: Resources = {}
    count: int = 1
    since: Time | None = None


class Bundles(Model):
    resources: Resources
    count: int


class PlacementGroup(Model):
    """One that is placed, or waits to be."""

    id: str
    name: str = ""
    state: str
    """PENDING, PREPARED, CREATED or RESCHEDULING."""
    strategy: str = ""
    """Ray tells it only while the group waits."""
    bundles: tuple[Bundles, ...] = ()
    scheduling_state: str = ""
    """Such as NO_RESOURCES or INFEASIBLE."""
    job_id: str = ""
    detached: bool = False
    created_at: Time | None = None


class RuntimeEnv(Model):
    """A runtime environment that failed or is still being set up. Its contents are not kept."""

    state: Literal["failed", "creating"]
    fields: tuple[str, ...] = ()
    """Which it has, such as `pip` and `working_dir`."""
    error: str = ""
    ip: str = ""
    pod: str = ""


class DeadNode(Model):
    id: str
    ip: str = ""
    pod: str = ""
    message: str = ""
    expected: bool = False
    """Whether it was drained or told to stop."""
    died_at: Time | None = None


class NodeUsage(Model):
    id: str
    ip: str = ""
    pod: str = ""
    head: bool = False
    total: Resources = {}
    used: Resources = {}
    """Bytes are rounded down to two significant digits."""


class AutoscalerNode(Model):
    group: str
    state: Literal["pending", "failed"]
    message: str = ""


class Capacity(Model):
    """From the autoscaler's report, which Ray also makes when autoscaling is off."""

    total: Resources = {}
    used: Resources = {}
    nodes: tuple[NodeUsage, ...] = ()
    """Some of the live ones, the head first. They are asked for only while work waits or a worker may be idle."""
    launches: tuple[AutoscalerNode, ...] = ()
    requested: tuple[Bundles, ...] = ()
    """What `request_resources` holds the cluster to."""
    error: str = ""
    """The autoscaler's own."""


class NodeHolder(Model):
    """What is on a worker that uses no CPU or GPU, and so keeps it from being scaled down."""

    node_id: str
    ip: str = ""
    pod: str = ""
    actors: tuple[str, ...] = ()
    """The classes of its live actors."""
    tasks: tuple[str, ...] = ()
    """The names of its running tasks."""
    object_bytes: int = 0
    """In its object store."""
    object_references: tuple[str, ...] = ()
    """Who in the cluster refers to objects, and how, such as `DRIVER LOCAL_REFERENCE`."""
    placement_groups: tuple[str, ...] = ()


class ClusterInspected(Inspected):
    """What Ray's state API and autoscaler report. A list that is None has not changed, or was not asked for."""

    event_type: ClassVar[str] = "io.rayledger.probed.cluster.v1"

    dead_actors: tuple[DeadActor, ...] | None = None
    pending_actors: tuple[PendingActors, ...] | None = None
    failed_tasks: tuple[FailedTasks, ...] | None = None
    pending_tasks: tuple[PendingTasks, ...] | None = None
    placement_groups: tuple[PlacementGroup, ...] | None = None
    runtime_envs: tuple[RuntimeEnv, ...] | None = None
    dead_nodes: tuple[DeadNode, ...] | None = None
    node_holders: tuple[NodeHolder, ...] | None = None
    capacity: Capacity | None = None
    unavailable: dict[str, str] = {}
    """Why each of the fields above could not be fetched when last asked for, in the prober's words."""
    partial: tuple[str, ...] = ()
    """The fields that were made from only some of Ray's rows, because it has too many."""


class LogExcerpt(Model):
    """One warning, error or traceback in the log of one of Ray's processes."""

    process: RayProcess
    file: str
    ip: str = ""
    pod: str = ""
    app: str = ""
    deployment: str = ""
    """Of a replica's log."""
    level: Literal["warning", "error", "fatal"] = "error"
    logged_at: Time | None = None
    """The time that the log gives it. If it is repeated, that of the latest."""
    text: str


class UnreadLog(Model):
    """A node whose logs could not be read."""

    ip: str
    pod: str = ""
    agent_down: bool = False
    """Whether the head answered, but could not reach that node's dashboard agent, which serves its logs."""
    reason: str
    """In the prober's words."""


class RayLogsInspected(Inspected):
    """Errors in the logs of Ray's own processes that have not been published before."""

    event_type: ClassVar[str] = "io.rayledger.probed.raylogs.v1"

    excerpts: tuple[LogExcerpt, ...] = ()
    unread: tuple[UnreadLog, ...] = ()
    """All the nodes whose logs could not be read when last asked for."""
