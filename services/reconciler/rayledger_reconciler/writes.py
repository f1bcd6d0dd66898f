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
from rayledger_core.masking import scrub
from rayledger_core.planners.status_writer import dropped
from rayledger_core.ray import labels
from rayledger_core.ray.spec_hashes import fingerprints
from rayledger_proto import actions
from rayledger_proto.base import Json, Ref
from rayledger_proto.decisions import Outcome, Written
from rayledger_reconciler.delete_rate_limiter import DeleteRateLimiter
from rayledger_reconciler.event_recorder import EventRecorder
from rayledger_reconciler.live_reader import LiveReader, Stale, controller_of
from rayledger_reconciler.plain_digests import unkeyed
from rayledger_runtime.kube import ApiError, Kube, Unreachable, path_of

T = TypeVar("T")

UNWATCHED = ("Secret", "ServiceAccount", "Role", "RoleBinding")
"""The planner cannot know whether these exist, so it asks for them in any case."""
WIDEST = 32
BULK_SECONDS = 10
"""A bulk action stops after this long, well before the planner gives up on it. The next decision does the rest."""


class Result(NamedTuple):
    outcome: Outcome
    message: str = ""
    written: tuple[Written, ...] = ()
    pruned: tuple[str, ...] = ()


class Deferred(Exception):
    pass


