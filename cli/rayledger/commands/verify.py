"""`rayledger verify`."""

import re
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from rayledger import options
from rayledger.history import LedgerReader, open_history
from rayledger.terminal import note, say, say_json
from rayledger_query.ledger import ChainPage, Damaged, Fault, Pruned
from rayledger_query.times import readable, rfc3339
from rayledger_runtime.errors import UserError

REWRITTEN = "no event has the hash given as --head, so history was rewritten or cut short, or this is another ledger"
EMPTY = "the ledger holds no events, so nothing was checked"
NO_LOG = (
    "There is no write-ahead log ({name}-wal) beside this file. That is normal once its store has stopped. If it was "
    "copied while the store ran, it lacks the newest events: take a copy with `rayledger export --backup`."
)


def command(
    head: Annotated[
        str | None,
        typer.Option("--head", envvar="RAYLEDGER_HEAD", metavar="HASH", help="An earlier head hash, kept elsewhere."),
    ] = None,
    output: options.Output = options.Format.text,
    server: options.Server = None,
    ledger: options.Ledger = None,
    installation: options.Installation = None,
    context: options.Context = None,
) -> None:
    """Check the ledger's hash chain. Exits 1 if it is broken or empty."""
    if head is not None and not re.fullmatch("[0-9a-f]{64}", head := head.strip().lower()):
        raise UserError("--head must be a hash of 64 hex digits, as `rayledger verify` prints it")
    try:
        with open_history(server, ledger, installation, context) as history:
            result, pruned = _walk(history, head), history.head().pruned
            last = history.time_of(result.position) if result.position and not result.fault else None
    except Damaged as damage:
        # An export's chain is checked as it is opened.
        fault = Fault(position=damage.position, reason=damage.reason)
        result, pruned, last = ChainPage(checked=0, position=None, hash="", fault=fault), None, None
    if not (result.checked or result.fault):
        result = result.model_copy(update={"fault": Fault(position=None, reason=EMPTY)})
    warning = _doubt(ledger)
    if head and not result.fault and not result.found:
        reason = REWRITTEN + (f", or it is from before {readable(pruned.time)} and was pruned" if pruned else "")
        result = result.model_copy(update={"fault": Fault(position=None, reason=reason)})
    if output == options.Format.json:
        fields = result.model_dump(mode="json", exclude={"more"})
        fields |= {"time": last and rfc3339(last), "pruned": pruned and pruned.model_dump(mode="json")}
        say_json({"ok": result.fault is None, **fields, "warning": warning})
    else:
        _print(result, pruned, last)
    if warning:
        note(warning)
    if result.fault:
        raise typer.Exit(1)


def _doubt(ledger: Path | None) -> str | None:
    if ledger is None or not (ledger := ledger.expanduser()).is_file():
        return None
    # SQLAlchemy takes half a second to load, which a server's client need not wait for.
    from rayledger_storage.file import may_lack_its_log

    return NO_LOG.format(name=ledger.name) if may_lack_its_log(ledger) else None


def _walk(history: LedgerReader, head: str | None) -> ChainPage:
    found = None
    for page in history.chain(head):
        found = page.found or found
    return page.model_copy(update={"found": found})


def _events(count: int) -> str:
    return f"{count:,} event{'s' * (count != 1)}"


def _print(result: ChainPage, pruned: Pruned | None, time: datetime | None) -> None:
    if fault := result.fault:
        say(f"Broken{f' at position {fault.position}' if fault.position else ''}: {fault.reason}.", "red")
        return
    last = f", up to position {result.position}, of {readable(time)}" if time else ""
    say(f"The chain holds over {_events(result.checked - (pruned.events if pruned else 0))}{last}.", "green")
    if pruned:
        kept = f"; the {pruned.kept} kept as incidents' evidence are sound" if pruned.kept else ""
        say(f"It goes on from {_events(pruned.events)} that were pruned, of before {readable(pruned.time)}{kept}.")
    say(f"Head hash: {result.hash}")
    if result.found:
        say(f"The hash given as --head is that of position {result.found}.")
