"""What a click on the timeline shows: an object at that moment with its diff, a decision, a log, and so on."""

import asyncio
from collections import Counter
from datetime import datetime
from typing import Any, NamedTuple

from rayledger_core.kube import diffs
from rayledger_core.reports.lanes import WORST_FIRST, Lane, State
from rayledger_core.reports.timeline.decisions import deed, tell_action
from rayledger_core.reports.times import Calendar
from rayledger_core.state.objects import mapping
from rayledger_proto.actions import Action
from rayledger_proto.base import Json, Position
from rayledger_proto.decisions import Acted, Decided
from rayledger_proto.envelope import Stored
from rayledger_proto.gaps import Gap
from rayledger_proto.incidents import IncidentChanged
from rayledger_proto.observations import ObjectObserved
from rayledger_proto.probes import ContainerCaptured, HeadProbed
from rayledger_query.ledger import EventQuery
from rayledger_store.web.family import Family
from rayledger_store.web.ledger import RequestLedger
from rayledger_store.web.page_url import PageUrl

# Snapshots repeat an object, and a diff looks past the repeats to the last real change.
MOST_REPEATS = 40
MOST_PODS_NAMED = 12
MOST_LOGS = 10
FORMS = {ContainerCaptured: "log", IncidentChanged: "incident", Gap: "gap"}


class Panel(NamedTuple):
    form: str
    """Names its template."""
    stored: Stored | None
    facts: dict[str, Any]
    asked: datetime | None = None
    """The moment that was clicked, which lies after the event."""


class Step(NamedTuple):
    action: Action
    deed: str
    minor: bool
    outcome: Stored | None


async def select(ledger: RequestLedger, family: Family, address: PageUrl, calendar: Calendar) -> Panel | None:
    asked = None
    if address.get("event"):
        stored = await ledger.at(address.position("event"))
    elif lane := family.lanes.by_key.get(address.get("lane")):
        moment = address.moment("at", calendar)
        stored = await _as_of(ledger, lane, moment)
        asked = moment if isinstance(moment, datetime) else None
    elif address.get("lane"):
        stored = None
    else:
        return None
    if stored and isinstance(acted := stored.event.data, Acted) and acted.decision in family.decisions:
        stored = await ledger.at(family.decisions[acted.decision])
    if stored is None:
        return Panel("nothing", None, {}, asked)
    form, facts = await _describe(ledger, family, stored)
    entries = [entry for entry in family.entries if entry.position == stored.position]
    return Panel(form, stored, {"entries": entries, **facts}, asked)


async def _as_of(ledger: RequestLedger, lane: Lane, moment: datetime | Position) -> Stored | None:
    payload = HeadProbed if lane.role in ("ray", "app") else ObjectObserved
    bound = {"last" if isinstance(moment, Position) else "until": moment}
    return await ledger.latest(EventQuery.model_validate({"uid": lane.ref.uid, "type": payload.event_type} | bound))


async def _describe(ledger: RequestLedger, family: Family, stored: Stored) -> tuple[str, dict[str, Any]]:
    match data := stored.event.data:
        case ObjectObserved():
            logs = [each for each in family.entries if each.kind == "log-captured" and each.object == data.ref]
            return "object", await _version(ledger, stored, data.ref.uid) | {"logs": logs[-MOST_LOGS:]}
        case HeadProbed():
            return "probe", await _version(ledger, stored, data.cluster.uid)
        case Decided():
            return "decision", _decision(family, stored, data)
    return FORMS.get(type(data), "event"), {"body": _body(stored)}


def _body(stored: Stored) -> Json:
    data = stored.event.data
    return data.body if isinstance(data, ObjectObserved) else data.model_dump(mode="json", exclude_defaults=True)


async def _version(ledger: RequestLedger, stored: Stored, uid: str) -> dict[str, Any]:
    body, query = _body(stored), EventQuery(uid=uid, type=stored.event.type, after=stored.position, limit=4)
    before = await _different(ledger, query.model_copy(update={"order": "newest"}), body)
    old, new = _comparable(_body(before) if before else body), _comparable(body)
    return {
        "body": body,
        "before": before,
        "after": await _different(ledger, query, body),
        # Comparing two large objects takes long enough to hold up the event loop.
        "diff": (await asyncio.to_thread(diffs.unified, old, new, "", "")).split("\n")[2:],
        "paths": diffs.changed_paths(old, new),
    }


def _comparable(body: Json) -> Json:
    """Without the resourceVersion, which would be in every diff."""
    metadata = {field: value for field, value in mapping(body.get("metadata")).items() if field != "resourceVersion"}
    return body | {"metadata": metadata} if metadata else body


async def _different(ledger: RequestLedger, query: EventQuery, body: Json) -> Stored | None:
    repeats = 0
    async for other in ledger.events(query):
        deleted = isinstance(data := other.event.data, ObjectObserved) and data.change == "deleted"
        if deleted or _body(other) != body or (repeats := repeats + 1) == MOST_REPEATS:
            return other
    return None


def _decision(family: Family, stored: Stored, decided: Decided) -> dict[str, Any]:
    answers = family.outcomes.get(stored.event.id, ())
    outcomes = {acted.index: each for each in answers if isinstance(acted := each.event.data, Acted)}
    seen = _inputs(family, decided)
    pods = sorted((each for each in seen if each[0].ref.kind == "Pod"), key=_salience)
    return {
        "steps": [_step(action, outcomes.get(index)) for index, action in enumerate(decided.actions)],
        "inputs": [each for each in seen if each[0].ref.kind != "Pod"] + pods[:MOST_PODS_NAMED],
        "other_pods": Counter(state.word for _, state in pods[MOST_PODS_NAMED:]).most_common(),
        "body": decided.model_dump(mode="json"),
    }


def _step(action: Action, outcome: Stored | None) -> Step:
    return Step(action, deed(action), tell_action(action).tone == "routine", outcome)


def _salience(seen: tuple[Lane, State]) -> tuple[bool, int]:
    return seen[0].role != "head", WORST_FIRST.index(seen[1].level)


def _inputs(family: Family, decided: Decided) -> list[tuple[Lane, State]]:
    """The owner and what lay below it, as of the last event that the planner had folded."""
    owners = {decided.owner.uid, *(uid for uid, each in family.members.items() if each.parent_uid == decided.owner.uid)}
    lanes = (lane for lane in family.lanes.by_key.values() if lane.ref.uid in owners or lane.parent_uid in owners)
    return [(lane, state) for lane in lanes if (state := lane.state_at(decided.basis.position))]
