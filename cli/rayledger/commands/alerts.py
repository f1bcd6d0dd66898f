"""`rayledger alerts`: what was sent, or what would have been."""

from collections import Counter, defaultdict
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated

import typer

from rayledger import options
from rayledger.history import LedgerReader, Window, open_history
from rayledger.terminal import note, say, say_json
from rayledger_alerter import config_file
from rayledger_alerter.config import Config
from rayledger_alerter.dry_run import SimulatedMessage, simulate_alerts
from rayledger_alerter.records import BLIND
from rayledger_alerter.routing import routes_of
from rayledger_alerter.text import describe_owner
from rayledger_core.reports.timeline.text import counted, duration
from rayledger_proto.base import Json, Ref
from rayledger_proto.deliveries import DeliveryAttempted
from rayledger_proto.envelope import Stored
from rayledger_proto.incidents import IncidentChanged
from rayledger_query.ledger import EventQuery
from rayledger_query.times import readable, rfc3339
from rayledger_runtime.clock import now

FILE_HELP = "A dry run: what this receivers file would have sent. Sends nothing, and needs none of its secrets."
CHECK_HELP = "Only check the file and its secrets, as the alerter does when it starts."
NO_HEARTBEAT = (
    "Warning: it has no `heartbeat`. If rayledger itself stops, nobody is told, and after an hour Alertmanager takes "
    "its open alerts for resolved. Point `heartbeat.url` or `heartbeat.to` at a dead man's switch."
)


def command(
    alerts: Annotated[Path | None, typer.Option("--alerts", "-f", metavar="FILE", help=FILE_HELP)] = None,
    check: Annotated[bool, typer.Option("--check", help=CHECK_HELP)] = False,
    since: options.Since = "7d",
    until: options.Until = None,
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace",
            "-n",
            envvar="RAYLEDGER_NAMESPACE",
            metavar="NAMES",
            help="Separated by commas. Default: all.",
            callback=options.check_namespace,
        ),
    ] = None,
    all_namespaces: options.AllNamespaces = False,
    output: options.Output = options.Format.text,
    server: options.Server = None,
    ledger: options.Ledger = None,
    installation: options.Installation = None,
    context: options.Context = None,
) -> None:
    """List the deliveries and failures in the ledger or, with --alerts, what a receivers file would have sent."""
    if check and not alerts:
        raise typer.BadParameter("name the file with --alerts", param_hint="--check")
    config = config_file.load(alerts, context or "", secrets=check) if alerts else None
    if check and config:
        say(f"The file is sound. Its receivers: {', '.join(each.name for each in config.receivers) or 'none'}.")
        if config.heartbeat is None:
            note(NO_HEARTBEAT)
        return
    namespaces, as_json = options.namespaces(namespace, all_namespaces), output == options.Format.json
    with open_history(server, ledger, installation, context) as history:
        window = history.window(since, until)
        if config:
            _dry_run(history, window, config, namespaces, as_json)
        else:
            _deliveries(history, window, namespaces, as_json)


def _within(owner: Ref, namespaces: list[str]) -> bool:
    return not namespaces or owner.namespace in (*namespaces, "")


def _deliveries(history: LedgerReader, window: Window, namespaces: list[str], as_json: bool) -> None:
    events = history.events(EventQuery(topic=DeliveryAttempted.topic, since=window.since, until=window.until))
    attempts = [
        (stored.event.time, data)
        for stored in events
        if isinstance(data := stored.event.data, DeliveryAttempted) and _within(data.owner, namespaces)
    ]
    if as_json:
        say_json([{"time": rfc3339(time), **attempt.model_dump(mode="json")} for time, attempt in attempts])
        return
    if not attempts:
        note("Nothing was sent in that time. With --alerts FILE, this says what would have been.")
    for time, each in attempts:
        detail = f"  attempt {each.attempt}: {each.error}" if each.error else ""
        what = f"{each.change:<8} {each.alert} {describe_owner(each.owner)}  {each.kind}"
        say(f"{readable(time)}  {each.outcome:<9} to {each.receiver}  {what}{detail}", "red" if each.error else None)


