"""What a planner can ask for. An action carries a recipe, never a body, so that secrets stay off the bus."""

from typing import Annotated, Literal

from pydantic import Field

from rayledger_proto.base import Json, Model, Ref, Time

ServeCause = Literal["new-config", "new-head", "apps-missing", "other-config", "apps-failed", "unconfirmed"]


class Recipe(Model):
    """How the executor builds an object from a source that it has just read."""

    builder: str
    source: Ref
    generation: int
    using: Ref | None = None
    """A second object that the builder reads."""
    kept: bool = False
    """Build from the last valid spec, because the source's own is invalid."""
    params: Json = {}
    digest: str = ""
    """Of the result when built from the masked source. Replay shows a changed builder by it."""


class BaseAction(Model):
    because: str
    lane: str
    """Actions of one lane run in order and stop at the first that is not done. Lanes do not hold each other up."""
    needs: str | None = None
    """Another lane. This action is skipped unless that lane's earlier actions in the decision were done."""
    noun: str = ""
    """If set, the outcome is also reported as a Kubernetes Event, such as Created<noun> or FailedToCreate<noun>."""


class Create(BaseAction):
    """A Secret or RBAC object of that name that already has the right owner counts as created."""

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
    """Brings an object in line with its recipe, keeping what others have added. Creates it if `target` has no UID."""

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


class Announce(BaseAction):
    """A Kubernetes Event on the decision's owner."""

    do: Literal["announce"] = "announce"
    type: Literal["Normal", "Warning"] = "Warning"
    reason: str
    key: str
    """It is made once for each key."""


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
    """The prober checks with Ray that it still holds."""


class SubmitJob(RayAction):
    """Submits the decision's RayJob, unless Ray knows it already or the head is another incarnation."""

    do: Literal["submit-job"] = "submit-job"
    job_id: str
    incarnation: str
    generation: int


class StopJob(RayAction):
    do: Literal["stop-job"] = "stop-job"
    job_id: str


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
    | StopJob,
    Field(discriminator="do"),
]
