"""Gives a command its arguments, or prints its help."""

from collections.abc import Callable
from typing import Any

import typer
from typer.core import TyperArgument, TyperCommand


class _Command(TyperCommand):
    """Typer's own help shows an argument's Python type, and has `KIND/NAME` repeat because it may be two words."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(metavar for metavar, _ in self._arguments())]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        flags = (each.get_help_record(ctx) for each in self.get_params(ctx) if not isinstance(each, TyperArgument))
        for title, rows in (("Arguments", self._arguments()), ("Options", list(filter(None, flags)))):
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def _arguments(self) -> list[tuple[str, str]]:
        return [(each.metavar or "", each.help or "") for each in self.params if isinstance(each, TyperArgument)]


def call(command: Callable[..., None], name: str, arguments: list[str]) -> None:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command(cls=_Command, context_settings={"help_option_names": ["-h", "--help"]})(command)
    app(arguments, prog_name=f"rayledger {name}")
