"""The flags that the reading commands share."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from rayledger_query.times import FORMS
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


def not_empty(parameter: typer.CallbackParam, value: Any) -> Any:
    """A callback. Left alone, an empty flag or variable would count as not given, and widen or change the target."""
    given = os.environ.get(str(parameter.envvar)) if value is None else value
    if isinstance(given, str) and not given.strip():
        variable = f" ({parameter.envvar})" if parameter.envvar else ""
        raise UserError(f"{parameter.opts[0]}{variable} is empty", "give it a value, or leave it out")
    return value


def check_namespace(context: typer.Context, value: str | None) -> str | None:
    """The callback of -n."""
    given = os.environ.get("RAYLEDGER_NAMESPACE") if value is None else value
    return ",".join(namespaces(given, context.params.get("all_namespaces", False))) or None


def namespace_option(help: str, metavar: str = "NAME") -> object:
    return typer.Option(
        "--namespace", "-n", envvar="RAYLEDGER_NAMESPACE", callback=check_namespace, metavar=metavar, help=help
    )


Server = Annotated[
    str | None,
    typer.Option(
        "--server",
        envvar="RAYLEDGER_SERVER",
        callback=not_empty,
        metavar="URL",
        help="A running store. Default: this machine's, or the cluster's.",
    ),
]
Ledger = Annotated[
    Path | None,
    typer.Option(
        "--ledger",
        envvar="RAYLEDGER_LEDGER",
        callback=not_empty,
        metavar="FILE",
        help="Read an export or a SQLite ledger.",
    ),
]
Installation = Annotated[
    str | None,
    typer.Option(
        "--installation",
        envvar="RAYLEDGER_INSTALLATION",
        callback=not_empty,
        metavar="NAME",
        help="Where several share a database.",
    ),
]
Namespace = Annotated[str | None, namespace_option("Needed only if the name is in several.")]
AllNamespaces = Annotated[
    bool,
    typer.Option(
        "--all-namespaces", "-A", envvar="RAYLEDGER_ALL_NAMESPACES", is_eager=True, help="Look in every namespace."
    ),
]
Context = Annotated[
    str | None,
    typer.Option(
        "--context",
        envvar="RAYLEDGER_CONTEXT",
        callback=not_empty,
        metavar="NAME",
        help="The kubeconfig context whose store to ask, and whose namespace to prefer.",
    ),
]
Uid = Annotated[
    str | None,
    typer.Option(
        "--uid",
        envvar="RAYLEDGER_UID",
        callback=not_empty,
        metavar="UID",
        help="Picks one of the objects that have had this name.",
    ),
]
Since = Annotated[
    str | None, typer.Option("--since", envvar="RAYLEDGER_SINCE", callback=not_empty, metavar="TIME", help=f"{FORMS}.")
]
Until = Annotated[
    str | None,
    typer.Option("--until", envvar="RAYLEDGER_UNTIL", callback=not_empty, metavar="TIME", help="Like --since."),
]
Output = Annotated[Format, typer.Option("--output", "-o", envvar="RAYLEDGER_OUTPUT", help="How to print the answer.")]
