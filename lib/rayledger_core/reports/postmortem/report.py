"""The report's outline, and the sections that tell what the diagnosis found."""

import shlex
from collections.abc import Iterator

from rayledger_core.reports.postmortem import record
from rayledger_core.reports.postmortem.data import PostmortemData
from rayledger_core.reports.postmortem.markdown import block, bullets, code, numbered, table, text
from rayledger_core.reports.postmortem.text import between, claim, named, utc
from rayledger_core.reports.timeline.text import counted, some
from rayledger_proto.incidents import Incident

ENDINGS = {"recovered": "Recovered", "deleted": "Ended by deletion or suspension", "superseded": "Superseded"}


def write(material: PostmortemData) -> str:
    incident = material.incident
    blocks = [f"# Postmortem: {text(incident.kind)} on {code(incident.owner)}", *_warnings(material)]
    blocks += [text(incident.summary), *_overview(material)]
    for title, section in (
        ("Impact", _impact),
        ("Causal chain", _causes),
        ("The spec change before it", record.spec_change),
        ("What the operator decided", record.decisions),
        ("Timeline", record.timeline),
        ("Log tails", record.logs),
        ("Gaps in the record", record.gaps),
        ("Remedy and prevention", _advice),
        ("Source", _source),
    ):
        blocks += [f"## {title}", *section(material)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _warnings(material: PostmortemData) -> Iterator[str]:
    if blind := material.blind:
        yield f"> **{blind.label} {blind.extent(utc)}:** {text(blind.reason.rstrip('.'))}."
    if material.damaged:
        yield f"> **DAMAGED:** {counted(material.damaged, 'event')} could not be read, so this report may be wrong."


def _overview(material: PostmortemData) -> Iterator[str]:
    incident, course, owner = material.incident, material.course, material.incident.owner
    home = f" in namespace {code(owner.namespace)}" if owner.namespace else ""
    rows = [
        ("Object", f"{code(owner)}{home}" + (f", UID {code(owner.uid)}" if owner.uid else "")),
        ("Cluster", text(material.cluster)),
        ("Severity", incident.peak or incident.severity),
        ("Started", utc(course.started)),
        ("Detected", f"{utc(course.detected)}, {between(course.started, course.detected)} after the start"),
    ]
    if course.ended:
        rows.append((ENDINGS[course.incidents[-1].ending or "recovered"], utc(course.ended)))
        rows.append(("Duration", between(course.started, course.ended)))
    else:
        last = max(material.last_event or course.detected, course.detected)
        rows.append(("Recovered", f"Not by the last recorded event, at {utc(last)}"))
        rows.append(("Duration", f"At least {between(course.started, last)}"))
    yield table(("Incident", code(incident.id)), rows)
    if len(course.incidents) > 1:
        steps = ", then ".join(named(each) for each in course.incidents)
        yield f"The diagnosis changed as more was seen: {steps}. The times above cover them all."
    if material.gone_at:
        yield f"This object no longer exists: it was gone by {utc(material.gone_at)}."
    if material.namesakes:
        uids = some(map(code, material.namesakes))
        yield f"Its name has also been used by {uids}. Nothing in this report is about a namesake."


def _impact(material: PostmortemData) -> Iterator[str]:
    incident = material.incident
    yield bullets(map(claim, incident.impact)) or "None was recorded."
    if affected := [each for each in incident.affected if each != incident.owner]:
        yield f"Affected: {some(map(code, affected), 12)}."


def _causes(material: PostmortemData) -> Iterator[str]:
    incident = material.incident
    if parent := next((each for each in material.related if each.id == incident.caused_by), None):
        yield f"It follows from incident {named(parent)}: {text(parent.summary)}"
    links = (*(parent.cause if parent else ()), *incident.cause)
    yield numbered(map(claim, links)) or "No cause was established."
    others = [each for each in material.related if each is not parent]
    for title, items in (
        ("Why it did not mend by itself", [claim(each) for each in incident.stuck]),
        ("What was being done", [claim(each) for each in incident.progress]),
        ("Effects, not causes", [claim(each) for each in incident.effects]),
        ("Ruled out", [text(each) for each in incident.ruled_out]),
        ("Unknown", [text(each) for each in incident.unknown]),
        ("Related incidents", [_related(each, incident) for each in others[:20]]),
    ):
        if items:
            yield from (f"**{title}**", bullets(items))


def _related(other: Incident, incident: Incident) -> str:
    how = "an effect of this one" if other.caused_by == incident.id else "of the same episode"
    return f"{named(other)}, {how}, detected at {utc(other.opened_at)}: {text(other.summary)}"


def _advice(material: PostmortemData) -> Iterator[str]:
    incident = material.incident
    yield f"Advised at the time: {text(incident.remedy)}"
    if incident.command:
        yield block(incident.command, "sh")
    if incident.prevention:
        yield f"To prevent it: {text(incident.prevention)}"


def _source(material: PostmortemData) -> Iterator[str]:
    owner = material.incident.owner
    yield (
        f"Written by rayledger from a ledger whose head hash was {code(material.head_hash)}. *Seen* marks what an "
        "event shows, with that event's position; *inferred* marks a conclusion. All times are UTC."
    )
    target = [str(owner), *(["-n", owner.namespace] if owner.namespace else []), "--uid", owner.uid]
    window = ["--since", f"{material.since:%Y-%m-%dT%H:%M:%SZ}"]
    window += ["--until", f"{material.until:%Y-%m-%dT%H:%M:%SZ}"] if material.until else []
    commands = [
        ["timeline", *target, *window, "--verbose"],
        ["show", *target, "--at", f"{material.course.detected:%Y-%m-%dT%H:%M:%S.%fZ}"],
    ]
    export = ["export", "--incident", material.incident.id, "-f", f"{material.incident.id}.rayledger"]
    known = commands if material.first_seen else []
    yield block("\n".join(shlex.join(["rayledger", *each]) for each in (*known, export)), "sh")
