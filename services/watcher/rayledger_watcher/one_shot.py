"""Lists the cluster once without NATS, for commands that need no ledger."""

import secrets
from collections.abc import Sequence

from rayledger_proto.base import Payload
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import ApiError, Kube
from rayledger_runtime.service import first_of
from rayledger_runtime.settings import Settings
from rayledger_watcher.outbox import Outbox
from rayledger_watcher.progress import WatchProgress
from rayledger_watcher.reflector import Lister, WatchContext
from rayledger_watcher.snapshot import Snapshot
from rayledger_watcher.transform import Transformer

NO_LIMIT = 1 << 30


async def list_once(kube: Kube, settings: Settings) -> list[Payload]:
    """A whole snapshot, masked with a throwaway key. Raises UserError if any namespace is refused."""
    payloads: list[Payload] = []

    async def keep(batch: Sequence[Payload]) -> None:
        payloads.extend(batch)

    async def take() -> None:
        async with snapshot.listed("one look", None):
            await outbox.flush()

    outbox, transformer = Outbox(keep), Transformer(settings, secrets.token_bytes(32), NO_LIMIT)
    snapshot = Snapshot(settings, WatchContext(kube, transformer, outbox, WatchProgress()), Lister)
    try:
        await first_of(take(), outbox.run())
    except ApiError as error:
        raise UserError(f"cannot list the cluster's objects ({error})", "try again") from None
    if refusal := snapshot.refusal():
        raise refusal
    return [*payloads, snapshot.end_mark()]
