"""The Kubernetes writes that each action stands for."""

import asyncio
import base64
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import NamedTuple, TypeVar

from rayledger_core.builders import recipes, updates
from rayledger_core.builders.metadata import head_labels
from rayledger_core.builders.tls import OWNED_SECRET
from rayledger_core.masking import scrub
from rayledger_core.planners.status_writer import dropped
from rayledger_core.ray import labels, tls
from rayledger_core.ray.kinds import CHILD_KINDS, KINDS, kind_of
from rayledger_core.ray.spec_hashes import fingerprints
from rayledger_proto import actions
from rayledger_proto.base import Json, Ref
from rayledger_proto.decisions import Outcome, Written
from rayledger_reconciler.delete_rate_limiter import DeleteRateLimiter
from rayledger_reconciler.event_recorder import EventRecorder
from rayledger_reconciler.live_reader import LiveReader, Stale, controller_of
from rayledger_reconciler.plain_digests import with_plain_digests
from rayledger_runtime.clock import now
from rayledger_runtime.kube import ApiError, Kube, Unreachable, path_of

T = TypeVar("T")

POLICY_COLLISION = "NetworkPolicyNameCollision"
MAX_BATCH = 32
BULK_SECONDS = 10
"""A bulk action stops after this long, well before the planner times out on it. The next decision does the rest."""


class Result(NamedTuple):
    outcome: Outcome
    message: str = ""
    written: tuple[Written, ...] = ()
    pruned: tuple[str, ...] = ()


class Deferred(Exception):
    """The limit on deletes is reached."""


class NameTaken(ApiError):
    """Another's object has the name that ours needs."""


