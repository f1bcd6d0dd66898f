"""`rayledger serve`."""

from enum import StrEnum
from importlib import import_module
from typing import Annotated

import typer

from rayledger.service_flags import with_settings
from rayledger_runtime import process
from rayledger_runtime.service import configure_logging, host
from rayledger_runtime.settings import Settings


class Name(StrEnum):
    watcher = "watcher"
    reconciler = "reconciler"
    prober = "prober"
    store = "store"
    alerter = "alerter"


@with_settings
def command(
    name: Annotated[Name, typer.Argument(metavar="NAME", help=f"One of {', '.join(Name)}.")], settings: Settings
) -> None:
    """Run one service. Give all five the same --nats-url, --mode and namespaces, and each its own --listen."""
    configure_logging(settings)
    # Only the one, so that no process carries another's libraries.
    service = getattr(import_module(f"rayledger_{name}.service"), name.capitalize())
    process.run(host([service(settings)], settings))
