"""The flags that the reading commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from rayledger.times import FORMS
from rayledger_runtime.errors import UserError
from rayledger_runtime.selectors import split_names


class Format(StrEnum):
    text = "text"
    json = "json"


def namespaces(value: str | None, everywhere: bool = False) -> list[str]:
    """The names in -n, which may be `a,b`. No names means all namespaces."""
    if value is None or everywhere:
        return []
    try:
        return split_names([value], "namespace")
    except ValueError as error:
        raise UserError(f"--namespace (RAYLEDGER_NAMESPACE): {error}") from None


Server = Annotated[
    str | None,
    typer.Option(
        "--server",
        envvar="RAYLEDGER_SERVER",
        metavar="URL",
        help="A running store. Default: this machine's, or the cluster's.",
    ),
]
Ledger = Annotated[
    Path | None,
    typer.Option("--ledger", envvar="RAYLEDGER_LEDGER", metavar="FILE", help="Read an export or a SQLite ledger."),
]
Installation = Annotated[
    str | None,
    typer.Option(
        "--installation", envvar="RAYLEDGER_INSTALLATION", metavar="NAME", help="Where several share a database."
    ),
]
Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace", "-n", envvar="RAYLEDGER_NAMESPACE", metavar="NAME", help="Needed only if the name is in several."
    ),
]
AllNamespaces = Annotated[
    bool, typer.Option("--all-namespaces", "-A", envvar="RAYLEDGER_ALL_NAMESPACES", help="Look in every namespace.")
]
Context = Annotated[
    str | None,
    typer.Option(
        "--context",
        envvar="RAYLEDGER_CONTEXT",
        metavar="NAME",
        help="The kubeconfig context whose store to ask, and whose namespace to prefer.",
    ),
]
Uid = Annotated[
    str | None,
    typer.Option(
        "--uid", envvar="RAYLEDGER_UID", metavar="UID", help="Picks one of the objects that have had this name."
    ),
]
Since = Annotated[str | None, typer.Option("--since", envvar="RAYLEDGER_SINCE", metavar="TIME", help=f"{FORMS}.")]
Until = Annotated[str | None, typer.Option("--until", envvar="RAYLEDGER_UNTIL", metavar="TIME", help="Like --since.")]
Output = Annotated[Format, typer.Option("--output", "-o", envvar="RAYLEDGER_OUTPUT", help="How to print the answer.")]
