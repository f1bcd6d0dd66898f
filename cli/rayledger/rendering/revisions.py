"""A RayService's revisions, as a table, one in full, or JSON."""

from collections.abc import Iterator, Sequence

from rayledger.rendering.reliability import reliability_json, say_warnings
from rayledger.rollout.history import History
from rayledger.terminal import Colour, say
from rayledger_core.kube.diffs import Change, as_yaml
from rayledger_core.kube.text import brief, sentence
from rayledger_core.ray.spec_changes import summarize_change, without_digests
from rayledger_core.reports.revisions import RevisionReport
from rayledger_proto.base import Json
from rayledger_query.times import readable
from rayledger_runtime.clock import now

CHANGES_LISTED = 3
LABEL_WIDTH = 11
INDENT = " " * len("REVISION  ")


def print_history(history: History) -> None:
    _print_title(history)
    if not history.revisions:
        say("It has no revision yet.")
        return
    headings = ("REVISION", f"STARTED ({now().astimezone():%Z})", "BY", "RESULT", "REQUESTS")
    rows = [_row(history, each) for each in history.revisions]
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]

    def line(cells: Sequence[str]) -> str:
        return "  ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True)).rstrip()

    say(line(headings), "bold")
    for report, row in zip(history.revisions, rows, strict=True):
        say(line(row), _colour(history, report))
        changes = _changes(report)
        more = [f"and {len(changes) - CHANGES_LISTED} more changes"] if changes[CHANGES_LISTED + 1 :] else []
        for text in (*_causes(report), *(changes[:CHANGES_LISTED] + more if more else changes), *_failure(report)):
            say(f"{INDENT}{text}")


def _print_title(history: History) -> None:
    cluster = f"   cluster {history.reliability.cluster_name}" if history.reliability else ""
    if history.reliability:
        say_warnings(history.reliability)
    say(f"rayservice/{history.name} -n {history.namespace}{cluster}", "bold")


def _row(history: History, report: RevisionReport) -> tuple[str, ...]:
    started = f"{report.started_at.astimezone():%m-%d %H:%M:%S}"
    return (
        str(report.number or "-"),
        f"by {started}" if report.found else started,
        brief(report.manager, 48) or "-",
        _result(history, report),
        str(report.requests) if report.requests and report.requests.total else "-",
    )


def _result(history: History, report: RevisionReport) -> str:
    serves = report is history.serving and not report.outcome.startswith("serving")
    return f"{report.outcome}, serving" if serves else report.outcome


def _colour(history: History, report: RevisionReport) -> Colour | None:
    return "red" if report.failure else "green" if report is history.serving else None


def _causes(report: RevisionReport) -> Iterator[str]:
    if report.retry_of:
        yield f"A retry of revision {report.retry_of}."
    elif report.change_cause:
        yield f"Cause: {brief(report.change_cause)}"


def _changes(report: RevisionReport) -> list[str]:
    if report.changes is None:
        return [f"{path} changed" for path in report.changed]
    return [summarize_change(each) for each in report.changes]


def _failure(report: RevisionReport) -> Iterator[str]:
    if report.failure:
        yield sentence(report.failure)
    if report.error:
        yield f"> {brief(report.error)}"


def print_changes(changes: Sequence[Change]) -> None:
    for change in changes:
        say(f"  {summarize_change(change)}")


def print_revision(history: History, report: RevisionReport) -> None:
    _print_title(history)
    times = {
        "First seen" if report.found else "Started": report.started_at,
        "Serving": report.serving_at,
        "Passed": report.passed_at,
        "Failed": report.failed_at,
        "Taken back": report.restored_at,
        "Replaced": report.ended_at,
    }
    fields = {
        "Revision": [f"{report.number}, {_result(history, report)}", *_causes(report), *_failure(report)],
        "By": [report.manager],
        **{label: [readable(time)] for label, time in times.items() if time},
        "Requests": [str(report.requests or "")],
        "Clusters": [", ".join(report.clusters)],
        "Traffic": [f"{each.time.astimezone():%m-%d %H:%M:%S} {each.percent:>3}%" for each in report.shares],
        "Changes": _changes(report),
    }
    for label, lines in fields.items():
        for index, text in enumerate(filter(None, lines)):
            say(f"{'' if index else label:<{LABEL_WIDTH}} {text}")
    if spec := history.specs.get(report.number or 0):
        say("Spec, with secrets masked")
        for text in as_yaml(without_digests(spec)).splitlines():
            say(f"  {text}")


def change_json(change: Change) -> Json:
    return dict(without_digests(change._asdict()))


def history_json(history: History, chosen: RevisionReport | None) -> Json | list[Json]:
    """A list, or the one revision that was asked for, with its spec."""

    def as_json(report: RevisionReport) -> Json:
        return {
            "object": f"rayservice/{history.name}",
            "namespace": history.namespace,
            **report.model_dump(mode="json"),
            "changes": report.changes and [change_json(each) for each in report.changes],
            "serving": report is history.serving,
            "kept": None if history.kept is None else report.recorded and report.number in history.kept,
            **(reliability_json(history.reliability) if history.reliability else {}),
        }

    if chosen:
        return as_json(chosen) | {"spec": without_digests(history.specs.get(chosen.number or 0))}
    return [as_json(each) for each in history.revisions]
