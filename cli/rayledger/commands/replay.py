"""`rayledger replay`."""

from datetime import timedelta
from typing import Annotated

import typer

from rayledger import options
from rayledger.history import LedgerReader, Window, open_history
from rayledger.lookup import find
from rayledger.terminal import Colour, note, say, say_json
from rayledger_core.engine.replay import Difference, Replayer, ReplayReport
from rayledger_core.reports.timeline.text import counted
from rayledger_core.state.objects import OWNER_KINDS
from rayledger_proto.base import Basis, Json
from rayledger_query.incident_evidence import cases
from rayledger_query.ledger import EventQuery, ObjectQuery, RecordedObject
from rayledger_query.narrowed_replay import NarrowedReplayer
from rayledger_query.times import readable, rfc3339
from rayledger_runtime.errors import UserError

SHOWN = 10
DIFF_COLOURS: dict[str, Colour] = {"-": "red", "+": "green", "@": "dim"}
CLOCK_SLACK = timedelta(minutes=1)


def command(
    target: Annotated[
        list[str] | None, typer.Argument(metavar="[KIND/NAME]", help="Compare only this object and its children.")
    ] = None,
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
    uid: options.Uid = None,
    since: options.Since = None,
    until: options.Until = None,
    output: options.Output = options.Format.text,
    server: options.Server = None,
    ledger: options.Ledger = None,
    installation: options.Installation = None,
    context: options.Context = None,
) -> None:
    """Run today's code over history. Exits 0 if it decides the same, 1 if not, 3 if nothing could be compared."""
    with open_history(server, ledger, installation, context, whole=True) as history:
        window, only = history.window(since, until), None
        if target:
            only = _owners_among(history, find(history, target, namespace, all_namespaces, context, uid))
        elif namespace and not all_namespaces:
            only = _owners_in(history, namespace)
        report = _replay(history, only, window)
    if output == options.Format.json:
        say_json(_as_json(report))
    if report.unusable:
        raise UserError(f"cannot replay: {report.unusable}", exit_code=3)
    if output == options.Format.text:
        _print(report)
    if report.differences:
        raise typer.Exit(1)


def _owners_among(history: LedgerReader, roots: list[RecordedObject]) -> set[str]:
    if roots[0].kind not in OWNER_KINDS:
        raise UserError(f"decisions are made for a {', a '.join(OWNER_KINDS)}; name the one that owns this object")
    return {member.uid for root in roots for member in history.objects(ObjectQuery(family=root.uid))}


def _owners_in(history: LedgerReader, namespaces: str) -> set[str]:
    queries = [
        ObjectQuery(kind=kind, namespace=each) for kind in OWNER_KINDS for each in options.namespaces(namespaces)
    ]
    if not (owners := {owner.uid for query in queries for owner in history.objects(query)}):
        raise UserError(f"the ledger has no Ray object in the namespace {namespaces!r}; check -n")
    return owners


def _replay(history: LedgerReader, only: set[str] | None, window: Window) -> ReplayReport:
    start = history.snapshot(window.since, checkpoint=True) if window.since else None
    replayer, head = _replayer(history, only, window), history.head()
    # Up to the present head, or a busy store could keep this going for ever.
    for stored in history.events(EventQuery(first=start.began if start else None, last=head.position)):
        # Asking the store for a range of times would leave holes, since publishers' clocks differ.
        basis = getattr(stored.event.data, "basis", None)
        if window.until and isinstance(basis, Basis) and basis.now > window.until + CLOCK_SLACK:
            break
        replayer.feed(stored)
    # An export may end before the ledger that it was taken from did.
    report = replayer.finish(min(head.seen_at, history.present()) if head.seen_at else None)
    if history.damaged and not report.differences:
        report.unusable = "some of the ledger's events are damaged; leave their time out with --since or --until"
    return report


def _replayer(history: LedgerReader, only: set[str] | None, window: Window) -> Replayer:
    export = history.head().export
    if export is None or not export.scope.namespaces:
        return Replayer(only, window.since, window.until)
    recorded = [case.incident for case in cases(history.source).values()]
    if any(incident.shared for incident in recorded):
        note("This export lacks other namespaces, so incidents are not compared while one that they share lasts.")
    return NarrowedReplayer(only, window.since, window.until, recorded)


def _as_json(report: ReplayReport) -> Json:
    return {
        "decisions": report.decisions,
        "incidents": report.incidents,
        "differences": len(report.differences),
        "skipped": report.skipped,
        "unusable": report.unusable or None,
        "details": [
            {
                "object": each.subject and str(each.subject),
                "namespace": each.subject and each.subject.namespace,
                "position": str(each.position),
                "time": rfc3339(each.now),
                "diff": each.diff,
            }
            for each in report.differences
        ],
    }


def _print(report: ReplayReport) -> None:
    for difference in report.differences[:SHOWN]:
        _print_difference(difference)
    if len(report.differences) > SHOWN:
        note(f"{len(report.differences) - SHOWN} more are not shown; -o json has them all.")
    compared = f"Replayed {counted(report.decisions, 'decision')} and {counted(report.incidents, 'incident change')}"
    if report.differences:
        say(f"{compared}: {counted(len(report.differences), 'difference')}.", "red")
    else:
        say(f"{compared}: no differences.", "green")
    if report.skipped:
        say(f"Skipped {report.skipped}, whose inputs are not all in the ledger.", "yellow")


def _print_difference(difference: Difference) -> None:
    subject = difference.subject
    who = f"{subject} -n {subject.namespace}" if subject and subject.namespace else subject or "The installation"
    say(f"{who} at {readable(difference.now)}, position {difference.position}", "bold")
    for line in difference.diff.split("\n"):
        say(line, DIFF_COLOURS.get(line[:1]))
    say()
