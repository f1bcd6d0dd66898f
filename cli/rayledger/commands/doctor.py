"""`rayledger doctor`."""

import asyncio

import typer

from rayledger import options
from rayledger.doctor import local
from rayledger.doctor.cluster import check_cluster
from rayledger.doctor.findings import CheckResult, Level
from rayledger.doctor.history import check_history
from rayledger.service_flags import with_settings
from rayledger.terminal import Colour, say, say_json
from rayledger_core.reports.timeline.text import counted
from rayledger_runtime.settings import Settings

COLOURS: dict[Level, Colour | None] = {"ok": None, "warning": "yellow", "problem": "red"}


@with_settings
def command(settings: Settings, output: options.Output = options.Format.text, server: options.Server = None) -> None:
    """Check whether `rayledger run` would work with these flags. Changes nothing, and exits 1 on a problem."""
    findings, cluster = asyncio.run(check_cluster(settings))
    store, head = local.store(server, settings)
    findings += [local.nats_server(settings), store, *check_history(head, cluster, settings)]
    problems = sum(finding.level == "problem" for finding in findings)
    if output == options.Format.json:
        about = {"ok": not problems, "mode": settings.mode, "cluster": cluster and cluster.model_dump()}
        say_json(about | {"findings": [each._asdict() for each in findings]})
    else:
        for finding in findings:
            _print(finding)
        say()
        say(f"{counted(problems, 'problem') if problems else 'No problems'} for --mode {settings.mode}.")
    if problems:
        raise typer.Exit(1)


def _print(finding: CheckResult) -> None:
    say(f"{finding.level:<8} {finding.check:<9} {finding.message}", COLOURS[finding.level])
    if finding.remedy:
        say(f"{'':<18} -> {finding.remedy}")
