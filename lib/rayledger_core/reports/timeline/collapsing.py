"""Shortens a timeline: drops routine entries, and merges those that repeat."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from datetime import timedelta

from rayledger_core.reports.timeline.entries import Entry

LOOP_KINDS = {
    *("head-died", "worker-died", "container-died", "head-restarted", "worker-restarted", "container-restarted"),
    *("container-waiting", "pod-failed", "probe-kill", "memory-kill", "kubernetes-event", "log-captured"),
    *("app-redeployed", "job-failed", "action-failed", "planner-failed"),
    *("requests-failing", "requests-failed", "requests-recovered", "requests-lost", "requests-unread"),
    # What rayledger says about a loop does not interrupt it.
    *("incident-opened", "incident-updated", "alert-delivered", "alert-failed"),
}
"""What a crash loop or a retry loop consists of. Any other entry ends the loop, and counting starts again."""
REPEAT_WITHIN = timedelta(minutes=15)
SIBLINGS_WITHIN = timedelta(seconds=30)
SIBLINGS_SHOWN = 3
ECHO_WITHIN = timedelta(seconds=10)
ECHO_ENTRIES = 20


def collapse(entries: Iterable[Entry]) -> list[Entry]:
    """Drops routine entries. What happened many times, or to many pods, becomes one entry with a count."""
    return _merge_siblings(_merge_repeats(_without_echoes([entry for entry in entries if entry.tone != "routine"])))


def _without_echoes(entries: list[Entry]) -> Iterator[Entry]:
    """Drops a change in a Service's endpoints if the RayService's readiness changed with it, which says the same."""
    for index, entry in enumerate(entries):
        near = entries[max(0, index - ECHO_ENTRIES) : index + ECHO_ENTRIES] if entry.kind == "endpoints-changed" else []
        readiness = "ready" if entry.tone == "recovery" else "not-ready"
        if not any(each.kind == readiness and abs(each.time - entry.time) <= ECHO_WITHIN for each in near):
            yield entry


def _is_part_of_loop(entry: Entry) -> bool:
    return entry.kind in LOOP_KINDS if entry.action_index is None else entry.outcome != "done"


def _content(entry: Entry) -> Hashable:
    """Equal for two entries that report the same thing, whenever and to whichever object it happened."""
    return entry.description, entry.outcome, entry.outcome_message, entry.noticed, entry.repeats


def _merge_repeats(entries: Iterable[Entry]) -> list[Entry]:
    groups: list[list[Entry]] = []
    recent: dict[Hashable, list[Entry]] = {}
    for entry in entries:
        if not _is_part_of_loop(entry):
            recent.clear()
        group = recent.get(key := (entry.object, _content(entry)))
        if group and entry.time - group[-1].time <= REPEAT_WITHIN:
            group.append(entry)
        else:
            groups.append([entry])
            recent[key] = groups[-1]
    return [
        replace(first, count=1 + len(rest), repeats=(1 + len(rest), rest[-1].time - first.time)) if rest else first
        for first, *rest in groups
    ]


def _merge_siblings(entries: Iterable[Entry]) -> list[Entry]:
    groups: list[list[Entry]] = []
    recent: dict[Hashable, list[list[Entry]]] = {}
    for entry in entries:
        alike = recent.setdefault(_content(entry), []) if entry.object and entry.object.kind == "Pod" else []
        if alike and entry.time - alike[-1][-1].time > SIBLINGS_WITHIN:
            alike.clear()
        if len(alike) >= SIBLINGS_SHOWN and all(group[0].object != entry.object for group in alike):
            alike[-1].append(entry)
        else:
            groups.append([entry])
            alike.append(groups[-1])
    return [
        replace(first, count=first.count + sum(each.count for each in rest), other_pods=len(rest)) if rest else first
        for first, *rest in groups
    ]
