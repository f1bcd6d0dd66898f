"""`rayledger plan`."""

import asyncio
from typing import Annotated

import typer

from rayledger import options
from rayledger.planning import page
from rayledger.planning.inventory import survey
from rayledger.service_flags import with_settings
from rayledger.terminal import say_json
from rayledger_runtime.settings import Settings

Everything = Annotated[bool, typer.Option("--all", help="Also list the marks, status and Secrets to be written.")]


@with_settings
def command(settings: Settings, output: options.Output = options.Format.text, everything: Everything = False) -> None:
    """Say what `run --mode manage` would change if it took over now, with these flags.

    Changes nothing. Exits 1 on a blocker: an unsupported or invalid field, or a pending upgrade.
    """
    report = asyncio.run(survey(settings))
    if output == options.Format.json:
        say_json(page.as_json(report))
    else:
        page.show(report, everything=everything)
    if report.counts["blocker"]:
        raise typer.Exit(1)
