"""A plan on the terminal, and as JSON."""

from rayledger.planning.report import PlanReport
from rayledger.planning.steps import LEVELS, Level, PlanStep
from rayledger.terminal import Colour, say
from rayledger_core.reports.timeline.text import counted
from rayledger_proto.base import Json, Ref

COLOURS: dict[Level, Colour] = {"blocker": "red", "delete": "red", "warning": "yellow", "bookkeeping": "dim"}
INDENT = " " * 11


def show(report: PlanReport, *, everything: bool) -> None:
    quiet = 0
    for ref, steps in _worst_first(report):
        shown = [step for step in steps if everything or step.level != "bookkeeping"]
        if not shown:
            quiet += 1
            continue
        say(f"{ref} -n {ref.namespace}", "bold")
        for step in shown:
            _show(step)
        say()
    for note in report.notes:
        say(note)
    if quiet:
        hint = (
            "" if everything else " Only marks, status and rayledger's own Secrets would be written; --all lists them."
        )
        say(f"{counted(quiet, 'object')} would run on as before.{hint}")
    say(_verdict(report), "red" if report.counts["blocker"] else "green")


def _show(step: PlanStep) -> None:
    word = {"blocker": "BLOCKER", "delete": "DELETE", "bookkeeping": "note"}.get(step.level, step.level)
    say(f"  {word:<8} {step.text}", COLOURS.get(step.level))
    for line in (*([f"({step.because})"] if step.because else ()), *step.details):
        say(INDENT + line)


def _verdict(report: PlanReport) -> str:
    if not report.objects:
        return "There is no Ray object to take over."
    counts, objects = report.counts, counted(len(report.objects), "object")
    if counts["blocker"]:
        return f"Not ready to take over {objects}: {counted(counts['blocker'], 'blocker')}."
    sums = (
        counted(counts["delete"], "deletion"),
        counted(counts["change"], "change"),
        counted(counts["warning"], "warning"),
    )
    return f"Ready to take over {objects}: {', '.join(sums)}."


def _worst_first(report: PlanReport) -> list[tuple[Ref, list[PlanStep]]]:
    def rank(item: tuple[Ref, list[PlanStep]]) -> tuple[int, str, str]:
        ref, steps = item
        return min((LEVELS.index(step.level) for step in steps), default=len(LEVELS)), ref.namespace, str(ref)

    return sorted(report.objects.items(), key=rank)


def as_json(report: PlanReport) -> Json:
    objects = [
        {"object": str(ref), "namespace": ref.namespace, "uid": ref.uid, "steps": [step._asdict() for step in steps]}
        for ref, steps in _worst_first(report)
    ]
    counts = {level: report.counts[level] for level in LEVELS}
    return {"ok": not counts["blocker"], "counts": counts, "objects": objects, "notes": report.notes}
