"""Takes the noise out of a timeline."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import timedelta

from rayledger_core.reports.timeline.entries import Entry
from rayledger_core.reports.timeline.text import counted, duration

# What a crash loop or a retry is made of. Anything else is news, after which these are told again.
REPEATING = ("-died", "-restarted", "-waiting", "-failed", "-event", "-kill", "-captured", "-redeployed")
REPEAT_WITHIN = timedelta(minutes=15)
SIBLINGS_WITHIN = timedelta(seconds=30)
SIBLINGS_SHOWN = 3
ECHO_WITHIN = timedelta(seconds=10)
ECHO_ENTRIES = 20


@dataclass
class _Run:
    first: Entry
    last: Entry
    count: int
    further: int = 0

    def add(self, entry: Entry) -> None:
        self.last, self.count, self.further = entry, self.count + entry.count, self.further + 1


def fold(entries: Iterable[Entry]) -> list[Entry]:
    """Drops what is routine, and tells once what happened many times, or to many pods."""
    return _fold_siblings(_fold_repeats(_without_echoes([entry for entry in entries if entry.tone != "routine"])))


def _without_echoes(entries: list[Entry]) -> Iterator[Entry]:
    """A Service's endpoints are news only where no operator reports them as the RayService's readiness."""
    for index, entry in enumerate(entries):
        near = entries[max(0, index - ECHO_ENTRIES) : index + ECHO_ENTRIES] if entry.kind == "endpoints-changed" else []
        said = "ready" if entry.tone == "recovery" else "not-ready"
        if not any(each.kind == said and abs(each.time - entry.time) <= ECHO_WITHIN for each in near):
            yield entry


def _repeats(entry: Entry) -> bool:
    if entry.kind.startswith("decided-"):
        return entry.outcome != "done"
    return entry.kind.endswith(REPEATING) and entry.kind not in ("ray-restarted", "app-failed")


def _fold_repeats(entries: Iterable[Entry]) -> list[Entry]:
    runs: list[_Run] = []
    recent: dict[Hashable, _Run] = {}
    for entry in entries:
        # What rayledger says about a loop does not interrupt it.
        if not _repeats(entry) and not entry.kind.startswith(("incident-opened", "incident-updated", "alert-")):
            recent.clear()
        run = recent.get(key := (entry.object, entry.text))
        if run and entry.time - run.last.time <= REPEAT_WITHIN:
            run.add(entry)
        else:
            runs.append(_Run(entry, entry, 1))
            recent[key] = runs[-1]
    return [_told(run, f"{run.count} times in {duration(run.last.time - run.first.time)}") for run in runs]


def _fold_siblings(entries: Iterable[Entry]) -> list[Entry]:
    runs: list[_Run] = []
    recent: dict[str, list[_Run]] = {}
    for entry in entries:
        alike = recent.setdefault(entry.text, []) if entry.object and entry.object.kind == "Pod" else []
        if alike and entry.time - alike[-1].last.time > SIBLINGS_WITHIN:
            alike.clear()
        if len(alike) >= SIBLINGS_SHOWN and all(run.first.object != entry.object for run in alike):
            alike[-1].add(entry)
        else:
            runs.append(_Run(entry, entry, entry.count))
            alike.append(runs[-1])
    return [_told(run, f"and so for {counted(run.further, 'more pod')}") for run in runs]


def _told(run: _Run, remark: str) -> Entry:
    return run.first if not run.further else replace(run.first, text=f"{run.first.text} [{remark}]", count=run.count)
