"""Swaps the keyed digests in an action for the plain ones that Kubernetes keeps, by reading the live objects."""

from collections.abc import Iterator
from typing import Any

import orjson

from rayledger_core.kube import nested
from rayledger_core.ray import keyed_digests, labels, serve_config
from rayledger_core.ray.keyed_digests import KEYED
from rayledger_core.ray.spec_hashes import fingerprints
from rayledger_core.state import KubeObject, RayCluster, View
from rayledger_proto.actions import Action, Create, PatchMetadata, Update
from rayledger_proto.base import Json, Ref
from rayledger_proto.decisions import Decided
from rayledger_reconciler.live_reader import LiveReader, Stale

_FIELDS = ("built_from", "config_id", "keep", labels.TEMPLATE, labels.BUILT_FROM, labels.SERVE_RECORD, labels.REVISIONS)


def digest_sources(view: View, decided: Decided) -> dict[str, KubeObject]:
    """By UID, the objects that a decision's digests can come from, as the planner saw them."""
    owner = view.objects.get(decided.owner.uid)
    return {each.uid: each for each in (owner, *view.objects.children(owner, RayCluster))} if owner else {}


async def with_plain_digests(action: Action, reader: LiveReader) -> Action:
    match action:
        case Create() | Update():
            params = await _plain(action.recipe.params, action.recipe.using, reader)
            return action.model_copy(update={"recipe": action.recipe.model_copy(update={"params": params})})
        case PatchMetadata() if annotations := nested.mapping(action.metadata, "annotations"):
            metadata = action.metadata | {"annotations": await _plain(annotations, action.target, reader)}
            return action.model_copy(update={"metadata": metadata})
    return action


async def _plain(fields: Json, cluster: Ref | None, reader: LiveReader) -> Json:
    text = orjson.dumps({name: value for name, value in fields.items() if name in _FIELDS}).decode()
    needed, known = set(KEYED.findall(text)), reader.plain_digests
    # Another cluster may have the only copy of the revisions.
    for ref in filter(None, (cluster, *(each.ref for each in reader.cached.values())) if needed else ()):
        await _look_up(ref, needed, reader)
    if needed - known.keys():
        raise Stale("the spec or the masking key has changed")
    plain: Json = orjson.loads(KEYED.sub(lambda found: known[found[0]], text))
    return fields | plain


async def _look_up(ref: Ref, needed: set[str], reader: LiveReader) -> None:
    """Reads the object only if it holds a digest that is still unknown."""
    cached = reader.cached.get(ref.uid)
    if cached is None:
        return
    keyed = dict(_digests_in(cached.body, cached.fingerprints, cached.serve.config_id if cached.serve else ""))
    if (needed - reader.plain_digests.keys()).isdisjoint(keyed.values()):
        return
    live = await (reader.owner() if ref.uid == reader.decided.owner.uid else reader.read(ref))
    # Parsing is the expensive part, and most decisions need only one sort of digest.
    hashes = fingerprints(live) if needed.intersection(cached.fingerprints.values()) else {}
    config_id = serve_config.summarize(live).config_id if cached.serve and cached.serve.config_id in needed else ""
    reader.plain_digests |= {keyed[at]: plain for at, plain in _digests_in(live, hashes, config_id) if at in keyed}


def _digests_in(body: Json, hashes: dict[str, str], config_id: str) -> Iterator[tuple[Any, str]]:
    """Each digest with a key that finds it in both the masked and the live object, unless it has changed between."""
    generation = nested.integer(body, "metadata", "generation")
    yield from (((generation, part), digest) for part, digest in hashes.items())
    if config_id:
        yield (generation, serve_config.FIELD), config_id
    yield from keyed_digests.config_ids(body).items()
    yield from keyed_digests.revision_digests(body).items()
