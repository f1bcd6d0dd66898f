"""`rayledger export`."""

import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Annotated

import typer

from rayledger import options
from rayledger.history import LedgerReader, open_history
from rayledger.lookup import find_case
from rayledger.terminal import note, say, say_json
from rayledger_core.reports.timeline.text import counted
from rayledger_query.ledger import ExportHeader, ObjectQuery, Scope
from rayledger_query.times import readable
from rayledger_runtime.clock import now
from rayledger_runtime.errors import UserError, describe
from rayledger_storage.exports import format
from rayledger_storage.exports.selection import slice_of

STDOUT = Path("-")


def command(
    file: Annotated[
        Path, typer.Option("--filename", "-f", metavar="FILE", help="Such as outage.rayledger; - is stdout.")
    ],
    incident: Annotated[
        str | None, typer.Option("--incident", metavar="ID", help="Only this incident's time and namespace.")
    ] = None,
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace",
            "-n",
            envvar="RAYLEDGER_NAMESPACE",
            metavar="NAME,...",
            help="Default: all.",
            callback=options.check_namespace,
        ),
    ] = None,
    all_namespaces: options.AllNamespaces = False,
    since: options.Since = None,
    until: options.Until = None,
    backup: Annotated[
        bool, typer.Option("--backup", help="Copy the SQLite ledger named by --ledger whole, to restore from later.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")] = False,
    output: options.Output = options.Format.text,
    server: options.Server = None,
    ledger: options.Ledger = None,
    installation: options.Installation = None,
    context: options.Context = None,
) -> None:
    """Write history to one portable file, which every reading command takes as --ledger."""
    _check_target(file, ledger, force)
    if backup:
        if incident or since or until or file == STDOUT:
            raise UserError("--backup copies the whole ledger to a file; leave out --incident, --since and --until")
        _back_up(ledger, file)
        return
    with open_history(server, ledger, installation, context, whole=True) as history:
        header = _header(history, _scope(history, incident, None if all_namespaces else namespace, since, until))
        with _opened(file) as out:
            written = format.write(out, header, slice_of(history.source, header.scope))
            if not written.events:
                raise UserError("the ledger has no events of that time, so there is nothing to export")
    if file != STDOUT:
        _report(file, header, written, output)
    if history.damaged:
        raise UserError("the export lacks the ledger's damaged events, and holds all the rest", exit_code=3)


def _check_target(file: Path, ledger: Path | None, force: bool) -> None:
    if file == STDOUT:
        if sys.stdout.isatty():
            raise UserError("an export is compressed, so it is not for a terminal; redirect it, or pass -f FILE")
    elif os.path.exists(file):  # noqa: PTH110 (Path.exists raises where a folder is closed to us)
        if not file.is_file() or (ledger and ledger.expanduser().exists() and file.samefile(ledger.expanduser())):
            raise UserError(f"{file} is the ledger itself, or not a file; pass another -f")
        if not force:
            raise UserError(f"{file} exists; pass another -f, or --force to replace it")


def _scope(
    history: LedgerReader, incident: str | None, namespace: str | None, since: str | None, until: str | None
) -> Scope:
    window = history.window(since, until)
    names = set(options.namespaces(namespace))
    for name in sorted(names):
        if next(history.objects(ObjectQuery(namespace=name, limit=1)), None) is None:
            raise UserError(f"the ledger has nothing in the namespace {name!r}; check -n")
    if incident is None:
        return Scope(since=window.since, until=window.until, namespaces=tuple(sorted(names)))
    case = find_case(history, incident)
    if not case.incident.shared:
        names.add(case.incident.owner.namespace)
    return Scope(
        since=window.since or case.since,
        until=window.until or case.until,
        namespaces=tuple(sorted(names - {""})),
        incident=case.incident.id,
    )


def _header(history: LedgerReader, scope: Scope) -> ExportHeader:
    head = history.head()
    start = history.snapshot(scope.since, checkpoint=True) if scope.since else None
    if head.export and not scope.namespaces:
        scope = scope.model_copy(update={"namespaces": head.export.scope.namespaces})
    return ExportHeader(
        installation=head.installation,
        made_at=now(),
        made_by=version("rayledger"),
        scope=scope,
        source_hash=head.hash,
        cluster=head.cluster,
        seen_at=head.seen_at,
        whole_since=history.time_of(start.began) if start else head.whole_since,
    )


@contextmanager
def _replacing(file: Path) -> Iterator[Path]:
    """The file appears whole or not at all, and only its owner may read it."""
    try:
        with TemporaryDirectory(dir=file.parent, prefix=".rayledger-") as folder:
            draft = Path(folder, "draft")
            draft.touch(0o600)
            yield draft
            draft.replace(file)
    except OSError as error:
        raise UserError(f"cannot write {file} ({error.strerror}); pass another -f") from None


@contextmanager
def _opened(file: Path) -> Iterator[IO[bytes]]:
    if file == STDOUT:
        yield sys.stdout.buffer
        return
    with _replacing(file) as draft, draft.open("wb") as out:
        yield out
        out.flush()
        os.fsync(out.fileno())


def _back_up(ledger: Path | None, file: Path) -> None:
    from rayledger_storage.file import connect, is_sqlite

    if ledger is None or not is_sqlite(ledger := ledger.expanduser()):
        raise UserError("--backup needs --ledger DATA_DIR/ledger.db; for PostgreSQL, use pg_dump")
    try:
        with _replacing(file) as draft, closing(connect(ledger)) as source, closing(sqlite3.connect(draft)) as copy:
            # In one step, which sees one moment and holds up no writer.
            source.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
    except sqlite3.Error as error:
        raise UserError(f"cannot copy {ledger} to {file} ({describe(error)})") from None
    say(f"Copied {ledger} to {file}. Check it with `rayledger verify --ledger {file}`.")


def _report(file: Path, header: ExportHeader, written: format.Written, output: options.Format) -> None:
    size = file.stat().st_size
    if output == options.Format.json:
        say_json({"file": str(file), "bytes": size, **written._asdict(), **header.model_dump(mode="json")})
        return
    say(f"Wrote {counted(written.events, 'event')} to {file} ({size / 1000:,.0f} kB).")
    if header.scope.since and header.whole_since and header.whole_since < header.scope.since:
        say(f"It starts at the last snapshot before that time, of {readable(header.whole_since)}.")
    say(f"Head hash: {written.hash}")
    note("Recognised secrets are masked. Names, specs, messages and captured logs are in it.")