class KubeWriter:
    """Performs the actions of one decision."""

    def __init__(
        self,
        kube: Kube,
        reader: LiveReader,
        delete_limiter: DeleteRateLimiter,
        recorder: EventRecorder,
        leading: Callable[[], bool],
    ) -> None:
        self._api, self._reader, self._leading = kube, reader, leading
        self._delete_limiter, self._recorder = delete_limiter, recorder
        self._written: list[Written] = []
        self._pruned: list[str] = []

    @property
    def _kube(self) -> Kube:
        """Every write goes through here, so that none begins after the Lease has lapsed."""
        if not self._leading():
            raise Stale("the Lease was lost")
        return self._api

    async def perform(self, action: actions.Action) -> Result:
        """Never raises, so that an error in one action affects only its own object."""
        self._written, self._pruned = [], []
        outcome: Outcome
        try:
            await self._dispatch(await with_plain_digests(action, self._reader))
            outcome, message = "done", ""
        except Stale as error:
            outcome, message = "stale", str(error)
        except Deferred as error:
            outcome, message = "deferred", str(error)
        except Unreachable as error:
            outcome, message = "unknown", f"the API server did not answer: {error}"
        except ApiError as error:
            outcome, message = "stale" if error.reason == "Conflict" else "failed", str(error)
        except Exception as error:
            outcome, message = "failed", f"{type(error).__name__}: {error}"
        message = scrub(message, self._reader.secrets())[:2000] if message else ""
        return Result(outcome, message, tuple(self._written), tuple(self._pruned))

    async def _dispatch(self, action: actions.Action) -> None:
        match action:
            case actions.Create():
                await self._create(recipes.build(action.recipe.builder, await self._reader.build_inputs(action.recipe)))
            case actions.CreatePods():
                await self._create_pods(action)
            case actions.Update() if action.recipe.builder == OWNED_SECRET:
                await self._own_secret(action)
            case actions.Update():
                await self._update(action)
            case actions.PatchMetadata():
                patch = {"metadata": action.metadata} | ({"spec": action.spec} if action.spec else {})
                await self._patch(action.target, "", patch, action.version)
            case actions.PatchStatus():
                stored = await self._patch(action.target, "/status", {"status": action.status}, action.version)
                self._pruned = dropped(action.status, stored.get("status", {}))
            case actions.Delete():
                await self._reader.owner()
                if action.expires_at and now() >= action.expires_at:
                    raise Stale("it expired before it could be sent")
                await self._in_bulk(action.targets, partial(self._delete, version=action.version))
            case actions.Announce():
                await self._recorder.record(self._reader.decided.owner, action.type, action.reason, action.because)

    def _record_write(self, obj: Json) -> Json:
        metadata = obj["metadata"]
        ref = Ref(kind=kind_of(obj), namespace=metadata["namespace"], name=metadata["name"], uid=metadata["uid"])
        # Taking the last finalizer off deletes the object, and the watch never reports the version in the reply.
        gone = "deletionTimestamp" in metadata and not metadata.get("finalizers") and ref.kind != "Pod"
        self._written.append(Written(ref=ref, version="" if gone else metadata["resourceVersion"]))
        return obj

    async def _create(self, obj: Json) -> None:
        token = obj["kind"] == "Secret" and "stringData" not in obj
        if token:
            obj = obj | {"stringData": {"auth_token": base64.b64encode(secrets.token_bytes(32)).decode()}}
        try:
            self._record_write(await self._kube.create(obj))
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
            live = await self._kube.get(kind_of(obj), obj["metadata"]["namespace"], obj["metadata"]["name"])
            if live is None:
                raise Stale("an object of that name has just been deleted") from None
            await self._reuse(live, obj, may_share=token or obj["kind"] == "ServiceAccount")

    async def _reuse(self, live: Json, built: Json, *, may_share: bool) -> None:
        """For an object that was to be created, and turns out to exist."""
        kind = CHILD_KINDS.get(kind_of(built))
        try:
            _require_ours(live, built, may_share=may_share)
        except NameTaken as error:
            if built["kind"] == "NetworkPolicy":
                await self._recorder.record(self._reader.decided.owner, "Warning", POLICY_COLLISION, str(error))
            raise
        if kind and kind.labelled and labels.CLUSTER not in live["metadata"].get("labels", {}):
            # Without that label it is not watched, so its planner cannot see what else may need an update.
            restored = built["metadata"]["labels"] | live["metadata"].get("labels", {})
            self._record_write(await self._kube.replace(live | {"metadata": live["metadata"] | {"labels": restored}}))
        # The planner cannot know whether an object of an unwatched kind exists, so it always asks for those.
        elif KINDS[kind_of(built)].watched:
            raise Stale("it exists already")

    async def _create_pods(self, action: actions.CreatePods) -> None:
        inputs = await self._reader.build_inputs(action.recipe)
        # The recipe's digest is keyed, and a kept spec may have missed the last valid edit.
        template = fingerprints(inputs.source).get(f"template/{action.group}", "")
        self._reader.other_digests.add(template)
        inputs = replace(inputs, params=inputs.params | {"template": template})
        if action.group == labels.HEAD_GROUP:
            await self._reader.require_no_head()
            if stripped := await self._reader.unlabelled_head():
                await self._patch(
                    stripped, "", {"metadata": {"labels": head_labels(inputs.source, inputs.policy)}}, None
                )
                raise Stale(f"the cluster still has the head {stripped.name}, which had lost its labels")

        async def create(slot: actions.PodSlot) -> None:
            try:
                self._record_write(await self._kube.create(recipes.build_pod(action.group, slot, inputs)))
            except ApiError as error:
                # Each attempt uses a new pod name, which would make the same error look like a new one.
                error.args = (str(error).replace(slot.name, f"{slot.name.rpartition('-')[0]}-*"),)
                raise

        await self._in_bulk(action.pods, create, continues=lambda slot: bool(slot.host_index))

    async def _update(self, action: actions.Update) -> None:
        built = recipes.build(action.recipe.builder, await self._reader.build_inputs(action.recipe))
        target = action.target
        if target.uid:
            live = await self._reader.read(target)
        elif found := await self._kube.get(target.kind, target.namespace, target.name):
            _require_ours(live := found, built)
        else:
            self._record_write(await self._kube.create(built))
            return
        self._record_write(await self._kube.replace(updates.applied(live, built, action.recipe.params)))

    async def _own_secret(self, action: actions.Update) -> None:
        """Makes a Certificate an owner of the Secret that cert-manager has written for it, and changes nothing else."""
        built = recipes.build(action.recipe.builder, await self._reader.build_inputs(action.recipe))
        [owner], target = built["metadata"]["ownerReferences"], action.target
        live = await self._kube.get(target.kind, target.namespace, target.name)
        if live is None or tls.issued_for(live) != owner["name"]:
            raise Stale(f"cert-manager has not written {target}")
        owners = live["metadata"].get("ownerReferences", [])
        if tls.is_only_issued(live) and all(each["uid"] != owner["uid"] for each in owners):
            live["metadata"]["ownerReferences"] = [*owners, owner]
            live = await self._kube.replace(live)
        self._record_write(live)

    async def _patch(self, target: Ref, subresource: str, patch: Json, planned_version: str | None) -> Json:
        # The API server refuses a patch that names another UID or version than the object has.
        preconditions = {"uid": target.uid}
        if planned_version:
            preconditions["resourceVersion"] = self._reader.version(target.uid, planned_version)
        body = patch | {"metadata": patch.get("metadata", {}) | preconditions}
        reply = await self._kube.request(
            "PATCH", path_of(target.kind, target.namespace, target.name) + subresource, body
        )
        if reply.status == 404 or (reply.status == 422 and b"metadata.uid" in reply.body):
            raise Stale(f"{target} is gone")
        stored = self._record_write(reply.checked())
        if planned_version:
            self._reader.versions[target.uid, planned_version] = stored["metadata"]["resourceVersion"]
        return stored

    async def _delete(self, target: Ref, version: str | None) -> None:
        if not self._delete_limiter.try_acquire():
            limit = self._delete_limiter.per_minute
            raise Deferred(f"the cap of {limit} deletes a minute is reached (--max-deletes-per-minute)")
        expected = {"uid": target.uid} | ({"resourceVersion": version} if version else {})
        options = {"preconditions": expected, "propagationPolicy": "Background"}
        reply = await self._kube.request("DELETE", path_of(target.kind, target.namespace, target.name), options)
        if reply.status == 409 and version:
            raise Stale(f"{target} has changed")
        # Otherwise a conflict means that the name now belongs to another object.
        if reply.status not in (404, 409):
            reply.checked()
        self._written.append(Written(ref=target))

    async def _in_bulk(
        self,
        items: Sequence[T],
        write: Callable[[T], Awaitable[None]],
        continues: Callable[[T], bool] = lambda _: False,
    ) -> None:
        """One, then two, then four at a time, so that a quota's refusal costs one call and not a thousand.

        `continues` marks an item that must not be cut off from the one before it: a half-made replica would be deleted.
        """
        deadline, start, width = time.monotonic() + BULK_SECONDS, 0, 1
        while batch := items[start : start + width]:
            if time.monotonic() >= deadline and not (batch := list(takewhile(continues, batch))):
                return
            for failure in await asyncio.gather(*map(write, batch), return_exceptions=True):
                if failure:
                    raise failure
            start, width = start + len(batch), min(width * 2, MAX_BATCH)


def _require_ours(live: Json, built: Json, *, may_share: bool = False) -> None:
    """With `may_share`, an object that the user made under that name is used as it is."""
    have, want = controller_of(live), controller_of(built)
    name = f"{live['kind'].lower()}/{live['metadata']['name']}"
    if have.get("uid") == want["uid"]:
        return
    if (have.get("kind"), have.get("name")) == (want["kind"], want["name"]):
        raise Stale(f"{name} of an earlier {want['kind']} of this name is still being removed")
    restored = not have and built["metadata"]["labels"].items() <= live["metadata"].get("labels", {}).items()
    if not restored and not (may_share and not have.get("apiVersion", "").startswith("ray.io/")):
        owner = f"{have['kind']} {have['name']}" if have else "someone else"
        raise NameTaken(409, f"{name} exists and belongs to {owner}; delete or rename it")
