"""Whether the ledger covers what was asked about. Where it does not, finding nothing means nothing."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from rayledger.history import LedgerReader, Window
from rayledger.sight import Trust
from rayledger.terminal import plain
from rayledger_query.ledger import ObjectQuery
from rayledger_query.times import readable
from rayledger_runtime.errors import UserError

GAPS_SHOWN = 3


def require_record(history: LedgerReader, window: Window, namespaces: list[str]) -> None:
    beginning = history.beginning()
    if beginning is None and not history.live:
        raise UserError("the ledger holds no events; check --ledger and --installation")
    if beginning and window.until and window.until < beginning:
        raise UserError(f"the record begins after that time, at {readable(beginning)}")
    for namespace in namespaces:
        if problem := _unknown(history, namespace):
            raise UserError(plain(f"the ledger shows nothing of the namespace {namespace}: {problem}"))


def _unknown(history: LedgerReader, namespace: str) -> str:
    head, (began, ended) = history.head(), history.coverage()
    if head.namespaces is not None and namespace not in head.namespaces:
        return "you may not read it"
    if head.export and head.export.scope.namespaces and namespace not in head.export.scope.namespaces:
        return f"the export holds only {', '.join(head.export.scope.namespaces)}"
    if began and began.namespaces:
        return "" if namespace in began.namespaces else f"rayledger watches only {', '.join(began.namespaces)}"
    lists_namespaces = ended and ended.counts.get("Namespace") and head.may_read("Namespace", "") and not head.export
    traces = ObjectQuery(kind="Namespace", name=namespace), ObjectQuery(namespace=namespace, limit=1)
    if lists_namespaces and not any(next(history.objects(each), None) for each in traces):
        return "the cluster has none of that name"
    return ""


def trust(history: LedgerReader, namespaces: list[str], at: datetime | None) -> Trust:
    """Of an answer about these namespaces, or about all. It names those that rayledger should watch and cannot."""
    lost = {name: reason for name, reason in history.coverage(at).lost.items() if not namespaces or name in namespaces}
    return replace(history.trust(at), lost=lost)


def holes(history: LedgerReader, window: Window) -> Iterator[str]:
    if (beginning := history.beginning()) and window.since and window.since < beginning and not history.sight.ended:
        yield f"The record begins only at {readable(beginning)}."
    closed = [(gap, gap.until) for _, gap in history.gaps(window) if gap.until]
    for gap, until in closed[-GAPS_SHOWN:]:
        yield f"Incidents from {readable(gap.since)} to {readable(until)} may be missing: {gap.message}"
