"""Swaps the keyed digests in an action for the plain ones that Kubernetes keeps, by reading the live objects."""

from collections.abc import Iterator
from typing import Any

import orjson

from rayledger_core.ray import keyed_digests, labels, serve_config, specs
from rayledger_core.ray.keyed_digests import KEYED
from rayledger_core.ray.spec_hashes import fingerprints
from rayledger_core.state import KubeObject, View
from rayledger_proto.actions import Action, Create, PatchMetadata, Update
from rayledger_proto.base import Json, Ref
from rayledger_proto.decisions import Decided
from rayledger_reconciler.live_reader import LiveReader, Stale

_FIELDS = ("built_from", "config_id", "keep", labels.TEMPLATE, labels.BUILT_FROM, labels.SERVE_RECORD)


def holders(view: View, decided: Decided) -> dict[str, KubeObject]:
    """By UID, the objects that a decision's digests can come from, as the planner saw them."""
    owner = view.objects.get(decided.owner.uid)
    return {each.uid: each for each in (owner, *view.objects.children(owner, "RayCluster"))} if owner else {}


async def unkeyed(action: Action, sources: LiveReader) -> Action:
    match action:
        case Create() | Update():
            params = await _plain(action.recipe.params, action.recipe.using, sources)
            return action.model_copy(update={"recipe": action.recipe.model_copy(update={"params": params})})
        case PatchMetadata() if annotations := specs.mapping(action.metadata, "annotations"):
            metadata = action.metadata | {"annotations": await _plain(annotations, action.target, sources)}
            return action.model_copy(update={"metadata": metadata})
    return action


async def _plain(fields: Json, cluster: Ref | None, sources: LiveReader) -> Json:
    text = orjson.dumps({name: value for name, value in fields.items() if name in _FIELDS}).decode()
    needed, known = set(KEYED.findall(text)), sources.plain_digests
    for ref in filter(None, (cluster, sources.decided.owner) if needed else ()):
        await _learn(ref, needed, sources)
    if needed - known.keys():
        raise Stale("the spec or the masking key has changed")
    plain: Json = orjson.loads(KEYED.sub(lambda found: known[found[0]], text))
    return fields | plain


async def _learn(ref: Ref, needed: set[str], sources: LiveReader) -> None:
    """Reads the object only if it holds a digest that is still unknown."""
    seen = sources.seen.get(ref.uid)
    if seen is None:
        return
    keyed = dict(_places(seen.body, seen.fingerprints, seen.serve.config_id if seen.serve else ""))
    if (needed - sources.plain_digests.keys()).isdisjoint(keyed.values()):
        return
    live = await (sources.owner() if ref.uid == sources.decided.owner.uid else sources.read(ref))
    # Parsing is the dear part, and most decisions need only one sort of digest.
    prints = fingerprints(live) if needed.intersection(seen.fingerprints.values()) else {}
    config_id = serve_config.summarize(live).config_id if seen.serve and seen.serve.config_id in needed else ""
    sources.plain_digests |= {keyed[at]: plain for at, plain in _places(live, prints, config_id) if at in keyed}


def _places(body: Json, prints: dict[str, str], config_id: str) -> Iterator[tuple[Any, str]]:
    """Each digest, under a name that is the same in the masked and the live object for as long as the digest is."""
    generation = specs.integer(body, "metadata", "generation")
    yield from (((generation, part), digest) for part, digest in prints.items())
    if config_id:
        yield (generation, serve_config.FIELD), config_id
    yield from keyed_digests.config_ids(body).items()
