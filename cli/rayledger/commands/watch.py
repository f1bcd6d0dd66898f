"""`rayledger watch`."""

import json
import sys
import time
from collections.abc import Iterator
from itertools import chain
from typing import Annotated

from rayledger import options
from rayledger.stores import open_reader
from rayledger.terminal import Colour, note, say
from rayledger_proto.base import Position
from rayledger_proto.incidents import Severity
from rayledger_query.reader import LedgerReader
from rayledger_query.times import rfc3339
from rayledger_query.watch import IncidentUpdate, updates_after, updates_until
from rayledger_runtime.errors import UserError

POLL_SECONDS = 0.5
FAR_BEHIND = 1000
COLOURS: dict[Severity, Colour | None] = {"critical": "red", "warning": "yellow", "info": None}


def command(
    namespace: Annotated[str | None, options.namespace_option("Default: all.", "NAME,...")] = None,
    all_namespaces: options.AllNamespaces = False,
    since: options.Since = None,
    output: options.Output = options.Format.text,
    server: options.Server = None,
    installation: options.Installation = None,
    context: options.Context = None,
) -> None:
    """Print the open incidents, or with --since every change since then, and then each change as it is stored."""
    namespaces = options.namespaces(namespace, all_namespaces)
    with open_reader(server, None, installation, context) as reader:
        start, last = reader.parse_range(since, None).since, reader.head().position
        if output == options.Format.text:
            note("Following incidents. Ctrl-C stops.")
        for update in chain(updates_until(reader, last, start) if last else (), _follow(reader, last)):
            if update.is_in(namespaces):
                (_print_json if output == options.Format.json else _print)(update)
                sys.stdout.flush()


def _follow(reader: LedgerReader, after: Position | None) -> Iterator[IncidentUpdate]:
    """Survives the store's restarts. A silent screen must mean that all is well, so it says when it cannot follow."""
    last_trouble = None
    while True:
        try:
            for update in updates_after(reader, after):
                after = update.position
                yield update
            behind = (reader.head().lag or 0) > FAR_BEHIND
            trouble = "The store is far behind, so incidents will show late." if behind else None
        except UserError as error:
            trouble = f"Waiting: {error.problem}."
        if bool(trouble) != bool(last_trouble):
            note(trouble or "The store has caught up.")
        last_trouble = trouble
        time.sleep(POLL_SECONDS)


def _print(update: IncidentUpdate) -> None:
    incident = update.incident
    namespace = f" -n {incident.owner.namespace}" if incident.owner.namespace else ""
    change = "superseded" if incident.ending == "superseded" else update.change
    effect = f" (an effect of {incident.caused_by})" if incident.caused_by else ""
    say(
        f"{update.time.astimezone():%Y-%m-%d %H:%M:%S} {change:<10} {incident.severity:<8} {incident.id} "
        f"{incident.owner}{namespace}  {incident.kind}: {incident.summary}{effect}",
        "green" if change == "resolved" else COLOURS[incident.severity],
    )


def _print_json(update: IncidentUpdate) -> None:
    incident = update.incident
    line = incident.model_dump(mode="json") | {
        "change": update.change,
        "time": rfc3339(update.time),
        "position": str(update.position),
        "namespace": incident.owner.namespace,
        "object": str(incident.owner),
        "evidence": [str(position) for position in incident.evidence],
    }
    print(json.dumps(line))
