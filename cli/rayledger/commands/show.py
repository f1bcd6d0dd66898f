"""`rayledger show`."""

from enum import StrEnum
from typing import Annotated

import typer

from rayledger import options
from rayledger.rendering.reliability import note_reliability
from rayledger.stores import open_reader
from rayledger.targets import parse_target
from rayledger.terminal import note, say_json
from rayledger_core.kube.diffs import as_yaml
from rayledger_query.show import NoVersion, object_at
from rayledger_query.times import FORMS, readable
from rayledger_runtime.errors import UserError


class ObjectFormat(StrEnum):
    yaml = "yaml"
    text = "text"
    json = "json"


def command(
    target: Annotated[list[str], typer.Argument(metavar="KIND/NAME", help="Of any kind that is recorded.")],
    at: Annotated[
        str, typer.Option("--at", envvar="RAYLEDGER_AT", metavar="TIME", help=f"{FORMS}.", callback=options.not_empty)
    ] = "now",
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
    uid: options.Uid = None,
    output: Annotated[
        ObjectFormat, typer.Option("--output", "-o", envvar="RAYLEDGER_OUTPUT", help="Text is YAML.")
    ] = ObjectFormat.yaml,
    server: options.Server = None,
    ledger: options.Ledger = None,
    installation: options.Installation = None,
    context: options.Context = None,
) -> None:
    """Print an object as it was, with secrets masked. Exits 1 if it did not exist then."""
    with open_reader(server, ledger, installation, context) as reader:
        named = parse_target(target, namespace, all_namespaces, context, uid)
        result = object_at(reader, named, reader.parse_moment(at, "--at"))
        note(*result.notes)
        note_reliability(result.reliability)
    if isinstance(result.version, NoVersion):
        raise UserError(result.version.problem, result.version.remedy, exit_code=1)
    observed, position, time = result.version
    if result.same_name > 1:
        note(f"{result.same_name} objects have had this name. This is {observed.ref.uid}; --uid picks another.")
    note(f"{observed.ref} as recorded at {readable(time)}, position {position}")
    if observed.omitted:
        note(f"Only its metadata was recorded: {observed.omitted}")
    if output == ObjectFormat.json:
        say_json(observed.body)
    else:
        # YAML escapes control characters itself.
        print(as_yaml(observed.body), end="")
