"""How a revision's whole spec is kept in a Secret.

Secrets are reused as slots, so that no right to delete them is needed. The key has the revision's number, so one is
never taken for another.
"""

import base64
import zlib

import orjson

from rayledger_core.kube import nested
from rayledger_core.ray import kueue
from rayledger_proto.base import Json

RELEASED_FIELDS = ("rayClusterConfig", "serveConfigV2")
"""What a rollback or an undo brings back."""
LARGEST = 16 << 20
_GZIP = 31


def data(number: int, spec: Json) -> dict[str, str]:
    return {_key(number): base64.b64encode(zlib.compress(orjson.dumps(spec), wbits=_GZIP)).decode()}


def spec_in(secret: Json | None, number: int, service_uid: str) -> Json | None:
    """None unless the Secret belongs to that RayService and holds that revision."""
    if all(
        nested.string(each, "uid") != service_uid for each in nested.sequence(secret, "metadata", "ownerReferences")
    ):
        return None
    try:
        packed = base64.b64decode(nested.string(secret, "data", _key(number)))
        return nested.mapping(orjson.loads(zlib.decompressobj(_GZIP).decompress(packed, LARGEST))) or None
    except (ValueError, zlib.error):
        return None


def restored(spec: Json, stored: Json) -> Json:
    """`spec` with the stored cluster config and Serve config. What Kueue has written stays as it is now."""
    cluster = {key: value for key, value in stored["rayClusterConfig"].items() if key != "suspend"}
    present = nested.mapping(spec, "rayClusterConfig")
    cluster = kueue.with_admission_of(cluster, present) | nested.only(present, "suspend")
    return spec | nested.only(stored, *RELEASED_FIELDS) | {"rayClusterConfig": cluster}


def _key(number: int) -> str:
    return f"revision-{number}.json.gz"
