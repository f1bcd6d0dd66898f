"""What `why` has to say, from the ledger."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from rayledger.explaining import incidents, scope
from rayledger.history import LedgerReader, Window
from rayledger.sight import Trust
from rayledger_core.diagnosis.findings import inferred, seen
from rayledger_core.diagnosis.health import Health, condition_of
from rayledger_core.diagnosis.text import clock, counted, duration
from rayledger_core.state import OWNER_KINDS, View
from rayledger_core.state.coverage import Blindness, doubted, is_in_gap, is_only_noticed, unseen
from rayledger_proto.base import Position, Ref
from rayledger_proto.decisions import TermBegan
from rayledger_proto.incidents import Incident
from rayledger_proto.observations import ObjectObserved
from rayledger_proto.policy import Policy
from rayledger_query.freshness import obscured
from rayledger_query.ledger import EventQuery, ObjectQuery, RecordedObject
from rayledger_query.times import Moment

RECENT = timedelta(hours=1)


@dataclass
class Answer:
    about: Ref
    at: datetime
    trust: Trust
    source: str
    """How far the data can be trusted, in a few words."""
    condition: Health | None = None
    told: list[Incident] = field(default_factory=list)
    """In full, the most urgent first."""
    others: list[Incident] = field(default_factory=list)
    """A line each."""
    gaps: list[str] = field(default_factory=list)
    has_history: bool = True


def about_incident(history: LedgerReader, prefix: str, moment: Moment | None) -> Answer:
    incident, at = incidents.with_id(incidents.recorded(history), prefix), _time(history, moment)
    known = _recorded(history, moment)
    incident = next((each for each in known if each.id == incident.id), incident)
    related = [each for each in known if each.id != incident.id and _related(each, incident)]
    trust = scope.trust(history, [incident.owner.namespace], at if moment else None)
    source, gaps = _source(history, Window(incidents.began(incident), incident.resolved_at or at), moment, trust)
    return Answer(incident.owner, at, trust, source, told=[doubted(incident, trust.blind)], others=related, gaps=gaps)


def about_object(history: LedgerReader, namesakes: list[RecordedObject], moment: Moment | None) -> Answer:
    at = _time(history, moment)
    obj = next((each for each in namesakes[::-1] if each.first_seen <= at), namesakes[0])
    line = _lineage(history, obj)
    own = [each for each in _recorded(history, moment) if incidents.concerns(each, {each.uid for each in line})]
    still_open = incidents.by_urgency([each for each in own if each.state == "open"])
    gone = obj.gone_at is not None and obj.gone_at <= at
    ended = sorted((each for each in own if each.resolved_at), key=lambda each: each.resolved_at or at, reverse=True)
    recent = [each for each in ended if each.severity != "info" and (gone or at - (each.resolved_at or at) < RECENT)]
    serious = [each for each in still_open if each.severity != "info"]
    told = still_open if serious else [*still_open, *recent[:1]]
    since = min(map(incidents.began, told), default=at)
    blind = history.trust(at if moment else None).blind
    condition = _absence(history, obj, at) or _standing(history, line[-1], at, blind)
    trust = scope.trust(history, [obj.namespace], at if moment else None)
    if trust.damaged and condition.word == "OK":
        condition = replace(condition, word="UNCONFIRMED")
    source, gaps = _source(history, Window(since, at), moment, trust)
    others = [each for each in ended if each not in told][:5]
    return Answer(obj.ref, at, trust, source, condition, [doubted(each, blind) for each in told], others, gaps)


def _time(history: LedgerReader, moment: Moment | None) -> datetime:
    return history.time_of(moment) if moment else history.present()


def _recorded(history: LedgerReader, moment: Moment | None) -> list[Incident]:
    if moment is None:
        return incidents.recorded(history)
    return incidents.recorded(history, history.time_of(moment), moment if isinstance(moment, Position) else None)


def _related(one: Incident, other: Incident) -> bool:
    return one.episode == other.episode or other.id == one.caused_by or one.id == other.caused_by


def _lineage(history: LedgerReader, obj: RecordedObject) -> list[RecordedObject]:
    """Incidents belong to the topmost object, whichever of its parts is asked about."""
    queries = (ObjectQuery(kind=kind, namespace=obj.namespace) for kind in OWNER_KINDS if obj.parent_uid)
    owners = {each.uid: each for query in queries for each in history.objects(query)}
    line = [obj]
    while (parent := owners.get(line[-1].parent_uid)) and parent not in line:
        line.append(parent)
    return line


def _absence(history: LedgerReader, obj: RecordedObject, at: datetime) -> Health | None:
    if obj.gone_at and obj.gone_at <= at:
        gaps = (gap for _, gap in history.gaps(Window(obj.gone_at, obj.gone_at)))
        last = history.latest(EventQuery(uid=obj.uid, type=ObjectObserved.event_type))
        late = is_in_gap(obj.gone_at, gaps) or (last and is_only_noticed(last.event.data))
        if obj.gone_how == "deleted" and not late:
            return Health("DELETED", (seen(f"It was deleted at {dated(obj.gone_at)}."),))
        text = f"It was found to be gone at {dated(obj.gone_at)}. That is only when it was noticed."
        return Health("DELETED", (inferred(text),))
    if at < obj.first_seen:
        return Health("UNKNOWN", (seen(f"Its record begins at {dated(obj.first_seen)}."),))
    return None


def dated(time: datetime) -> str:
    return f"{time:%Y-%m-%d} {clock(time)}"


def _standing(history: LedgerReader, top: RecordedObject, at: datetime, blind: Blindness | None) -> Health:
    if blind is None:
        return _condition(history, top, at)
    if blind.since is None or blind.since < top.first_seen:
        return Health("UNKNOWN", (inferred("rayledger has no proof of how it is."),))
    last = _condition(history, top, blind.since)
    lead = inferred(f"When last seen, at {dated(blind.since)}, it was {last.word}. It may have changed since.")
    return Health("UNKNOWN", (lead, *map(unseen, last.facts)), last.not_allowed)


def _condition(history: LedgerReader, top: RecordedObject, at: datetime) -> Health:
    """Folds only this object's family, from the last snapshot on."""
    view, snapshot, coverage = View(), history.snapshot(at), history.coverage(at)
    if reason := obscured(history.head(), coverage, top):
        return Health("UNKNOWN", (), (reason,))
    for stored in history.events(EventQuery(family=top.uid, first=snapshot.began if snapshot else None, until=at)):
        view.apply(stored)
    if coverage.ended:
        view.set_coverage(coverage.ended)
    term = history.latest(EventQuery(uid="", type=TermBegan.event_type, until=at))
    policy = term.event.data.policy if term and isinstance(term.event.data, TermBegan) else Policy()
    if (owner := view.objects.get(top.uid)) is None:
        return Health("UNKNOWN", (seen("The ledger does not show how it was at that time."),))
    return condition_of(view, owner, at, policy)


def _source(history: LedgerReader, window: Window, moment: Moment | None, trust: Trust) -> tuple[str, list[str]]:
    gaps = [
        f"From {clock(gap.since)} {f'to {clock(gap.until)}' if gap.until else 'on'}: {gap.message}"
        for _, gap in history.gaps_and_silence(window)
    ]
    head, present = history.head(), history.present()
    if head.export and not moment:
        age = f"exported on {present:%Y-%m-%d} at {clock(present)}"
    elif moment or history.sight.ended:
        age = f"as of {dated(history.time_of(moment) if moment else present)}"
    elif trust.blind:
        age = f"last seen {duration(present - trust.blind.since)} ago" if trust.blind.since else "never seen"
    else:
        # At rest nothing is stored, so an old last event is no sign of stale data. A backlog is.
        age = f"last event {duration(present - head.time)} ago" if head.time else "no events"
        age += f", {head.lag} not stored yet" if (head.lag or 0) > 100 else ""
    count = counted(len(gaps), "gap") if gaps else "" if trust.blind or trust.is_doubtful else "no gaps"
    return ", ".join(filter(None, (age, count))), gaps[-3:]
