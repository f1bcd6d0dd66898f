"""`rayledger run`"""

import fcntl
from contextlib import AsyncExitStack
from pathlib import Path
from typing import IO, Annotated

import typer
from pydantic import SecretStr

from rayledger.embedded_nats import embedded_nats
from rayledger.service_flags import with_settings
from rayledger_alerter.service import Alerter
from rayledger_prober.service import Prober
from rayledger_reconciler.service import Reconciler
from rayledger_runtime import process
from rayledger_runtime.bus import share_decoded_events
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import Kube
from rayledger_runtime.kube.identity import identify_with_retry
from rayledger_runtime.service import configure_logging, host
from rayledger_runtime.settings import Settings
from rayledger_storage.identity import require_cluster
from rayledger_store.service import Store
from rayledger_watcher.service import Watcher

PORT_HELP = "The loopback port of the NATS that this starts. Default: a free one, and then the same on each run."
NatsPort = Annotated[
    int | None, typer.Option("--nats-port", envvar="RAYLEDGER_NATS_PORT", min=1, max=65535, metavar="N", help=PORT_HELP)
]


@with_settings
def command(settings: Settings, nats_port: NatsPort = None) -> None:
    """Run the watcher, reconciler, prober, store and alerter in one process, on all namespaces unless told."""
    if settings.shards > 1:
        raise UserError("--shards is for `serve prober`", "`run` has one prober, which must take every head")
    configure_logging(settings)
    share_decoded_events()
    with _lock_data_dir(settings.folder):
        process.run(_run(settings, nats_port))


async def _run(settings: Settings, nats_port: int | None) -> None:
    await _require_own_ledger(settings)
    async with AsyncExitStack() as stack:
        if settings.nats_url is None:
            url = await stack.enter_async_context(embedded_nats(settings.folder, nats_port))
            settings = settings.model_copy(update={"nats_url": SecretStr(url)})
        await host([service(settings) for service in (Watcher, Reconciler, Prober, Store, Alerter)], settings)


async def _require_own_ledger(settings: Settings) -> None:
    """Before any service starts, since the others would act long before the store read a snapshot."""
    async with Kube.connect(settings.context) as kube:
        await require_cluster(settings, await identify_with_retry(kube, settings))


def _lock_data_dir(folder: Path) -> IO[bytes]:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (folder / "lock").open("wb")
    except OSError as error:
        raise UserError(f"cannot write to {folder} ({error.strerror})", "pass another --data-dir") from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise UserError(f"another rayledger is using {folder}", "stop it, or pass another --data-dir") from None
    return lock
