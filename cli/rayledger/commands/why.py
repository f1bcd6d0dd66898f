"""`rayledger why`."""

from typing import Annotated

import typer

from rayledger import options
from rayledger.explaining import answers, incidents, page
from rayledger.explaining.answers import Answer
from rayledger.history import open_history
from rayledger.lookup import default_namespace, find
from rayledger.terminal import note, say_json
from rayledger_proto.base import Json
from rayledger_query.http_ledger import NoStore
from rayledger_query.times import FORMS, rfc3339

At = Annotated[
    str | None,
    typer.Option("--at", envvar="RAYLEDGER_AT", metavar="TIME", help=f"{FORMS}.", callback=options.not_empty),
]
CaptureLogs = Annotated[
    bool,
    typer.Option("--capture-logs", envvar="RAYLEDGER_CAPTURE_LOGS", help="With no store: read dying containers' logs."),
]
ReadTokens = Annotated[
    bool, typer.Option("--read-tokens", envvar="RAYLEDGER_READ_TOKENS", help="With no store: read Ray's token Secrets.")
]


def command(
    target: Annotated[
        list[str], typer.Argument(metavar="KIND/NAME | ID", help="An object, or the start of an incident's id.")
    ],
    at: At = None,
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
    uid: options.Uid = None,
    output: options.Output = options.Format.text,
    server: options.Server = None,
    ledger: options.Ledger = None,
    installation: options.Installation = None,
    context: options.Context = None,
    capture_logs: CaptureLogs = False,
    read_tokens: ReadTokens = False,
) -> None:
    """Explain an object or an incident: impact, cause, what to do. With no store, look at the cluster once."""
    by_id = len(target) == 1 and "/" not in target[0]
    try:
        with open_history(server, ledger, installation, context) as history:
            moment = history.moment(at, "--at") if at is not None else None
            if by_id:
                answer = answers.about_incident(history, target[0], moment)
            else:
                answer = answers.about_object(
                    history, find(history, target, namespace, all_namespaces, context, uid), moment
                )
    except NoStore as absence:
        # A store that was named and is away is news, and only a store knows the past.
        if server or by_id or at is not None or uid:
            raise
        if absence.expected:
            note(f"No history: {absence}.")
        home = None if all_namespaces else namespace or default_namespace(context)
        # The Kubernetes client is slow to load, and is not needed when there is a store.
        from rayledger.explaining.one_shot import glance

        answer = glance(target, home, context, capture_logs, read_tokens)
    if output == options.Format.json:
        told = incidents.as_json(answer.told[0]) | {"gaps": answer.gaps} if by_id else _as_json(answer)
        say_json(told | answer.trust.as_json())
    else:
        page.show(answer)


def _as_json(answer: Answer) -> Json:
    condition = answer.condition
    return {
        "object": str(answer.about),
        "namespace": answer.about.namespace,
        "uid": answer.about.uid,
        "at": rfc3339(answer.at),
        "history": answer.has_history,
        "state": condition and condition.word.lower(),
        "facts": [incidents.claim_as_json(each) for each in condition.facts] if condition else [],
        "not_allowed": list(condition.not_allowed) if condition else [],
        "gaps": answer.gaps,
        "incidents": [incidents.as_json(each) for each in answer.told if each.state == "open"],
        "earlier": [incidents.as_json(each) for each in (*answer.told, *answer.others) if each.state == "resolved"],
    }
