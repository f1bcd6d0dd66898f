"""`rayledger incidents`."""

import shutil
import sys
from datetime import datetime
from typing import Annotated

import typer

from rayledger import options
from rayledger.explaining import incidents, scope
from rayledger.history import open_history
from rayledger.lookup import find
from rayledger.sight import Trust
from rayledger.terminal import Colour, note, say, say_json
from rayledger_core.diagnosis.text import duration
from rayledger_core.state.coverage import doubted
from rayledger_proto.incidents import Incident
from rayledger_query.ledger import Head

HEADINGS = ("ID", "STATE", "SEVERITY", "BEGAN", "LASTED", "NAMESPACE", "OBJECT", "KIND")
COLOURS: dict[str, Colour] = {"critical": "red", "warning": "yellow"}
SHORTEST_SUMMARY = 40

Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace",
        "-n",
        envvar="RAYLEDGER_NAMESPACE",
        metavar="NAME",
        help="Default: all.",
        callback=options.check_namespace,
    ),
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
    """List past incidents, and then the open ones with the most urgent last.

    Exits 3 if there are none to list, but rayledger cannot see or the ledger is damaged.
    """
    namespaces = options.namespaces(namespace, all_namespaces)
    with open_history(server, ledger, installation, context) as history:
        window = history.window(since, until)
        found = [
            each for each in incidents.recorded(history) if window.overlaps(incidents.began(each), each.resolved_at)
        ]
        if target:
            named = find(history, target, namespace, all_namespaces, context, None)
            found = [each for each in found if incidents.concerns(each, {each.uid for each in named})]
            namespaces = [named[0].namespace] if named[0].namespace else []
        elif namespaces:
            found = [each for each in found if incidents.in_namespaces(each, namespaces)]
        found = [each for each in found if each.state == "open" or not only_open]
        if not found:
            scope.require_record(history, window, [] if target else namespaces)
        present, head = history.present(), history.head()
        past = window.until if window.until and window.until < present else None
        trust = scope.trust(history, namespaces, past)
        for remark in scope.holes(history, window) if since or until else ():
            note(remark)
    if output == options.Format.json:
        trust.note()
        say_json([incidents.as_json(doubted(each, trust.blind)) | trust.as_json() for each in found])
    else:
        trust.say()
        if found:
            say(f"Cluster: {trust.cluster_name}", "dim")
            _print(found, present)
        else:
            say(_none("open incidents" if only_open else "incidents", trust, head))
    if not found and trust.is_doubtful:
        raise typer.Exit(3)


def _none(what: str, trust: Trust, head: Head) -> str:
    whose = f" that {head.user} may read" if head.kinds is not None else ""
    where = f"in cluster {trust.cluster_name}" if trust.cluster else "in this ledger, whose cluster is not recorded"
    return (
        f"No {what}{whose} are known {where}, but there may be some."
        if trust.is_doubtful
        else f"No {what}{whose} {where}."
    )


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
