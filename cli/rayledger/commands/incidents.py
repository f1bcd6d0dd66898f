"""`rayledger incidents`."""

import shutil
import sys
from datetime import datetime
from typing import Annotated

import typer

from rayledger import options
from rayledger.explaining import incidents
from rayledger.history import Window, open_history
from rayledger.lookup import find
from rayledger.terminal import Colour, note, say, say_json
from rayledger_core.diagnoses.wording import duration
from rayledger_proto.incidents import Incident

HEADINGS = ("ID", "STATE", "SEVERITY", "BEGAN", "LASTED", "NAMESPACE", "OBJECT", "KIND")
COLOURS: dict[str, Colour] = {"critical": "red", "warning": "yellow"}
SHORTEST_SUMMARY = 40

Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", envvar="RAYLEDGER_NAMESPACE", metavar="NAME", help="Default: all.")
]


def command(
    target: Annotated[list[str] | None, typer.Argument(metavar="[KIND/NAME]", help="Only this object's.")] = None,
    only_open: Annotated[
        bool, typer.Option("--open", envvar="RAYLEDGER_OPEN", help="Leave out those that ended.")
    ] = False,
    namespace: Namespace = None,
    all_namespaces: options.AllNamespaces = False,
    since: options.Since = None,
    until: options.Until = None,
    output: options.Output = options.Format.text,
    server: options.Server = None,
    ledger: options.Ledger = None,
    installation: options.Installation = None,
    context: options.Context = None,
) -> None:
    """List past incidents, and then the open ones with the most urgent last."""
    with open_history(server, ledger, installation, context) as history:
        window = history.window(since, until)
        found = [
            each for each in incidents.recorded(history) if window.overlaps(incidents.began(each), each.resolved_at)
        ]
        if target:
            uids = {each.uid for each in find(history, target, namespace, all_namespaces, context, None)}
            found = [each for each in found if incidents.concerns(each, uids)]
        present = history.present()
        for _, gap in history.gaps(Window(present, None)):
            note(f"Incidents may be missing or out of date: {gap.message}")
    if namespace and not all_namespaces:
        found = [each for each in found if incidents.in_namespaces(each, namespace.split(","))]
    found = [each for each in found if each.state == "open" or not only_open]
    if output == options.Format.json:
        say_json([incidents.as_json(each) for each in found])
    elif found:
        _print(found, present)
    else:
        say("No open incidents." if only_open else "No incidents.")


def _print(found: list[Incident], at: datetime) -> None:
    # The end of a long list is what stays on the screen.
    still_open = incidents.by_urgency([each for each in found if each.state == "open"])
    ordered = [*(each for each in found if each.state != "open"), *still_open[::-1]]
    rows = [_row(each, at) for each in ordered]
    headings = tuple(each.replace("BEGAN", f"BEGAN ({at.astimezone():%Z})") for each in HEADINGS)
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    room = max(SHORTEST_SUMMARY, shutil.get_terminal_size().columns - sum(widths) - 2 * len(widths))

    def line(cells: tuple[str, ...], summary: str) -> str:
        shown = f"{summary[: room - 3]}..." if sys.stdout.isatty() and len(summary) > room else summary
        return "  ".join([*(cell.ljust(width) for cell, width in zip(cells, widths, strict=True)), shown])

    say(line(headings, "SUMMARY"), "bold")
    for incident, row in zip(ordered, rows, strict=True):
        say(line(row, incident.summary), COLOURS.get(incident.severity) if incident.state == "open" else "dim")


def _row(incident: Incident, at: datetime) -> tuple[str, ...]:
    began = incidents.began(incident)
    return (
        incident.id,
        incident.ending or "open",
        incident.severity,
        f"{began.astimezone():%m-%d %H:%M:%S}",
        duration((incident.resolved_at or at) - began),
        incident.owner.namespace or "-",
        str(incident.owner),
        incident.kind,
    )
