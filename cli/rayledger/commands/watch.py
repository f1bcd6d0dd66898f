"""`rayledger watch`."""

import json
import sys
import time
from collections.abc import Iterator
from typing import Annotated

import typer

from rayledger import options
from rayledger.history import LedgerReader, open_history
from rayledger.terminal import Colour, note, say
from rayledger_proto.base import Position
from rayledger_proto.envelope import Stored
from rayledger_proto.incidents import Incident, IncidentChanged, Severity
from rayledger_query.ledger import EventQuery
from rayledger_query.times import rfc3339
from rayledger_runtime.errors import UserError

POLL_SECONDS = 0.5
BEHIND = 1000
COLOURS: dict[Severity, Colour | None] = {"critical": "red", "warning": "yellow", "info": None}
INCIDENTS = EventQuery(topic=IncidentChanged.topic)


def command(
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace",
            "-n",
            envvar="RAYLEDGER_NAMESPACE",
            callback=options.check_namespace,
            metavar="NAME,...",
            help="Default: all.",
        ),
    ] = None,
    all_namespaces: options.AllNamespaces = False,
    since: options.Since = None,
    output: options.Output = options.Format.text,
    server: options.Server = None,
    installation: options.Installation = None,
    context: options.Context = None,
) -> None:
    """Print the open incidents, or with --since every change since then, and then each change as it is stored."""
    namespaces = options.namespaces(namespace, all_namespaces)
    with open_history(server, None, installation, context) as history:
        start, head = history.window(since, None).since, history.head().position
        past = history.events(INCIDENTS.model_copy(update={"since": start, "last": head})) if head else iter(())
        if output == options.Format.text:
            note("Following incidents. Ctrl-C stops.")
        for events in (past if start else _still_open(past), _follow(history, head)):
            for stored in events:
                data = stored.event.data
                if isinstance(data, IncidentChanged) and _concerns(data.incident, namespaces):
                    (_print_json if output == options.Format.json else _print)(stored, data)
                    sys.stdout.flush()


def _still_open(events: Iterator[Stored]) -> list[Stored]:
    latest: dict[str, Stored] = {}
    for stored in events:
        if isinstance(data := stored.event.data, IncidentChanged):
            latest.pop(data.incident.id, None)
            if data.incident.state == "open":
                latest[data.incident.id] = stored
    return list(latest.values())


def _follow(history: LedgerReader, after: Position | None) -> Iterator[Stored]:
    """Outlasts the store's restarts. A silent screen must mean that all is well, so it says when it does not."""
    said = None
    while True:
        try:
            for stored in history.events(INCIDENTS.model_copy(update={"after": after})):
                after = stored.position
                yield stored
            behind = (history.head().lag or 0) > BEHIND
            trouble = "The store is far behind, so incidents will show late." if behind else None
        except UserError as error:
            trouble = f"Waiting: {str(error).partition(';')[0]}."
        if bool(trouble) != bool(said):
            note(trouble or "The store has caught up.")
        said = trouble
        time.sleep(POLL_SECONDS)


def _concerns(incident: Incident, namespaces: list[str]) -> bool:
    return not namespaces or any(ref.namespace in namespaces for ref in (incident.owner, *incident.affected))


def _print(stored: Stored, data: IncidentChanged) -> None:
    incident = data.incident
    home = f" -n {incident.owner.namespace}" if incident.owner.namespace else ""
    change = "superseded" if incident.ending == "superseded" else data.change
    effect = f" (an effect of {incident.caused_by})" if incident.caused_by else ""
    say(
        f"{stored.event.time.astimezone():%Y-%m-%d %H:%M:%S} {change:<10} {incident.severity:<8} {incident.id} "
        f"{incident.owner}{home}  {incident.kind}: {incident.summary}{effect}",
        "green" if change == "resolved" else COLOURS[incident.severity],
    )


def _print_json(stored: Stored, data: IncidentChanged) -> None:
    incident = data.incident
    line = incident.model_dump(mode="json") | {
        "change": data.change,
        "time": rfc3339(stored.event.time),
        "position": str(stored.position),
        "namespace": incident.owner.namespace,
        "object": str(incident.owner),
        "evidence": [str(position) for position in incident.evidence],
    }
    print(json.dumps(line))