class KubeWriter:
    """Performs the actions of one decision."""

    def __init__(
        self,
        kube: Kube,
        sources: LiveReader,
        cap: DeleteRateLimiter,
        announcer: EventRecorder,
        leading: Callable[[], bool],
    ) -> None:
        self._api, self._sources, self._cap, self._announcer, self._leading = kube, sources, cap, announcer, leading
        self._written: list[Written] = []
        self._pruned: list[str] = []

    @property
    def _kube(self) -> Kube:
        """Every write goes through here, so that none begins after the Lease has lapsed."""
        if not self._leading():
            raise Stale("the Lease was lost")
        return self._api

    async def perform(self, action: actions.Action) -> Result:
        """Never raises: a fault in one action is that object's alone."""
        self._written, self._pruned = [], []
        outcome: Outcome
        try:
            await self._dispatch(await unkeyed(action, self._sources))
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
        message = scrub(message, self._sources.secrets())[:2000] if message else ""
        return Result(outcome, message, tuple(self._written), tuple(self._pruned))

    async def _dispatch(self, action: actions.Action) -> None:
        match action:
            case actions.Create():
                await self._create(recipes.build(action.recipe.builder, await self._sources.ingredients(action.recipe)))
            case actions.CreatePods():
                await self._create_pods(action)
            case actions.Update():
                await self._update(action)
            case actions.PatchMetadata():
                await self._patch(action.target, "", {"metadata": action.metadata}, action.version)
            case actions.PatchStatus():
                stored = await self._patch(action.target, "/status", {"status": action.status}, action.version)
                self._pruned = dropped(action.status, stored.get("status", {}))
            case actions.Delete():
                await self._sources.owner()
                await self._in_bulk(action.targets, partial(self._delete, version=action.version))
            case actions.Announce():
                await self._announcer.announce(self._sources.decided.owner, action.type, action.reason, action.because)

    def _wrote(self, obj: Json) -> Json:
        metadata = obj["metadata"]
        ref = Ref(kind=obj["kind"], namespace=metadata["namespace"], name=metadata["name"], uid=metadata["uid"])
        # Taking the last finalizer off deletes the object, and the reply then bears a version that is never watched.
        gone = "deletionTimestamp" in metadata and not metadata.get("finalizers") and ref.kind != "Pod"
        self._written.append(Written(ref=ref, version="" if gone else metadata["resourceVersion"]))
        return obj

    async def _create(self, obj: Json) -> None:
        token = obj["kind"] == "Secret" and "stringData" not in obj
        if token:
            obj = obj | {"stringData": {"auth_token": base64.b64encode(secrets.token_bytes(32)).decode()}}
        try:
            self._wrote(await self._kube.create(obj))
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
            live = await self._kube.get(obj["kind"], obj["metadata"]["namespace"], obj["metadata"]["name"])
            if live is None:
                raise Stale("an object of that name has just been deleted") from None
            _require_ours(live, obj, may_share=token or obj["kind"] == "ServiceAccount")
            if obj["kind"] not in UNWATCHED:
                raise Stale("it exists already") from None

    async def _create_pods(self, action: actions.CreatePods) -> None:
        given = await self._sources.ingredients(action.recipe)
        # The recipe's digest is keyed, and a kept spec may have missed the last valid edit.
        template = fingerprints(given.source).get(f"template/{action.group}", "")
        self._sources.quotable.add(template)
        given = replace(given, params={"template": template})
        if action.group == labels.HEAD_GROUP:
            await self._sources.require_no_head()
            if stripped := await self._sources.unlabelled_head():
                await self._patch(stripped, "", {"metadata": {"labels": head_labels(given.source, given.policy)}}, None)
                raise Stale(f"the cluster still has the head {stripped.name}, which had lost its labels")

        async def create(slot: actions.PodSlot) -> None:
            try:
                self._wrote(await self._kube.create(recipes.build_pod(action.group, slot, given)))
            except ApiError as error:
                # Each try has a new name, which would make the same refusal look like news.
                error.args = (str(error).replace(slot.name, f"{slot.name.rpartition('-')[0]}-*"),)
                raise

        await self._in_bulk(action.pods, create, goes_on=lambda slot: bool(slot.host_index))

    async def _update(self, action: actions.Update) -> None:
        built = recipes.build(action.recipe.builder, await self._sources.ingredients(action.recipe))
        target = action.target
        if target.uid:
            live = await self._sources.read(target)
        elif found := await self._kube.get(target.kind, target.namespace, target.name):
            _require_ours(live := found, built)
        else:
            self._wrote(await self._kube.create(built))
            return
        self._wrote(await self._kube.replace(updates.applied(live, built, action.recipe.params)))

    async def _patch(self, target: Ref, subresource: str, patch: Json, seen: str | None) -> Json:
        # The API server refuses a patch that names another UID or version than the object has.
        preconditions = {"uid": target.uid}
        if seen:
            preconditions["resourceVersion"] = self._sources.version(target.uid, seen)
        body = patch | {"metadata": patch.get("metadata", {}) | preconditions}
        reply = await self._kube.request(
            "PATCH", path_of(target.kind, target.namespace, target.name) + subresource, body
        )
        if reply.status == 404 or (reply.status == 422 and b"metadata.uid" in reply.body):
            raise Stale(f"{target} is gone")
        stored = self._wrote(reply.checked())
        if seen:
            self._sources.versions[target.uid, seen] = stored["metadata"]["resourceVersion"]
        return stored

    async def _delete(self, target: Ref, version: str | None) -> None:
        if not self._cap.take():
            raise Deferred(f"the cap of {self._cap.per_minute} deletes a minute is reached (--max-deletes-per-minute)")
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
        self, items: Sequence[T], write: Callable[[T], Awaitable[None]], goes_on: Callable[[T], bool] = lambda _: False
    ) -> None:
        """One, then two, then four at a time, so that a quota's refusal costs one call and not a thousand.

        `goes_on` marks an item that belongs with the one before it. A replica left half made would be deleted.
        """
        deadline, start, width = time.monotonic() + BULK_SECONDS, 0, 1
        while batch := items[start : start + width]:
            if time.monotonic() >= deadline and not (batch := list(takewhile(goes_on, batch))):
                return
            for failure in await asyncio.gather(*map(write, batch), return_exceptions=True):
                if failure:
                    raise failure
            start, width = start + len(batch), min(width * 2, WIDEST)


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
        raise ApiError(409, f"{name} exists and belongs to {owner}; delete or rename it")
