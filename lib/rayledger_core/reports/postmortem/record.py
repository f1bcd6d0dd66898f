"""The sections that tell what the ledger recorded around the incident."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from rayledger_core.kube.diffs import unified
from rayledger_core.reports.postmortem.data import PostmortemData
from rayledger_core.reports.postmortem.markdown import block, bullets, code, table, text
from rayledger_core.reports.postmortem.text import abridged, between, clock, utc
from rayledger_core.reports.timeline import fold
from rayledger_core.reports.timeline.decisions import deed, reason, tell_action
from rayledger_core.reports.timeline.objects import substance
from rayledger_core.reports.timeline.text import brief, counted, detail, dig
from rayledger_core.state.objects import OWNER_KINDS
from rayledger_proto.decisions import Acted, Decided
from rayledger_proto.observations import ObjectObserved
from rayledger_proto.probes import ContainerCaptured

DIFF_LINES = 80
LOG_LINES = 40
LOG_WIDTH = 300
LOGS_SHOWN = 6
DECISIONS_LEAD = timedelta(minutes=1)


def spec_change(material: PostmortemData) -> Iterator[str]:
    old, new = material.edit or (None, None)
    if not (old and new and isinstance(old.event.data, ObjectObserved) and isinstance(new.event.data, ObjectObserved)):
        start = max(filter(None, (material.first_seen, _whole_since(material))), default=None)
        yield f"None is recorded. The object's record begins at {utc(start)}." if start else "None is recorded."
        return
    edited, time, started = new.event.data, new.event.time, material.course.started
    when = f"{between(*sorted((started, time)))} {'before' if time <= started else 'after'} the start"
    by = f" by {code(edited.manager)}" if edited.manager else ""
    if edited.change == "listed":
        yield f"{code(edited.ref)} was edited{by} while nobody watched, between {utc(old.event.time)} and {utc(time)}."
    else:
        yield f"{code(edited.ref)} was last edited{by} at {utc(time)}, {when} ({code(new.position)})."
    before, after = (substance(each.body.get("spec")) for each in (old.event.data, edited))
    lines = unified(before, after, "before", "after").split("\n")
    yield block("\n".join(lines[:DIFF_LINES]), "diff")
    if len(lines) > DIFF_LINES:
        yield f"The diff goes on for {counted(len(lines) - DIFF_LINES, 'line')}; `rayledger show` has both versions."


def _whole_since(material: PostmortemData) -> datetime | None:
    """If history is whole only from after the incident, its own evidence is what reaches back furthest."""
    return material.whole_since and min(material.whole_since, material.since)


def decisions(material: PostmortemData) -> Iterator[str]:
    if rows := list(_decision_rows(material)):
        yield table(("UTC", "Decision", "Why", "Outcome"), abridged(rows))
    elif material.policy and material.policy.mode == "manage":
        yield "rayledger was the operator. Apart from updates of status, no decision is recorded in this time."
    else:
        role = "rayledger was only observing" if material.policy else "No decision by rayledger is recorded"
        yield f"{role}, and another operator's reasons cannot be recorded."
        if rows := list(_reported_rows(material)):
            yield "These Kubernetes Events were reported on the Ray objects:"
            yield table(("UTC", "By", "Event"), abridged(rows))


def _decision_rows(material: PostmortemData) -> Iterator[list[str]]:
    payloads = (stored.event.data for stored in material.events)
    outcomes = {(acted.decision, acted.index): acted for acted in payloads if isinstance(acted, Acted)}
    started = material.course.started
    for stored in material.events:
        if not isinstance(decided := stored.event.data, Decided) or stored.event.time < started - DECISIONS_LEAD:
            continue
        when = clock(stored.event.time, started)
        if decided.error:
            yield [when, f"None for {code(decided.owner)}", text(f"planning failed{detail(decided.error)}"), ""]
        for index, action in enumerate(decided.actions):
            acted = outcomes.get((stored.event.id, index))
            if tell_action(action).tone != "routine" or (acted and acted.outcome in ("failed", "rejected")):
                outcome = f"{acted.outcome}{detail(acted.message)}" if acted else "none recorded"
                what = deed(action)
                yield [when, text(what[:1].upper() + what[1:]), text(reason(action)), text(outcome)]


def _reported_rows(material: PostmortemData) -> Iterator[list[str]]:
    told = set()
    for stored in material.events:
        event = stored.event.data
        if not (isinstance(event, ObjectObserved) and event.ref.kind == "Event") or event.ref.uid in told:
            continue
        told.add(event.ref.uid)
        if dig(event.body, "involvedObject", "kind") in OWNER_KINDS:
            by = event.body.get("reportingComponent") or dig(event.body, "source", "component") or "unknown"
            what = f"{event.body.get('reason')}{detail(event.body.get('message'))}"
            yield [clock(stored.event.time, material.course.started), text(by), text(what)]


def timeline(material: PostmortemData) -> Iterator[str]:
    rows = [
        [
            clock(entry.time, material.course.started),
            code(entry.object) if entry.object else "",
            f"**{text(entry.text)}**" if entry.tone == "trouble" else text(entry.text),
        ]
        for entry in fold(material.entries)
    ]
    end = utc(material.until) if material.until else "the last recorded event"
    yield f"From {utc(material.since)} to {end}."
    yield table(("UTC", "Object", "What happened"), abridged(rows)) if rows else "Nothing is recorded."


def logs(material: PostmortemData) -> Iterator[str]:
    captured = [
        (stored, data) for stored in material.events if isinstance(data := stored.event.data, ContainerCaptured)
    ]
    # What the diagnosis cites comes first, and a crash loop's log only once.
    captured.sort(key=lambda each: each[0].position not in material.incident.evidence)
    distinct = {(data.pod.uid, data.container, brief(data.log)[-80:]): (each, data) for each, data in captured[::-1]}
    chosen = [each for each in captured if each in distinct.values() and (each[1].log or "").strip()]
    for stored, data in chosen[:LOGS_SHOWN]:
        state = "was stuck" if data.state == "stuck" else f"ended with exit code {data.exit_code}"
        yield f"Container {code(data.container)} of {code(data.pod)} {state}. Saved at {utc(stored.event.time)}:"
        yield block("\n".join(line[:LOG_WIDTH] for line in (data.log or "").rstrip().split("\n")[-LOG_LINES:]))
    if len(chosen) > LOGS_SHOWN:
        yield f"The ledger has {len(chosen) - LOGS_SHOWN} more."
    if not chosen:
        why = next((data.withheld for _, data in captured if data.withheld), "")
        off = material.policy and not material.policy.capture_logs
        yield "None was saved" + (": rayledger ran without `--capture-logs`." if off else f"{text(detail(why))}.")


def gaps(material: PostmortemData) -> Iterator[str]:
    found = [
        f"From {utc(gap.since)} {f'to {utc(gap.until)}' if gap.until else 'on'} ({gap.cause}): {text(gap.message)}"
        for gap in material.gaps
    ]
    yield bullets(found) or "No gap is recorded in this time."
    if material.whole_since and material.whole_since > material.since:
        yield (
            f"History from before {utc(material.whole_since)} was pruned. Of that time, this report has what was kept "
            "as evidence: of a long or very busy incident, only its start and its end."
        )
    if material.incident.not_allowed:
        yield from ("**What rayledger was not allowed to see**", bullets(map(text, material.incident.not_allowed)))