def _dry_run(history: LedgerReader, window: Window, config: Config, namespaces: list[str], as_json: bool) -> None:
    # From the start, so that what was already firing is not counted as a page.
    events = list(history.events(EventQuery(topic=IncidentChanged.topic, until=window.until)))
    head, gaps = history.head(), [gap for _, gap in history.gaps(Window(None, window.until))]
    config, until = config.naming(head.cluster, head.installation), window.until or now() + config.wait
    sent = [
        each
        for each in simulate_alerts(events, config, until, gaps, head.installation)
        if window.overlaps(each.message.queued_at, each.message.queued_at)
        and _within(each.message.alert.owner, namespaces)
    ]
    pages: defaultdict[tuple[datetime, str], list[SimulatedMessage]] = defaultdict(list)
    for each in (each for each in sent if each.pages):
        pages[each.message.queued_at, each.message.alert.id].append(each)
    if as_json:
        say_json({"pages": len(pages), "messages": [_as_json(each) for each in sent]})
    else:
        _print_pages(list(pages.values()), sent, window, config)
    _note_idle_routes(events, config)
    _note_blind_spots(history, window)


def _as_json(sent: SimulatedMessage) -> Json:
    message = sent.message
    facts = {"time": rfc3339(message.queued_at), "receiver": sent.receiver, "change": message.change}
    return facts | {"pages": sent.pages, "alert": message.alert.model_dump(mode="json")}


def _print_pages(
    pages: list[list[SimulatedMessage]], sent: list[SimulatedMessage], window: Window, config: Config
) -> None:
    span = f"Since {readable(window.since)}" if window.since else "In all"
    span += f" and until {readable(window.until)}" if window.until else ""
    if not pages:
        say(f"{span}, this would have paged nobody.")
        return
    say(f"{span}, this would have paged {counted(len(pages), 'time')}, for these:", "bold")
    for page in pages:
        message, alert = page[0].message, page[0].message.alert
        told = ", ".join(each.receiver for each in page)
        say()
        say(f"{readable(message.queued_at)}  {alert.severity}  {describe_owner(alert.owner)}  {alert.kind}  to {told}")
        say(f"    {alert.summary}")
        say(f"    {'Escalated. ' * (message.change == 'updated')}{_outcome(page[0], sent)}  {alert.why}", "dim")
    counts = Counter(each.receiver for page in pages for each in page)
    say()
    say("By receiver: " + ", ".join(f"{each.name} {counts[each.name]}" for each in config.receivers))


def _outcome(page: SimulatedMessage, sent: list[SimulatedMessage]) -> str:
    for each in sent:
        message, alert = each.message, each.message.alert
        same = (each.receiver, alert.id) == (page.receiver, page.message.alert.id)
        if same and message.change == "resolved" and message.queued_at >= page.message.queued_at:
            return f"Lasted {duration((alert.ended_at or message.queued_at) - alert.since)}."
    return "Still open."


def _note_idle_routes(events: list[Stored], config: Config) -> None:
    """A misspelt namespace or label looks just like a quiet week."""
    incidents = [data.incident for stored in events if isinstance(data := stored.event.data, IncidentChanged)]
    used = {index for incident in incidents for index in routes_of(incident, config.routes)}
    used |= {index for index, route in enumerate(config.routes) if route.kind == [BLIND]}
    if incidents and (idle := [f"routes[{index}]" for index in range(len(config.routes)) if index not in used]):
        note(f"No recorded incident matches {', '.join(idle)}.")


def _note_blind_spots(history: LedgerReader, window: Window) -> None:
    first = next(history.events(EventQuery(limit=1)), None)
    if first is None:
        note("The ledger is empty.")
    elif window.since and first.event.time - window.since > timedelta(minutes=1):
        note(f"The ledger only goes back to {readable(first.event.time)}.")
    if gaps := history.gaps(window):
        note(f"It has {counted(len(gaps), 'gap')} in that time, in which incidents may have been missed.")
