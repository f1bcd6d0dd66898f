"""Reads from the API server for one decision: to check that it still holds, and to get its recipes' unmasked inputs."""

import base64

import orjson

from rayledger_core.builders import recipes
from rayledger_core.kube import nested
from rayledger_core.masking import hides_secrets, secrets_in
from rayledger_core.ray import labels, names, stored_revisions
from rayledger_core.ray.model import ClusterStatus
from rayledger_core.state import KubeObject
from rayledger_proto.actions import Recipe, StoredRevision
from rayledger_proto.base import Json, Ref
from rayledger_proto.decisions import Decided
from rayledger_proto.policy import PodDefaults
from rayledger_runtime.kube import Kube


class Stale(Exception):
    """Kubernetes no longer looks as the planner saw it."""


def controller_of(obj: Json) -> Json:
    return next((each for each in obj["metadata"].get("ownerReferences", ()) if each.get("controller")), {})


class LiveReader:
    def __init__(
        self,
        kube: Kube,
        decided: Decided,
        last_valid: Json | None,
        cached: dict[str, KubeObject] | None = None,
        pod_defaults: PodDefaults | None = None,
    ) -> None:
        """`last_valid` is the owner, masked, as it was before its spec became invalid.

        `pod_defaults` are the unmasked ones, which a decision does not carry.
        """
        self._policy = decided.policy.model_copy(update={"pod_defaults": pod_defaults or decided.policy.pod_defaults})
        self._kube, self.decided, self._last_valid = kube, decided, last_valid
        self.cached = cached or {}
        """By UID, the owner and its clusters as the view has them."""
        self.plain_digests: dict[str, str] = {}
        """The plain digests that have been looked up so far, by their keyed form."""
        self.other_digests: set[str] = set()
        """Other plain digests that went into a write, and so could appear in an API error."""
        self._owner: Json | None = None
        self._kept: Json | None = None
        self._revisions: list[Json] = []
        self.versions: dict[tuple[str, str], str] = {}
        """From (UID, the version that the planner saw) to the version that this decision's own writes have made."""

    def version(self, uid: str, planned: str) -> str:
        return self.versions.get((uid, planned), planned)

    def secrets(self) -> set[str]:
        """The values that an API error might quote."""
        read = [self._owner, self._kept, *self._revisions, self._policy.pod_defaults.model_dump()]
        return secrets_in(read, everything=True) | {*self.plain_digests.values(), *self.other_digests}

    async def read(self, ref: Ref) -> Json:
        live = await self._kube.get(ref.kind, ref.namespace, ref.name)
        if live is None or live["metadata"]["uid"] != ref.uid:
            raise Stale(f"{ref} is gone")
        return live

    async def owner(self) -> Json:
        """Read once. Kinds are watched apart, so the planner may have seen a pod's deletion before its owner's."""
        ref = self.decided.owner
        if self._owner is None:
            live = await self.read(ref)
            if live["metadata"]["resourceVersion"] != self.version(ref.uid, self.decided.version):
                raise Stale(f"{ref} has changed")
            self._owner = live
        return self._owner

    async def build_inputs(self, recipe: Recipe) -> recipes.BuildInputs:
        source = await self.owner()
        if recipe.kept:
            source = recipes.with_kept_spec(source, await self._kept_spec())
        if recipe.revision:
            source = source | {"spec": stored_revisions.restored(source["spec"], await self._stored(recipe.revision))}
        using = await self.read(recipe.using) if recipe.using else {}
        return recipes.BuildInputs(source, recipe.params, self._policy, using)

    async def _stored(self, revision: StoredRevision) -> Json:
        owner = self.decided.owner
        secret = await self._kube.get("Secret", owner.namespace, revision.secret)
        if (spec := stored_revisions.spec_in(secret, revision.number, owner.uid)) is None:
            raise LookupError(f"secret/{revision.secret} no longer holds revision {revision.number}")
        self._revisions.append({"kind": owner.kind, "spec": spec})
        return spec

    async def _kept_spec(self) -> Json:
        owner = self.decided.owner
        if self._last_valid and not hides_secrets(self._last_valid):
            return recipes.kept_spec(self._last_valid)
        if self._kept is None:
            name = names.kept_spec_secret(owner.name)
            secret = await self._kube.get("Secret", owner.namespace, name)
            if secret is None or controller_of(secret).get("uid") != owner.uid:
                raise LookupError(f"the spec is invalid, and secret/{name} does not hold a valid one")
            self._kept = orjson.loads(base64.b64decode(secret["data"][recipes.KEPT_SPEC_KEY]))
        return self._kept

    async def require_no_head(self) -> None:
        """Raises Stale if the cluster has a head pod, so that a lagging watch never causes a second one."""
        owner = self.decided.owner
        selector = f"{labels.CLUSTER}={owner.name},{labels.NODE_TYPE}={labels.HEAD}"
        # Many API servers answer a consistent list by reading the whole namespace from etcd. A cluster without a status
        # is at its first attempt, since a failed one shows in the status, so for it the API server's cache is enough.
        cached = {} if (await self.owner()).get("status") else {"resourceVersion": "0"}
        for pod in await self._kube.all("Pod", owner.namespace, labelSelector=selector, **cached):
            ours = controller_of(pod).get("uid", owner.uid) == owner.uid
            if ours and not nested.at(pod, "metadata", "deletionTimestamp"):
                raise Stale(f"the cluster already has the head {names.of(pod)}")

    async def unlabelled_head(self) -> Ref | None:
        """The last head, if it is still there. Without its labels it is neither watched nor listed."""
        owner = self.decided.owner
        name = ClusterStatus.at(await self.owner(), "status").head_pod_name
        pod = await self._kube.get("Pod", owner.namespace, name) if name else None
        if not pod or controller_of(pod).get("uid") != owner.uid or nested.at(pod, "metadata", "deletionTimestamp"):
            return None
        return Ref(kind="Pod", namespace=owner.namespace, name=name, uid=pod["metadata"]["uid"])
