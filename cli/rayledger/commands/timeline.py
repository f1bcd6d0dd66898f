"""`rayledger timeline`."""

from typing import Annotated

import typer

from rayledger import options
from rayledger.explaining import scope
from rayledger.history import LedgerReader, Window, open_history
from rayledger.lookup import find
from rayledger.narration import entries_of
from rayledger.terminal import Colour, note, say, say_json
from rayledger_core.reports.timeline import Entry, Tone, fold, with_gaps
from rayledger_proto.base import Json
from rayledger_query.ledger import Head, RecordedObject
from rayledger_query.times import readable, rfc3339, zone

STYLES: dict[Tone, tuple[str, Colour | None]] = {
    "routine": (" ", "dim"),
    "change": (" ", None),
    "trouble": ("!", "red"),
    "recovery": ("+", "green"),
}
WIDEST_NAME = 48
A_SCREEN = 20
"""After more entries than this, a warning at the top may have scrolled away."""


def command(
    target: Annotated[list[str], typer.Argument(metavar="KIND/NAME", help="Such as rayservice/chat.")],
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
    uid: options.Uid = None,
    since: options.Since = None,
    until: options.Until = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", envvar="RAYLEDGER_VERBOSE", help="Show every entry, with its position.")
    ] = False,
    output: options.Output = options.Format.text,
    server: options.Server = None,
    ledger: options.Ledger = None,
    installation: options.Installation = None,
    context: options.Context = None,
) -> None:
    """Tell an object's history with its children's, deleted ones too."""
    with open_history(server, ledger, installation, context) as history:
        window = history.window(since, until)
        roots = find(history, target, namespace, all_namespaces, context, uid)
        stories = [(root, _entries(history, root, window)) for root in roots]
        _note_limits(history.head(), roots, window)
        if not any(entries for _, entries in stories):
            scope.require_record(history, window, [])
        past = window.until if window.until and window.until < history.present() else None
        trust = scope.trust(history, [roots[-1].namespace], past)
    stories = [(root, shown) for root, entries in stories if (shown := entries if verbose else fold(entries))]
    if output == options.Format.json:
        trust.note()
        say_json([_as_json(entry, root) | trust.as_json() for root, entries in stories for entry in entries])
        return
    trust.say()
    if not stories:
        whose = f"{roots[-1].ref} (cluster {trust.cluster_name})"
        note(f"Nothing of note is recorded of {whose} in that time; widen --since and --until, or add --verbose.")
    for index, (root, entries) in enumerate(stories):
        if index:
            say()
        _print(root, entries, verbose, trust.cluster_name)
    if stories and trust.is_doubtful and sum(len(entries) for _, entries in stories) > A_SCREEN:
        trust.say()


def _note_limits(head: Head, roots: list[RecordedObject], window: Window) -> None:
    if (head.lag or 0) > 100:
        note(f"The store is {head.lag} events behind, so the latest are not shown.")
    whole = head.whole_since
    if whole and roots[0].first_seen < whole and window.overlaps(roots[0].first_seen, whole):
        note(f"Of the time before {readable(whole)}, only incidents' evidence is kept.")


def _entries(history: LedgerReader, root: RecordedObject, window: Window) -> list[Entry]:
    if window.until and root.first_seen > window.until:
        return []
    life = Window(root.first_seen, root.gone_at)
    gaps = [
        (position, gap) for position, gap in history.gaps_and_silence(window) if life.overlaps(gap.since, gap.until)
    ]
    return with_gaps(entries_of(history, root, window), gaps)


def _as_json(entry: Entry, root: RecordedObject) -> Json:
    return {
        "time": rfc3339(entry.time),
        "position": str(entry.position),
        "object": entry.object and str(entry.object),
        "namespace": entry.object and entry.object.namespace,
        "uid": entry.object and entry.object.uid,
        "root_uid": root.uid,
        "kind": entry.kind,
        "tone": entry.tone,
        "text": entry.text,
        "outcome": entry.outcome,
        "count": entry.count,
        "noticed": entry.noticed,
    }


def _print(root: RecordedObject, entries: list[Entry], positions: bool, cluster: str) -> None:
    home = f" -n {root.namespace}" if root.namespace else ""
    end = f", gone since {readable(root.gone_at)}" if root.gone_at else ""
    say(f"{root.ref}{home}   cluster {cluster}   uid {root.uid}{end}", "bold")
    width = min(WIDEST_NAME, max(len(str(entry.object or "")) for entry in entries))
    day = ""
    for entry in entries:
        local = entry.time.astimezone()
        if day != (day := f"{local:%Y-%m-%d}, times in {zone(local)}"):
            say(day, "dim")
        mark, colour = STYLES[entry.tone]
        position = f"{entry.position!s:<23} " if positions else ""
        say(f"{local:%H:%M:%S} {position}{mark} {entry.object or ''!s:<{width}}  {entry.text}", colour)
