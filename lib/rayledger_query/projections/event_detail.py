"""The details of one event: an object's version with its diff, a decision with its inputs, and so on."""

import asyncio
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

from rayledger_core.diagnosis.health import WORST_FIRST, Health
from rayledger_core.kube import diffs
from rayledger_core.kube.nested import annotation, mapping
from rayledger_core.ray import labels
from rayledger_core.reports.lanes import Lane
from rayledger_core.reports.timeline import Entry
from rayledger_proto.actions import Action
from rayledger_proto.base import Json, Position
from rayledger_proto.decisions import Acted, Decided
from rayledger_proto.envelope import Stored
from rayledger_proto.observations import ObjectObserved
from rayledger_proto.probes import HeadProbed
from rayledger_query.ledger import EventQuery
from rayledger_query.projections.async_ledger import AsyncLedger
from rayledger_query.projections.family import FamilyProjection
from rayledger_query.times import Moment

MOST_REPEATS = 40
"""Snapshots repeat an object unchanged. A diff looks past this many repeats for a real change."""
MOST_PODS_NAMED = 12
MOST_LOGS = 10


class LaneMoment(NamedTuple):
    """Selects the last event in a lane at or before a moment."""

    lane: str
    moment: Moment


class VersionDiff(NamedTuple):
    before: Stored | None
    after: Stored | None
    """The nearest versions that differ from this one."""
    lines: list[str]
    paths: list[str]
    """What changed since `before`: a unified diff, and the fields' names."""
    recorded: bool = False
    """Whether rayledger's record of the revisions changed too, which they leave out."""


class DecisionDetail(NamedTuple):
    actions: list[tuple[Action, Stored | None]]
    """Each with the event that has its outcome."""
    inputs: list[tuple[Lane, Health]]
    """The owner and its descendants as the planner saw them."""
    other_pods: list[tuple[str, int]]
    """How many of the pods that `inputs` leaves out were in each state."""


@dataclass(frozen=True)
class EventDetail:
    stored: Stored
    body: Json
    entries: list[Entry]
    diff: VersionDiff | None = None
    """Set for an object's version and for a probe of a head."""
    logs: tuple[Entry, ...] = ()
    """For a pod, the entries about its saved logs."""
    decision: DecisionDetail | None = None


async def event_detail(
    ledger: AsyncLedger, family: FamilyProjection, selection: Position | LaneMoment
) -> EventDetail | None:
    """None if the ledger has no such event. Selecting an outcome gives its decision."""
    stored = await (_in_lane(ledger, family, selection) if isinstance(selection, LaneMoment) else ledger.at(selection))
    if stored and isinstance(acted := stored.event.data, Acted) and acted.decision in family.decisions:
        stored = await ledger.at(family.decisions[acted.decision])
    if stored is None:
        return None
    detail = EventDetail(stored, _body(stored), family.entries_at(stored.position))
    match data := stored.event.data:
        case ObjectObserved():
            logs = [each for each in family.entries if each.kind == "log-captured" and each.object == data.ref]
            return replace(detail, diff=await _diff(ledger, stored, data.ref.uid), logs=tuple(logs[-MOST_LOGS:]))
        case HeadProbed():
            return replace(detail, diff=await _diff(ledger, stored, data.cluster.uid))
        case Decided():
            return replace(detail, body=data.model_dump(mode="json"), decision=_decision(family, stored, data))
    return detail


async def _in_lane(ledger: AsyncLedger, family: FamilyProjection, selection: LaneMoment) -> Stored | None:
    if (lane := family.lanes.by_key.get(selection.lane)) is None:
        return None
    payload = HeadProbed if lane.role in ("ray", "app") else ObjectObserved
    return await ledger.latest(EventQuery.until_moment(selection.moment, uid=lane.ref.uid, type=payload.event_type))


def _body(stored: Stored) -> Json:
    data = stored.event.data
    return data.body if isinstance(data, ObjectObserved) else data.model_dump(mode="json", exclude_defaults=True)


async def _diff(ledger: AsyncLedger, stored: Stored, uid: str) -> VersionDiff:
    body, query = _body(stored), EventQuery(uid=uid, type=stored.event.type, after=stored.position, limit=4)
    before = await _first_different(ledger, query.model_copy(update={"order": "newest"}), body)
    earlier = _body(before) if before else body
    old, new = _comparable(earlier), _comparable(body)
    recorded = annotation(earlier, labels.REVISIONS) != annotation(body, labels.REVISIONS)
    # Comparing two large objects takes long enough to hold up the event loop.
    lines = (await asyncio.to_thread(diffs.unified, old, new, "", "")).split("\n")[2:]
    after = await _first_different(ledger, query, body)
    return VersionDiff(before, after, lines, diffs.changed_paths(old, new), recorded)


def _comparable(body: Json) -> Json:
    """The resourceVersion would be in every diff, and the record of revisions is nobody's edit."""
    metadata = {field: value for field, value in mapping(body, "metadata").items() if field != "resourceVersion"}
    annotations = mapping(metadata.pop("annotations", None))
    if others := {key: value for key, value in annotations.items() if key != labels.REVISIONS}:
        metadata["annotations"] = others
    return body | {"metadata": metadata} if metadata else body


async def _first_different(ledger: AsyncLedger, query: EventQuery, body: Json) -> Stored | None:
    repeats = 0
    async for other in ledger.events(query):
        deleted = isinstance(data := other.event.data, ObjectObserved) and data.change == "deleted"
        if deleted or _body(other) != body or (repeats := repeats + 1) == MOST_REPEATS:
            return other
    return None


def _decision(family: FamilyProjection, stored: Stored, decided: Decided) -> DecisionDetail:
    owners = {decided.owner.uid, *(uid for uid, each in family.members.items() if each.parent_uid == decided.owner.uid)}
    lanes = (lane for lane in family.lanes.by_key.values() if lane.ref.uid in owners or lane.parent_uid in owners)
    inputs = [(lane, health) for lane in lanes if (health := lane.health_at(decided.basis.position))]
    pods = [each for each in inputs if each[0].ref.kind == "Pod"]
    pods.sort(key=lambda each: (each[0].role != "head", WORST_FIRST.index(each[1].level)))
    return DecisionDetail(
        [(action, family.outcomes.get((stored.event.id, index))) for index, action in enumerate(decided.actions)],
        [each for each in inputs if each[0].ref.kind != "Pod"] + pods[:MOST_PODS_NAMED],
        Counter(health.label for _, health in pods[MOST_PODS_NAMED:]).most_common(),
    )
