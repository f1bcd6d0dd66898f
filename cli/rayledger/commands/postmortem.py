"""`rayledger postmortem`."""

import sys
from typing import Annotated

import typer

from rayledger import options
from rayledger.history import LedgerReader, Window, open_history
from rayledger.lookup import find_case
from rayledger.narration import entries_of
from rayledger.terminal import say_json
from rayledger_core.reports.postmortem import Episode, PostmortemData, course_of, write
from rayledger_core.reports.timeline import with_gaps
from rayledger_core.state.coverage import doubted
from rayledger_proto.base import Json
from rayledger_proto.decisions import TermBegan
from rayledger_proto.envelope import Stored
from rayledger_proto.incidents import Incident
from rayledger_proto.policy import Policy
from rayledger_query import incident_evidence, pagination
from rayledger_query.ledger import EventQuery, ObjectQuery
from rayledger_query.times import readable, rfc3339
from rayledger_runtime.errors import UserError


def command(
    id: Annotated[str, typer.Argument(metavar="ID", help="An incident's id or its start, from `rayledger incidents`.")],
    since: options.Since = None,
    until: options.Until = None,
    output: options.Output = options.Format.text,
    namespace: options.Namespace = None,
    all_namespaces: options.AllNamespaces = False,
    server: options.Server = None,
    ledger: options.Ledger = None,
    installation: options.Installation = None,
    context: options.Context = None,
) -> None:
    """Write an incident's report as Markdown. It covers from 15 minutes before to 5 after, unless told."""
    with open_history(server, ledger, installation, context) as history:
        material = _gather(history, find_case(history, id).incident, history.window(since, until))
        trust = history.trust()
    if output == options.Format.json:
        say_json(_as_json(material) | trust.as_json())
    else:
        # Markdown is UTF-8, whatever the terminal's locale.
        sys.stdout.buffer.write(write(material).encode())


def _gather(history: LedgerReader, incident: Incident, asked: Window) -> PostmortemData:
    known = [case.incident for case in incident_evidence.cases(history.source).values()]
    course, head, owner = course_of(incident, known), history.head(), incident.owner
    since = asked.since or course.started - incident_evidence.LEAD
    window = Window(
        since, asked.until or (course.ended and min(course.ended + incident_evidence.TAIL, history.present()))
    )
    if window.until and window.until < since:
        raise UserError(f"that leaves no time to report on; the incident began at {readable(course.started)}")
    roots = incident_evidence.roots(history.source, incident)
    entries = sorted((each for root in roots for each in entries_of(history, root, window)), key=lambda e: e.position)
    edit = incident_evidence.last_edit(history.source, roots, course.detected)
    named = list(history.objects(ObjectQuery(kind=owner.kind, namespace=owner.namespace, name=owner.name)))
    itself = next((each for each in named if each.uid == owner.uid), None)
    gaps = history.gaps_and_silence(window)
    events = _events(history, incident, [root.uid for root in roots], window)
    trust = history.trust()
    return PostmortemData(
        incident=doubted(incident, trust.blind),
        course=course,
        related=[each for each in known if each not in course.incidents and _related(each, incident)],
        since=since,
        until=window.until,
        events=events,
        entries=with_gaps(entries, gaps),
        edit=(edit[0].decode(), edit[1].decode()) if edit else None,
        gaps=[gap for _, gap in gaps],
        policy=_policy(history, course),
        first_seen=itself.first_seen if itself else None,
        gone_at=itself.gone_at if itself else None,
        namesakes=[each.uid for each in named if each is not itself and itself],
        whole_since=head.whole_since,
        last_event=head.time,
        head_hash=head.hash,
        cluster=trust.cluster_name,
        blind=trust.blind,
        damaged=trust.damaged,
    )


def _related(other: Incident, incident: Incident) -> bool:
    same_episode = bool(incident.episode) and other.episode == incident.episode
    return same_episode or other.id == incident.caused_by or other.caused_by == incident.id


def _events(history: LedgerReader, incident: Incident, families: list[str], window: Window) -> list[Stored]:
    """Pods' versions are most of a family's events, and the timeline tells those."""
    queries = (EventQuery(family=uid, since=window.since, until=window.until) for uid in families)
    found = [stored for query in queries for stored in history.events(query) if not _is_pod_version(stored)]
    cited = filter(None, (pagination.record_at(history.source, position) for position in incident.evidence))
    distinct = {stored.position: stored for stored in (*found, *(record.decode() for record in cited))}
    return [distinct[position] for position in sorted(distinct)]


def _is_pod_version(stored: Stored) -> bool:
    data = stored.event.data
    return data.topic == "observed" and data.about is not None and data.about.kind == "Pod"


def _policy(history: LedgerReader, course: Episode) -> Policy | None:
    term = history.latest(EventQuery(uid="", type=TermBegan.event_type, until=course.detected))
    return term.event.data.policy if term and isinstance(term.event.data, TermBegan) else None


def _as_json(material: PostmortemData) -> Json:
    course = material.course
    return {
        "id": material.incident.id,
        "kind": material.incident.kind,
        "started_at": rfc3339(course.started),
        "detected_at": rfc3339(course.detected),
        "ended_at": course.ended and rfc3339(course.ended),
        "markdown": write(material),
    }
