"""The records of the history. Their field names are stored in checkpoints.

Every list is bounded, and nothing depends on the order of a dict.
"""

from datetime import timedelta
from enum import StrEnum
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel

from rayledger_core.state.coverage import is_only_noticed
from rayledger_core.state.failed_attempts import CountedFailure
from rayledger_core.state.restoring import stored_as
from rayledger_proto.base import Model, Position, Ref, Time
from rayledger_proto.envelope import Stored
from rayledger_proto.incidents import Claim
from rayledger_proto.inspections import (
    Capacity,
    DeadActor,
    DeadNode,
    FailedTasks,
    LogExcerpt,
    NodeHolder,
    PendingActors,
    PendingTasks,
    PlacementGroup,
    Replica,
    RuntimeEnv,
    ServeInspected,
    UnreadLog,
)
from rayledger_proto.jobs import JobState
from rayledger_proto.requests import RequestPeriod

T = TypeVar("T", bound=Model)

ERRORS_KEPT_FOR = timedelta(hours=1)
MESSAGE_KEPT = 2000
"""Characters of a failed job's message."""


class NodeFault(StrEnum):
    """What happened to a node. The values are stored, and complete a sentence that begins with its name."""

    UNREACHABLE = "stopped answering"
    NOT_READY = "is not ready"
    DRAINED = "was drained"
    SHUT_DOWN = "was shut down"
    GONE = "went away"


class Timestamped(Model):
    """When something happened, and the event that shows it."""

    at: Time
    position: Position
    noticed: bool = False
    """Whether `at` is only when it was noticed."""

    @staticmethod
    def of(stored: Stored) -> "Timestamped":
        return Timestamped(at=stored.event.time, position=stored.position, noticed=is_only_noticed(stored.event.data))


class TerminationRecord(Timestamped):
    """The end of one run of a container, or of a whole pod if `container` is empty."""

    model_config = stored_as(serve_apps="held")

    how: Literal["exited", "evicted", "deleted"]
    pod: Ref
    head: bool = False
    group: str = ""
    node: str = ""
    container: str = ""
    main: bool = True
    """Whether the container that runs Ray ended."""
    exit_code: int | None = None
    reason: str = ""
    message: str = ""
    started: Time | None = None
    memory_limit: str = ""
    was_ready: bool = False
    serve_apps: tuple[str, ...] = ()
    """The Serve applications that had replicas in the pod."""
    node_fault: str = ""
    """A `NodeFault`, if that is why it ended."""
    drained: bool = False
    """Whether rayledger had begun to drain it."""


class LogTail(Timestamped):
    """The end of the log of one run of a container."""

    pod_uid: str
    container: str
    head: bool = False
    finished: Time | None = None
    """None if the container was stuck and had not ended."""
    log: str = ""
    withheld: str = ""


class Edit(Timestamped):
    """A change to a spec, other than scaling."""

    manager: str = ""
    generation: int
    paths: tuple[str, ...] = ()
    parts: tuple[str, ...] = ()
    """The fingerprints that changed."""


class Scaling(Timestamped):
    """A change to the replicas of a worker group."""

    manager: str = ""
    group: str
    old: int
    new: int


class MemoryKillRecord(Timestamped):
    """A process that Ray's memory monitor killed. `at` is when Ray first reported it."""

    victim: str
    ip: str = ""
    message: str = ""
    killed_at: Time | None = None


class PastOutage(Timestamped):
    """A time in which an application could not serve, which began at `at`."""

    until: Time
    requested: bool = False
    lost: bool = False


