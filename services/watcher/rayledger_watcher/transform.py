"""Turns raw objects into observations: selects those that concern Ray, and masks them."""

from collections import OrderedDict
from datetime import datetime
from typing import Literal

import orjson
import structlog

from rayledger_core.kube import nested
from rayledger_core.kube.digests import digest
from rayledger_core.kube.timestamps import parse_time
from rayledger_core.masking import mask
from rayledger_core.ray import keyed_digests, labels, serve_config
from rayledger_core.ray.kinds import RAY_KINDS, kind_of
from rayledger_core.ray.spec_hashes import fingerprints
from rayledger_proto.base import Json, Ref
from rayledger_proto.observations import ObjectObserved
from rayledger_runtime.kube import Kube
from rayledger_runtime.settings import Settings
from rayledger_watcher.owner_index import OwnerIndex
from rayledger_watcher.trimming import metadata_only, trim, without_copies, without_heartbeat, without_spec
from rayledger_watcher.watch_specs import FILTERED_KINDS
from rayledger_watcher.workload_secrets import WorkloadSecrets

log = structlog.get_logger()

Change = Literal["listed", "added", "modified", "deleted"]

ENVELOPE_BYTES = 16_384
MAX_REMEMBERED = 2000
"""How many deleted objects are remembered, and for how many unknown objects Events are held back."""
MAX_DEPTH = 100


