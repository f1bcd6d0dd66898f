"""`rayledger show`."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated

import typer

from rayledger import options
from rayledger.explaining import scope
from rayledger.history import LedgerReader, open_history
from rayledger.lookup import find
from rayledger.terminal import note, plain, say_json
from rayledger_core.kube.diffs import as_yaml
from rayledger_proto.base import Position
from rayledger_proto.envelope import Stored
from rayledger_proto.observations import ObjectObserved
from rayledger_query.ledger import EventQuery, Head, RecordedObject
from rayledger_query.times import FORMS, Moment, readable
from rayledger_runtime.errors import UserError


class Format(StrEnum):
    yaml = "yaml"
    text = "text"
    json = "json"


def command(
    target: Annotated[list[str], typer.Argument(metavar="KIND/NAME", help="Of any kind that is recorded.")],
    at: Annotated[
        str, typer.Option("--at", envvar="RAYLEDGER_AT", metavar="TIME", help=f"{FORMS}.", callback=options.not_empty)
    ] = "now",
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
    uid: options.Uid = None,
    output: Annotated[
        Format, typer.Option("--output", "-o", envvar="RAYLEDGER_OUTPUT", help="Text is YAML.")
    ] = Format.yaml,
    server: options.Server = None,
    ledger: options.Ledger = None,
    installation: options.Installation = None,
    context: options.Context = None,
) -> None:
    """Print an object as it was, with secrets masked. Exits 1 if it did not exist then."""
    with open_history(server, ledger, installation, context) as history:
        named = find(history, target, namespace, all_namespaces, context, uid)
        time = history.time_of(moment := history.moment(at, "--at"))
        _warn_of_limits(history.head(), time)
        try:
            stored, observed = _version(history, named, moment)
        finally:
            past = None if moment == history.present() else time
            scope.trust(history, [named[-1].namespace], past).note()
    if len(named) > 1:
        note(f"{len(named)} objects have had this name. This is {observed.ref.uid}; --uid picks another.")
    note(f"{observed.ref} as recorded at {readable(stored.event.time)}, position {stored.position}")
    if observed.omitted:
        note(f"Only its metadata was recorded: {observed.omitted}")
    if output == Format.json:
        say_json(observed.body)
    else:
        # YAML escapes control characters itself.
        print(as_yaml(observed.body), end="")


def _warn_of_limits(head: Head, time: datetime) -> None:
    if head.whole_since and time < head.whole_since:
        note(
            f"Of the time before {readable(head.whole_since)} only incidents' evidence is kept, so it may have changed."
        )


def _version(history: LedgerReader, named: list[RecordedObject], moment: Moment) -> tuple[Stored, ObjectObserved]:
    for each in reversed(named):
        bound = {"last" if isinstance(moment, Position) else "until": moment}
        stored = history.latest(EventQuery.model_validate({"uid": each.uid, "type": ObjectObserved.event_type} | bound))
        if stored is None or not isinstance(observed := stored.event.data, ObjectObserved):
            continue
        # A deletion carries the object's last state, which its own position shows.
        if observed.change == "deleted" and stored.position != moment:
            raise _gone(each, moment, f"it was deleted at {readable(stored.event.time)}", stored)
        if each.gone_how == "missing" and each.gone_at and history.time_of(moment) >= each.gone_at:
            raise _gone(each, moment, f"it was found to be gone at {readable(each.gone_at)}", stored)
        return stored, observed
    if (whole := history.head().whole_since) and named[0].first_seen <= history.time_of(moment) < whole:
        raise UserError(
            plain(f"no version of {named[0].ref} is kept from that time; try --at '{readable(whole)}' or later"),
            exit_code=1,
        )
    first = f"it was first seen at {readable(named[0].first_seen)}"
    raise UserError(
        plain(f"{named[0].ref} did not exist at {readable(moment)}, or was not recorded yet: {first}"), exit_code=1
    )


def _gone(recorded: RecordedObject, moment: Moment, why: str, last: Stored) -> UserError:
    advice = f"--at {last.position} shows its last version"
    return UserError(plain(f"{recorded.ref} did not exist at {readable(moment)}: {why}; {advice}"), exit_code=1)