class AppHistory(BaseModel):
    """One Serve application on one cluster."""

    model_config = stored_as(under_replicated_since="short", import_path_changed="repointed")

    status: str = ""
    """Empty while Ray does not list it."""
    changed: Timestamped
    """When it entered that status."""
    serving_since: Time | None = None
    """The start of its present or last period of serving."""
    down: Timestamped | None = None
    """When that period ended."""
    running_since: Time | None = None
    """When its status last became RUNNING."""
    outages: list[PastOutage] = []
    """The latest that are over."""
    unhealthy: tuple[str, ...] = ()
    """The deployments that were last seen to be unhealthy."""
    under_replicated_since: Timestamped | None = None
    """Since when it has had fewer replicas than it wants."""
    replicated_at: Time | None = None
    """When it last got the replicas that it lacked."""
    lost_at: Time | None = None
    """When it last went with its head's state. Outlasts the recovery."""
    lost: bool = False
    """This outage began with the loss of its head's state."""
    vanished: bool = False
    """Ray has failed to list it at some point of this outage."""
    requested: bool = False
    """This outage began with a new config."""
    deployed_at: Time | None = None
    import_path: str = ""
    import_path_changed: Timestamped | None = None
    rebuilds: int = 0
    """How often the present build was started again."""
    ips: tuple[str, ...] = ()
    building: bool = False
    applied: list[Time] = []
    """The latest times at which Ray had built a config, and began to act on it."""
    start_failing_since: Time | None = None
    """Since when Ray has said without a break that the build or the start of a replica failed."""
    awaits_replica: bool = False
    """Whether a deployment wants a replica and has none."""
    awaited_until: Time | None = None
    """When that last ended."""
    running: int = 0
    """How many replicas run."""
    replica_losses: list[Time] = []
    """The latest times at which a running replica died or failed its health check."""


class LastJobState(Timestamped):
    """The last that Ray said of a job that it knew."""

    model_config = stored_as(spec_entrypoint="asked")

    job_id: str
    cluster: str
    state: JobState
    rerun: Timestamped | None = None
    """When the same id was seen to have started again."""
    spec_entrypoint: str = ""
    """The spec's entrypoint, if Ray received another."""


class JobFailure(Timestamped):
    """The last failed attempt of a RayJob."""

    model_config = stored_as(terminations="deaths")

    attempt: int
    final: bool
    job_id: str
    cluster: str
    job_status: str
    reason: str
    message: str
    terminations: tuple[TerminationRecord, ...] = ()
    """Of its cluster's pods during the attempt, the head's first and then the latest."""
    refused: bool = False
    """Whether Ray rejected the submission."""
    counted: CountedFailure | None = None
    """What rayledger recorded of it on the job."""
    node_fault: str = ""
    """A `NodeFault`, if a worker's node was down, which Kubernetes reports minutes before it ends the pod."""
    obstacle_kind: str = ""
    obstacle: str = ""
    """The incident that was open at the time."""
    obstacle_cause: tuple[Claim, ...] = ()
    obstacle_remedy: str = ""

    @property
    def was_refused(self) -> bool:
        """A record from an old checkpoint, or from a status alone, has that only in its message."""
        return self.refused or self.message.startswith("Ray refused the job")

    @property
    def head_lost(self) -> bool:
        """Whether rayledger failed it for that. Old ledgers have it as the reason."""
        return self.reason == "HeadLost" or (self.counted is not None and self.counted.head_lost)


class EndedRun(Timestamped):
    """A RayCronJob's job that succeeded or failed."""

    job: Ref
    failed: bool


class Reported(Timestamped, Generic[T]):
    """Something that Ray reported. `at` is when it first did, which may be well after it happened."""

    item: T


class LostReplica(Timestamped):
    """A replica that Serve stopped listing. `at` is when it was first seen not to run."""

    app: str
    deployment: str
    replica: Replica
    ran: bool = False
    """Whether it was ever seen to run."""
    status: str = ""
    trigger: str = ""
    """Its deployment's status and status trigger at that time."""


