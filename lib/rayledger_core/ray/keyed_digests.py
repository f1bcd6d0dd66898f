"""Our digests of specs and Serve configs, as events carry them.

A plain digest lets its holder confirm a guess at a masked value. Kubernetes keeps the plain ones, since whoever reads
them there can read the spec too, and so a new masking key changes nothing that runs. The watcher keys each one on its
way out, and the planners compare keyed with keyed. The executor and the prober hold no key: they find the plain digest
at the same place in the live object.
"""

import hmac
import re
from collections.abc import Mapping
from contextlib import suppress

import orjson

from rayledger_core.kube import nested
from rayledger_core.ray import labels
from rayledger_proto.base import Json
from rayledger_proto.observations import ServeSummary

KEYED = re.compile(r"keyed:[0-9a-f]{8}:[0-9a-f]{16}")
"""The middle part names the key."""

_PLAIN = re.compile(r"[0-9a-f]{16}")
# A group, an app or a head may have a name that looks like a digest, so these go by position in the JSON text.
_IN_REVISIONS = r'("(?:base|soft|config_id)":\s*"|(?:\[|\],)\s*\[\s*"[^"]*",\s*")'
_IN_ANNOTATION = {
    labels.TEMPLATE: re.compile(r"(^)([0-9a-f]{16})$"),
    labels.BUILT_FROM: re.compile(r'("(?:base|soft)":\s*"|",\s*")([0-9a-f]{16})(?="\s*[\],}])'),
    labels.SERVE_RECORD: re.compile(r'("config_id":\s*")([0-9a-f]{16})(?=")'),
    labels.REVISIONS: re.compile(_IN_REVISIONS + r'([0-9a-f]{16})(?=")'),
}


def keyed(
    key: bytes, body: Json, fingerprints: dict[str, str], serve: ServeSummary | None
) -> tuple[Json, dict[str, str], ServeSummary | None]:
    """The parts of an observation, with each of our digests keyed."""
    name = hmac.digest(key, b"\0key", "sha256").hex()[:8]

    def hide(digest: str) -> str:
        if not _PLAIN.fullmatch(digest):
            return digest
        return f"keyed:{name}:{hmac.digest(key, digest.encode(), 'sha256').hex()[16:32]}"

    annotations = nested.mapping(body, "metadata", "annotations")
    ours = {
        each: pattern.sub(lambda found: found[1] + hide(found[2]), annotations[each])
        for each, pattern in _IN_ANNOTATION.items()
        if isinstance(annotations.get(each), str)
    }
    if ours:
        body = body | {"metadata": body["metadata"] | {"annotations": annotations | ours}}
    if serve:
        serve = serve.model_copy(update={"config_id": hide(serve.config_id)})
    return body, {part: hide(digest) for part, digest in fingerprints.items()}, serve


def comparable(one: str, other: str) -> bool:
    """Whether two digests were made with the same key. If not, that they differ says nothing."""
    return one.rpartition(":")[0] == other.rpartition(":")[0]


def same_key(one: Mapping[str, str], other: Mapping[str, str]) -> bool:
    """The same for two sets of fingerprints. An object that has none is comparable with any."""
    return not (one and other) or comparable(one.get("base", ""), other.get("base", ""))


def config_ids(cluster: Json) -> dict[int, str]:
    """The ids in a cluster's record of Serve configs, by the number of the attempt, which is not keyed."""
    record: object = None
    with suppress(orjson.JSONDecodeError):
        record = orjson.loads(nested.annotation(cluster, labels.SERVE_RECORD))
    entries = (each for each in nested.mapping(record).values() if nested.string(each, "config_id"))
    return {nested.integer(each, "attempt"): each["config_id"] for each in entries}


def revision_digests(obj: Json) -> dict[tuple[str, int, int], str]:
    """The digests in an object's record of revisions, plain or keyed, by their place in that version of it."""
    text = nested.annotation(obj, labels.REVISIONS)
    record: object = None
    with suppress(orjson.JSONDecodeError):
        record = orjson.loads(text)
    found = re.findall(f'{_IN_REVISIONS}({KEYED.pattern}|{_PLAIN.pattern})"', text)
    version = nested.string(record, "uid"), nested.integer(record, "sequence")
    return {(*version, index): digest for index, (_, digest) in enumerate(found)}
