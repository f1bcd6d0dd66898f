"""What the prober learned from Ray. Only the fields named here leave the prober.

What a workload printed is masked first. If its Secrets are not known, only an outline of the text is kept.
"""

from typing import ClassVar, Literal

from rayledger_proto.base import Model, Payload, Ref, Time


class ServeDeployment(Model):
    status: str
    message: str = ""
    target_replicas: int = 0
    running_replicas: int = 0
    replica_ips: tuple[str, ...] = ()
    """The pod addresses that hold running replicas."""
    resources: dict[str, float] = {}
    """What one replica asks Ray for."""
    shutdown_seconds: float | None = None
    """How long a replica that is stopped may take to finish its requests."""


class ServeApp(Model):
    status: str
    message: str = ""
    deployed_at: Time | None = None
    """Changes whenever a config is sent, even the same one."""
    import_path: str = ""
    deployments: dict[str, ServeDeployment] = {}


class ServeState(Model):
    config_id: str | None = None
    """The keyed id of the config that Ray runs, or `other` if the cluster's record lacks it. None if none was sent,
    or if this Ray does not report it."""
    apps: dict[str, ServeApp] = {}
    """The applications deployed from a config, not by `serve.run`."""
    proxies: dict[str, str] = {}
    """Status by pod address."""
    target_capacity: float | None = None
    """The percentage by which Ray scales every deployment, if one is set."""


class RayNode(Model):
    ip: str
    alive: bool
    head: bool = False
    death: str = ""
    """Ray's reason, if it is dead."""


class Demand(Model):
    """Tasks, actors or placement groups that wait for resources."""

    resources: dict[str, float]
    count: int
    bundles: bool = False
    """Whether these are the bundles of placement groups."""


class MemoryKill(Model):
    """A process that Ray's own memory monitor killed."""

    victim: str
    ip: str = ""
    message: str = ""
    killed_at: Time | None = None


class HeadProbed(Payload):
    """What a cluster's head reports. Published when the answer changes, and again after each snapshot."""

    event_type: ClassVar[str] = "io.rayledger.probed.head.v1"
    topic: ClassVar[str] = "probed"

    cluster: Ref
    head: Ref
    restarts: int
    """The restart count of the head's Ray container at the time of the probe."""
    route: Literal["direct", "proxy"]
    failure: Literal["unreachable", "timeout", "unauthorized", "proxy-forbidden", "error"] | None = None
    """Why some fields are unknown. `unauthorized` is Ray's refusal, `proxy-forbidden` the API server's."""
    message: str = ""
    http_status: int | None = None
    """The status of Ray's reply, if the failure is an `error` that Ray answered with."""
    incarnation: str = ""
    """Changes when the head loses its state: Ray's session name, or else the pod's UID and restart count."""
    ray_version: str = ""
    serve: ServeState | None = None
    """None if it is unknown. Only the clusters of a RayService are asked for it."""
    proxy_healthy: bool | None = None
    """Whether the Serve proxy on the head takes requests."""
    nodes: tuple[RayNode, ...] | None = None
    demands: tuple[Demand, ...] | None = None
    memory_kills: tuple[MemoryKill, ...] = ()

    @property
    def about(self) -> Ref:
        return self.cluster


class ContainerCaptured(Payload):
    """The state and log tail of a container that ended or is stuck, saved before Kubernetes discards them."""

    event_type: ClassVar[str] = "io.rayledger.probed.container.v1"
    topic: ClassVar[str] = "probed"

    pod: Ref
    owner_uid: str = ""
    container: str
    run: int
    """Which run of the container this is: its restart count while it ran."""
    state: Literal["terminated", "stuck"]
    exit_code: int | None = None
    reason: str = ""
    message: str = ""
    started_at: Time | None = None
    finished_at: Time | None = None
    log: str | None = None
    """The end of the log, masked."""
    withheld: str = ""
    """Why there is no log."""

    @property
    def about(self) -> Ref:
        return self.pod

    @property
    def parent_uid(self) -> str:
        return self.owner_uid