class Inspection(BaseModel):
    """What is known of the inside of one cluster. Lists are oldest first."""

    cluster: str = ""
    head_run: tuple[str, int] = ("", 0)
    """The UID and restart count of the head that last answered."""

    dead_actors: list[Reported[DeadActor]] = []
    failed_tasks: list[Reported[FailedTasks]] = []
    dead_nodes: list[Reported[DeadNode]] = []
    lost_replicas: list[LostReplica] = []
    excerpts: list[Reported[LogExcerpt]] = []

    # The rest describes the present, and so holds only for `head_run`.
    serve: Reported[ServeInspected] | None = None
    pending_actors: list[Reported[PendingActors]] = []
    pending_tasks: list[Reported[PendingTasks]] = []
    placement_groups: list[Reported[PlacementGroup]] = []
    runtime_envs: list[Reported[RuntimeEnv]] = []
    node_holders: list[Reported[NodeHolder]] = []
    capacity: Reported[Capacity] | None = None
    """As of the last time that something was wrong."""
    unread_logs: list[Reported[UnreadLog]] = []
    unavailable: dict[str, str] = {}
    partial: tuple[str, ...] = ()

    def past_only(self) -> "Inspection":
        """What still holds once the head has restarted."""
        past = ("cluster", "dead_actors", "failed_tasks", "dead_nodes", "lost_replicas", "excerpts")
        return Inspection(**{name: getattr(self, name) for name in past})


class RequestRecord(Timestamped):
    """The requests of one period, on the cluster with this name."""

    cluster: str
    period: RequestPeriod


class History(BaseModel):
    """Of one RayCluster, RayService or RayJob, or of the operator."""

    model_config = stored_as(
        terminations="deaths",
        log_tails="last_words",
        memory_kills="kills",
        answering_since="answering",
        failing_since="failing",
        demand_since="demanding",
        operator_gone="left",
    )

    terminations: list[TerminationRecord] = []
    log_tails: list[LogTail] = []
    edits: list[Edit] = []
    scalings: list[Scaling] = []
    resumed: Timestamped | None = None
    """When a suspended RayCluster was last asked to run again."""
    planner_error: str = ""
    planner_failed: Timestamped | None = None

    apps: dict[str, AppHistory] = {}
    has_served: bool = False
    """Whether any application was seen to serve, even one that has been removed since."""
    incarnation: str = ""
    answering_since: Timestamped | None = None
    """Since when this incarnation of the head has answered."""
    failing_since: Timestamped | None = None
    """Since when it has not, for any reason but a lack of rights."""
    demand_since: Timestamped | None = None
    """Since when work has waited for resources."""
    memory_kills: list[MemoryKillRecord] = []
    kills_reported: list[str] = []
    """Digests of the kills that were recorded, since Ray reports each one again and again."""

    requests: list[RequestRecord] = []
    """Of a RayService, oldest first. Older periods are merged."""
    endpoint_lost: Timestamped | None = None
    """When the serve Service last had a ready endpoint."""
    route_changed: Timestamped | None = None
    """When its Gateway or HTTPRoute last got a new spec, or was accepted or no longer so."""
    route_was_accepted: bool = False
    cluster_lost: TerminationRecord | None = None
    """The deletion of the cluster that served. `pod` names the cluster."""

    operator_gone: TerminationRecord | None = None
    """Of the operator: the end of its last pod, or of its Deployment, while nothing has taken its place."""

    job: LastJobState | None = None
    job_failure: JobFailure | None = None

    last_ended_run: EndedRun | None = None
    schedule_changed: Timestamped | None = None
    """When a RayCronJob was first seen, or last changed in any way."""

    inspections: list[Inspection] = []
    """Of a top-level object's latest clusters. They are kept here because a job's cluster is soon gone."""

    def inspection(self, cluster: str) -> Inspection:
        return next((each for each in self.inspections if each.cluster == cluster), None) or Inspection(cluster=cluster)


class ProjectionError(Timestamped):
    """An error in applying an event to the history. Its message is not kept, since it may quote the event."""

    error: str
    """The exception's type."""
    place: str
    last: Time
    concerns: tuple[str, ...] = ()
    """UIDs of the objects that the events were about, and of their owners."""


class Uids(Model):
    uids: list[str]


class RecentlyResolved(Model):
    """An incident that recovered, kept so that its return is recognised."""

    key: str
    episode: str
    repeats: int
    at: Time