class Transformer:
    """Remembers what has been published since the last snapshot began. Each snapshot has a new one."""

    def __init__(self, settings: Settings, key: bytes, max_bytes: int) -> None:
        self._settings, self._key, self._max_bytes = settings, key, max_bytes - ENVELOPE_BYTES
        self._published: dict[str, str] = {}
        """By UID, the version last published. For trimmed kinds it is a digest, and for Events their count's scale."""
        self._owner_index = OwnerIndex(everything=settings.mask == "all")
        self._secrets = WorkloadSecrets(settings, self._owner_index)
        self._recently_deleted: OrderedDict[str, None] = OrderedDict()
        self._early_events: OrderedDict[str, list[Json]] = OrderedDict()
        """Kinds are watched separately, so an Event can arrive before its object."""

    async def prepare(self, kube: Kube, change: Change, objects: list[Json]) -> None:
        """Reads the Secrets that these objects' output may hold. Without this, only its outline is recorded."""
        recorded = [obj for obj in objects if obj["kind"] != "Event" or self._is_recorded(change, obj)]
        await self._secrets.read_for(kube, recorded, listed=change == "listed")

    def _is_recorded(self, change: Change, event: Json) -> bool:
        about = nested.string(event, "involvedObject", "uid")
        ours = event.get("reportingInstance") == "rayledger"
        return change != "deleted" and not ours and (about in self._published or about in self._recently_deleted)

    def observe(self, change: Change, obj: Json) -> list[ObjectObserved]:
        uid = obj["metadata"]["uid"]
        if obj["kind"] == "Event":
            return self._event(change, obj)
        if not self.is_relevant(obj):
            change = "deleted"
        if change == "deleted":
            return self._deleted(uid, obj)
        substance = trim(obj) or without_heartbeat(obj)
        version = digest(substance) if substance else obj["metadata"]["resourceVersion"]
        if self._published.get(uid) == version:
            return []
        self._published[uid] = version
        self._recently_deleted.pop(uid, None)
        self._owner_index.add(obj)
        early = [each for event in self._early_events.pop(uid, ()) for each in self._event("added", event)]
        return [self._observation(change, obj), *early]

    def is_relevant(self, obj: Json) -> bool:
        if kind_of(obj) in FILTERED_KINDS:
            owners = (nested.string(each, "apiVersion") for each in nested.sequence(obj, "metadata", "ownerReferences"))
            return any(each.startswith("ray.io/") for each in (*nested.mapping(obj, "metadata", "labels"), *owners))
        if obj["kind"] == "Namespace" and self._settings.namespace:
            return obj["metadata"]["name"] in self._settings.namespace
        return True

    def _deleted(self, uid: str, obj: Json) -> list[ObjectObserved]:
        if self._published.pop(uid, None) is None:
            return []
        self._recently_deleted[uid] = None
        if len(self._recently_deleted) > MAX_REMEMBERED:
            self._owner_index.remove(self._recently_deleted.popitem(last=False)[0])
        return [self._observation("deleted", obj)]

    def _event(self, change: Change, event: Json) -> list[ObjectObserved]:
        uid, about = event["metadata"]["uid"], nested.string(event, "involvedObject", "uid")
        if change == "deleted" or event.get("reportingInstance") == "rayledger":
            self._published.pop(uid, None)
            return []
        if about not in self._published and about not in self._recently_deleted:
            if change != "listed":
                self._early_events[about] = [*self._early_events.get(about, ()), event][-5:]
                if len(self._early_events) > MAX_REMEMBERED:
                    self._early_events.popitem(last=False)
            return []
        # An idle worker fails its probe for ever. An Event is published only when its count doubles.
        count = nested.integer(event, "series", "count") or nested.integer(event, "count", default=1)
        if self._published.get(uid) == (version := str(count.bit_length())):
            return []
        self._published[uid] = version
        return [self._observation(change, event | {"message": nested.string(event, "message")})]

    def _observation(self, change: Change, obj: Json) -> ObjectObserved:
        obj = without_copies(obj)
        metadata, kind = obj["metadata"], kind_of(obj)
        try:
            known = self._owner_index.secrets_of_owners(obj)
            sanitized = self._secrets.sanitize(obj, lambda: self._owner_index.secrets_of_workload(obj))
            body = trim(obj) or mask(sanitized, self._key, everything=self._settings.mask == "all", known=known)
            hashes, serve = fingerprints(obj), serve_config.summarize(obj) if kind == "RayService" else None
            body, hashes, serve = keyed_digests.keyed(self._key, body, hashes, serve)
            omitted = self._why_unpublishable([body, hashes, serve.apps if serve else ()], freeform=kind in RAY_KINDS)
        except Exception as error:
            log.error("cannot read an object", kind=kind, name=metadata["name"], error=type(error).__name__)
            body, omitted = {}, f"cannot be read ({type(error).__name__})"
        if omitted:
            hashes, serve, rest = {}, None, without_spec(body)
            fits = body and kind in RAY_KINDS and not self._why_unpublishable(rest, freeform=True)
            body = rest if fits else metadata_only(obj)
        return ObjectObserved(
            change=change,
            ref=Ref(kind=kind, namespace=metadata.get("namespace", ""), name=metadata["name"], uid=metadata["uid"]),
            version=metadata["resourceVersion"],
            owner_uid=self._owner_index.owner_of(obj),
            manager=_manager(metadata),
            annotators=_annotators(metadata) or None,
            kuberay_wrote_at=_kuberay_wrote_at(metadata),
            body=body,
            fingerprints=hashes,
            serve=serve,
            omitted=omitted,
        )

    def _why_unpublishable(self, content: object, *, freeform: bool) -> str:
        text = orjson.dumps(content)
        if len(text) > self._max_bytes:
            return f"is {len(text)} bytes, and NATS carries at most {self._max_bytes}; shrink it, or raise max_payload"
        return f"is nested more than {MAX_DEPTH} levels deep" if freeform and _too_deep(content) else ""


def _too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        inner = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        if not (level := [item for items in inner for item in items]):
            return False
    return True


def _kuberay_wrote_at(metadata: Json) -> datetime | None:
    theirs = (each for each in metadata.get("managedFields") or () if each.get("manager") == labels.KUBERAY_MANAGER)
    return max(filter(None, (parse_time(each.get("time")) for each in theirs)), default=None)


def _annotators(metadata: Json) -> dict[str, str]:
    """Managers that apply the same value share it, and the first of them is the one that changed it."""
    keys = [key for key in labels.CONTROLS if key in (metadata.get("annotations") or ())]
    writers = sorted(metadata.get("managedFields") or (), key=lambda each: each.get("time", "")) if keys else []
    return {
        key: str(each.get("manager", ""))
        for each in reversed(writers)
        for key in keys
        if f"f:{key}" in nested.mapping(each, "fieldsV1", "f:metadata", "f:annotations")
    }


def _manager(metadata: Json) -> str:
    """Whoever last wrote the spec or, failing that, anything else but the status."""
    writers = [each for each in metadata.get("managedFields") or () if not each.get("subresource")]
    last: Json = max(
        reversed(writers), key=lambda each: ("f:spec" in each.get("fieldsV1", ()), each.get("time", "")), default={}
    )
    return str(last.get("manager", ""))
