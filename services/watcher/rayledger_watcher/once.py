"""One look at the cluster, with no bus."""

import secrets

from rayledger_proto.base import Payload
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import ApiError, Kube
from rayledger_runtime.settings import Settings
from rayledger_watcher.observer import Observer
from rayledger_watcher.snapshot import Snapshot

NO_LIMIT = 1 << 30


async def list_once(kube: Kube, settings: Settings) -> list[Payload]:
    """A whole snapshot, masked under a key that is thrown away."""
    snapshot = Snapshot(kube, settings, Observer(settings, secrets.token_bytes(32), NO_LIMIT))
    try:
        return [payload async for batch in snapshot.take("one look") for payload in batch]
    except ApiError as error:
        raise UserError(f"cannot list the cluster's objects ({error}); try again") from None
