"""`rayledger verify`."""

import re
from typing import Annotated

import typer

from rayledger import options
from rayledger.history import open_history
from rayledger.terminal import say, say_json
from rayledger_core.timeline.words import counted
from rayledger_runtime.errors import UserError
from rayledger_store.queries import Fault

REWRITTEN = "no event has the hash given as --head, so history was rewritten or cut short, or this is another ledger"


def command(
    head: Annotated[
        str | None,
        typer.Option("--head", envvar="RAYLEDGER_HEAD", metavar="HASH", help="An earlier head hash, kept elsewhere."),
    ] = None,
    output: options.Output = options.Format.text,
    server: options.Server = None,
    ledger: options.Ledger = None,
    installation: options.Installation = None,
) -> None:
    """Check the ledger's hash chain. Exits 1 if it is broken."""
    if head is not None and not re.fullmatch("[0-9a-f]{64}", head := head.strip().lower()):
        raise UserError("--head must be a hash of 64 hex digits, as `rayledger verify` prints it")
    found = None
    with open_history(server, ledger, installation) as history:
        for page in history.chain(head):
            found = page.found or found
    fault = page.fault or (Fault(position=None, reason=REWRITTEN) if head and not found else None)
    if output == options.Format.json:
        result = page.model_copy(update={"fault": fault, "found": found})
        say_json({"ok": fault is None, **result.model_dump(mode="json", exclude={"more"})})
    elif fault:
        say(f"Broken{f' at position {fault.position}' if fault.position else ''}: {fault.reason}.", "red")
    else:
        last = f", up to position {page.position}" if page.position else ""
        say(f"The chain holds over {counted(page.checked, 'event')}{last}.", "green")
        say(f"Head hash: {page.hash}")
        if found:
            say(f"The hash given as --head is that of position {found}.")
    if fault:
        raise typer.Exit(1)
