"""`rayledger alerts`: what was sent, or what would have been."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from rayledger import options
from rayledger.alert_dry_run import AlertDryRun, dry_run_alerts
from rayledger.stores import open_reader
from rayledger.terminal import note, say, say_json
from rayledger_alerter import config_file
from rayledger_alerter.config import Config
from rayledger_alerter.dry_run import SimulatedMessage
from rayledger_alerter.text import describe_owner
from rayledger_core.kube.text import counted, duration
from rayledger_proto.base import Json
from rayledger_query.alerts import Deliveries, deliveries
from rayledger_query.times import TimeRange, readable, rfc3339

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
    with open_reader(server, ledger, installation, context) as reader:
        times = reader.parse_range(since, until)
        if config is None:
            _print_deliveries(deliveries(reader, times, namespaces), as_json)
            return
        result = dry_run_alerts(reader, config, times, namespaces)
        if as_json:
            say_json({"pages": len(result.pages), "messages": [_as_json(each) for each in result.messages]})
        else:
            _print_pages(result, times, config)
        note(*result.notes)


def _print_deliveries(result: Deliveries, as_json: bool) -> None:
    attempts = result.attempts
    if as_json:
        say_json([{"time": rfc3339(time), **attempt.model_dump(mode="json")} for time, attempt in attempts])
        return
    if not attempts:
        note("Nothing was sent in that time. With --alerts FILE, this says what would have been.")
    for time, each in attempts:
        detail = f"  attempt {each.attempt}: {each.error}" if each.error else ""
        what = f"{each.change:<8} {each.alert} {describe_owner(each.owner)}  {each.kind}"
        say(f"{readable(time)}  {each.outcome:<9} to {each.receiver}  {what}{detail}", "red" if each.error else None)


def _as_json(sent: SimulatedMessage) -> Json:
    message = sent.message
    facts = {"time": rfc3339(message.queued_at), "receiver": sent.receiver, "change": message.change}
    return facts | {"pages": sent.pages, "alert": message.alert.model_dump(mode="json")}


def _print_pages(result: AlertDryRun, times: TimeRange, config: Config) -> None:
    span = f"Since {readable(times.since)}" if times.since else "In all"
    span += f" and until {readable(times.until)}" if times.until else ""
    if not result.pages:
        say(f"{span}, this would have paged nobody.")
        return
    say(f"{span}, this would have paged {counted(len(result.pages), 'time')}, for these:", "bold")
    for messages, lasted in result.pages:
        message, alert = messages[0].message, messages[0].message.alert
        to = ", ".join(each.receiver for each in messages)
        outcome = "Still open." if lasted is None else f"Lasted {duration(lasted)}."
        say()
        say(f"{readable(message.queued_at)}  {alert.severity}  {describe_owner(alert.owner)}  {alert.kind}  to {to}")
        say(f"    {alert.summary}")
        say(f"    {'Escalated. ' * (message.change == 'updated')}{outcome}  {alert.why}", "dim")
    counts = Counter(each.receiver for page in result.pages for each in page.messages)
    say()
    say("By receiver: " + ", ".join(f"{each.name} {counts[each.name]}" for each in config.receivers))
