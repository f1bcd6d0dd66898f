"""`rayledger keys`"""

import asyncio
import re
from typing import Annotated

import typer

from rayledger import keys, options
from rayledger.terminal import say
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import Kube


def command(
    namespace: Annotated[str, typer.Option("--namespace", "-n", metavar="NAME", help="The release's namespace.")],
    passwords: Annotated[
        str | None, typer.Option(metavar="SECRET", help="A Secret that is to hold a password under each --key.")
    ] = None,
    key: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Repeat it for each key.")] = None,
    certificate: Annotated[
        str | None, typer.Option(metavar="SECRET", help="A Secret that is to hold a certificate for each --host.")
    ] = None,
    host: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Repeat it for each DNS name.")] = None,
    context: options.Context = None,
) -> None:
    """Make the chart's Secrets, or the keys that they lack. The chart runs this in a Job. No value is ever changed."""
    if bool(passwords) != bool(key) or bool(certificate) != bool(host) or not (passwords or certificate):
        raise UserError("pass --passwords with --key, or --certificate with --host, or both")
    for name in (namespace, *filter(None, (passwords, certificate)), *(key or ()), *(host or ())):
        if not all(re.fullmatch(r"[-a-z0-9]+", part) for part in name.split(".")):
            raise UserError(f"{name!r} is not a name: one has lower-case letters, digits, hyphens and inner dots")
    wanted = [(passwords, keys.passwords(key or ())), (certificate, keys.certificate(host or ()))]

    async def make() -> None:
        async with Kube.connect(context) as kube:
            for name, missing in wanted:
                if name:
                    added = await keys.complete(kube, namespace, name, missing)
                    say(f"secret/{name}: " + (f"made {', '.join(added)}" if added else "complete, and left as it is"))

    asyncio.run(make())
