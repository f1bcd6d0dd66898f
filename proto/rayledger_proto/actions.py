"""What a planner can decide to do. Actions hold recipes instead of object bodies, to keep secrets off the bus."""

from typing import Annotated, Literal

from pydantic import Field

from rayledger_proto.base import Json, Model, Ref, Time

ServeCause = Literal["new-config", "new-head", "apps-missing", "other-config", "apps-failed", "unconfirmed"]


class StoredRevision(Model):
    """Where a revision of a RayService is kept."""

    number: int
    secret: str


class Recipe(Model):
    """Says how to build an object. The executor runs the builder on the unmasked source, which it reads itself."""

    builder: str
    source: Ref
    generation: int
    using: Ref | None = None
    """A second object that the builder reads."""
    kept: bool = False
    """Whether to build from the source's last valid spec, because its present one is invalid."""
    revision: StoredRevision | None = None
    """If set, the source's cluster config and Serve config are those of this revision."""
    params: Json = {}
    digest: str = ""
    """A digest of the object as built from the masked source. It lets replay detect a changed builder."""


class BaseAction(Model):
    because: str
    """The reason, for people to read. Replay does not compare it."""
    lane: str
    """Groups actions. Those of one lane run in order and stop at the first that fails. Other lanes carry on."""
    needs: str | None = None
    """Another lane. This action is skipped unless that lane's earlier actions in the decision were done."""
    noun: str = ""
    """If set, the outcome is also reported as a Kubernetes Event, such as Created<noun> or FailedToCreate<noun>."""


class Create(BaseAction):
    """Creates an object. A Secret or RBAC object that already exists with the right owner counts as created."""

    do: Literal["create"] = "create"
    target: Ref
    recipe: Recipe


class PodSlot(Model):
    name: str
    replica_index: int | None = None
    replica_name: str | None = None
    host_index: int | None = None


class CreatePods(BaseAction):
    do: Literal["create-pods"] = "create-pods"
    group: str
    pods: tuple[PodSlot, ...]
    recipe: Recipe


class Update(BaseAction):
    """Updates an object to match its recipe, keeping what others have added. Creates it if `target` has no UID."""

    do: Literal["update"] = "update"
    target: Ref
    recipe: Recipe


class PatchMetadata(BaseAction):
    do: Literal["patch-metadata"] = "patch-metadata"
    target: Ref
    metadata: Json
    """A JSON merge patch."""
    version: str | None = None
    """If set, the patch applies only at this resourceVersion."""
    spec: Json | None = None
    """A JSON merge patch of the spec, for a field that must change in the same write."""


class PatchStatus(BaseAction):
    do: Literal["patch-status"] = "patch-status"
    target: Ref
    status: Json
    """A JSON merge patch."""
    version: str


class Delete(BaseAction):
    do: Literal["delete"] = "delete"
    targets: tuple[Ref, ...]
    version: str | None = None
    """If set, there is one target, which is deleted only while it has this `resourceVersion`."""
    expires_at: Time | None = None
    """If set, what justifies it is out of date by then, and no delete is sent afterwards."""


class Announce(BaseAction):
    """Creates a Kubernetes Event on the decision's owner. `because` is its message."""

    do: Literal["announce"] = "announce"
    type: Literal["Normal", "Warning"] = "Warning"
    reason: str
    key: str
    """The reason, a slash and a digest. The Event is created once for each key."""


class RayAction(BaseAction):
    """Carried out by the prober, once the actions before it in its lane are done."""

    cluster: Ref
    head: Ref
    expires_at: Time


class SubmitServeConfig(RayAction):
    do: Literal["submit-serve-config"] = "submit-serve-config"
    incarnation: str
    config_id: str
    attempt: int
    cause: ServeCause
    """Why the config is sent. The prober first checks with Ray that this is still true."""
    target_capacity: int | None = None
    """If set, it takes the place of the config's own."""
    shutdown_seconds: int | None = None
    """If set, the running deployments get at least this long to finish their requests when a replica stops."""
    resizable: bool = False
    """Whether apps that are new to this head must be ready to take `shutdown_seconds` later, with no restart."""


class SubmitJob(RayAction):
    """Submits the decision's RayJob, unless Ray already has it or the head has lost its state since."""

    do: Literal["submit-job"] = "submit-job"
    job_id: str
    incarnation: str
    generation: int


class StopJob(RayAction):
    do: Literal["stop-job"] = "stop-job"
    job_id: str


class CloseConnections(RayAction):
    """Runs a Ray job that has Serve's proxies end their present connections, each after its next response."""

    do: Literal["close-connections"] = "close-connections"
    job_id: str
    addresses: tuple[str, ...] = ()
    """Those of the pods whose proxies are meant. Empty for all."""


Action = Annotated[
    Create
    | CreatePods
    | Update
    | PatchMetadata
    | PatchStatus
    | Delete
    | Announce
    | SubmitServeConfig
    | SubmitJob
    | StopJob
    | CloseConnections,
    Field(discriminator="do"),
]
