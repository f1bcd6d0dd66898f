"""Gathers what each page shows."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from rayledger_core.reports.lanes import State, health, speaking_cluster
from rayledger_core.reports.timeline import Entry, fold, with_gaps
from rayledger_core.state.coverage import doubted
from rayledger_core.state.objects import OWNER_KINDS
from rayledger_proto.base import Position, Ref
from rayledger_proto.envelope import Stored
from rayledger_proto.gaps import Gap
from rayledger_proto.incidents import Incident
from rayledger_query.ledger import ObjectQuery, RecordedObject
from rayledger_store.errors import HttpError
from rayledger_store.web import chart, panel
from rayledger_store.web.chart import Chart, ChartParams
from rayledger_store.web.family import Family
from rayledger_store.web.incident_projection import IncidentProjection, around
from rayledger_store.web.ledger import RequestLedger
from rayledger_store.web.overview import Overview, worst_first
from rayledger_store.web.projection_cache import ProjectionCache
from rayledger_store.web.request_context import RequestContext, Trust
from rayledger_store.web.window import MARGIN, Window

Context = dict[str, Any]
Evidence = list[tuple[Stored, list[Entry]]]

MOST_EVIDENCE = 40
MOST_LOGS = 3


class Pages:
    def __init__(self) -> None:
        self._bulletins: ProjectionCache[IncidentProjection] = ProjectionCache(16)
        # A board is slow to make, and asks at each request which objects it may show.
        self._boards: ProjectionCache[Overview] = ProjectionCache(16, seconds=86400)
        self._families: ProjectionCache[Family] = ProjectionCache(8)

    async def overview(self, visit: RequestContext) -> Context:
        bulletin = await self._bulletin(visit)
        incidents, words = bulletin.ranked(), visit.address.get("find").lower().split()
        async with self._boards.use(visit.head, visit.ledger.damaged, Overview) as board:
            await board.catch_up(visit.ledger)
            standings = board.standings(incidents)
            gone = [each for each in board.owners.values() if each.gone_at and _fits(words, each.ref, "deleted")]
        trust = await Trust.of(visit, bulletin)
        standings = [it._replace(state=trust.judge(it.state, it.parent or it.object)) for it in standings]
        standings = sorted((it for it in standings if _fits(words, it.object.ref, it.state.word)), key=worst_first)
        incidents = [each for each in incidents if _fits(words, each.owner, f"{each.id} {each.kind} {each.severity}")]
        names = Counter((each.kind, each.namespace, each.name) for each in board.owners.values())
        return {
            "trust": trust,
            "open": [each for each in incidents if each.state == "open"],
            "past": [each for each in incidents if each.state != "open"],
            "kinds": {kind: [it for it in standings if it.object.kind == kind] for kind in OWNER_KINDS},
            "gone": sorted(gone, key=lambda each: each.gone_at or visit.now, reverse=True),
            "shared_names": {name for name, count in names.items() if count > 1},
        }

    async def object(self, visit: RequestContext) -> Context:
        address, bulletin = visit.address, await self._bulletin(visit)
        async with self._family(visit, address.get("uid")) as family:
            if (root := family.members.get(family.uid)) is None:
                raise HttpError(404, f"The ledger has no object with the UID {family.uid!r}. It may have been pruned.")
            selected = await panel.select(visit.ledger, family, address, visit.calendar)
            wish = _wish(visit, root, selected)
            incidents = bulletin.concerning(family.members)
            drawn, story = await _draw(visit, family, bulletin, incidents, wish)
            state = _standing(family, root, [each for each in bulletin.concerning({root.uid}) if each.state == "open"])
        named = await visit.ledger.objects(ObjectQuery(kind=root.kind, namespace=root.namespace, name=root.name))
        parents = await visit.ledger.objects(ObjectQuery(uid=root.parent_uid))
        trust = await Trust.of(visit, bulletin)
        return {
            "trust": trust,
            "root": root,
            "state": state if root.gone_at else trust.judge(state, next(iter(parents), root)),
            "parents": parents,
            "namesakes": sorted((each for each in named if each.uid != root.uid), key=lambda each: each.first_seen),
            "incidents": incidents,
            "chart": drawn,
            "wish": wish,
            "story": story,
            "panel": selected,
        }

    async def incident(self, visit: RequestContext) -> Context:
        bulletin = await self._bulletin(visit)
        if (incident := bulletin.incidents.get(visit.address.get("id"))) is None:
            raise HttpError(404, f"The ledger has no incident {visit.address.get('id')!r}. It may have been pruned.")
        window = around(incident, visit.now)
        async with self._family(visit, incident.owner.uid) as family:
            recorded = family.uid in family.members
            drawn, story = await _draw(
                visit, family, bulletin, bulletin.concerning(family.members), ChartParams(window, visit.now)
            )
            evidence = await _evidence(visit.ledger, family, incident, window)
        trust = await Trust.of(visit, bulletin)
        return {
            "trust": trust,
            "incident": doubted(incident, trust.blind),
            "chart": drawn if recorded else None,
            "timeline": visit.address.to(
                "object", uid=incident.owner.uid, since=window.start, until=incident.resolved_at and window.end
            ),
            "cause": bulletin.incidents.get(incident.caused_by or ""),
            "successor": bulletin.incidents.get(incident.superseded_by or ""),
            "consequences": [each for each in bulletin.ranked() if each.caused_by == incident.id],
            "revisions": bulletin.turns(incident.id)[-MOST_EVIDENCE:],
            "gaps": [gap for _, gap in bulletin.gaps.values() if window.overlaps(gap.since, gap.until)],
            "evidence": evidence,
            "story": story,
        }

    async def _bulletin(self, visit: RequestContext) -> IncidentProjection:
        async with self._bulletins.use(visit.head, visit.ledger.damaged, IncidentProjection) as bulletin:
            await bulletin.catch_up(visit.ledger)
            return bulletin

    @asynccontextmanager
    async def _family(self, visit: RequestContext, uid: str) -> AsyncIterator[Family]:
        async with self._families.use(visit.head, visit.ledger.damaged, lambda: Family(uid), uid) as family:
            # The empty UID would select the events about the whole installation.
            if uid:
                await family.catch_up(visit.ledger)
            yield family


def _fits(words: list[str], ref: Ref, more: str) -> bool:
    text = f"{ref.namespace}/{ref.name} {ref} {ref.uid} {more}".lower()
    return all(word in text for word in words)


def _wish(visit: RequestContext, root: RecordedObject, selected: panel.Panel | None) -> ChartParams:
    address, now = visit.address, visit.now
    since, until = address.stretch(visit.calendar)
    window = Window.between(since or min(root.first_seen, until or now), until or root.gone_at or now)
    return ChartParams(
        window.moved(0 if since else -MARGIN, 0 if until else MARGIN),
        now,
        find=address.get("find").strip(),
        everything=bool(address.get("all")),
        verbose=bool(address.get("verbose")),
        lane=address.get("lane"),
        event=selected.stored.position if selected and selected.stored else None,
    )


async def _draw(
    visit: RequestContext, family: Family, bulletin: IncidentProjection, incidents: list[Incident], wish: ChartParams
) -> tuple[Chart, list[Entry]]:
    placed = [(bulletin.revisions[each.id][-1].position, each) for each in incidents]
    gaps = list(bulletin.gaps.values())
    if visit.sight.gap and visit.head.position and all(gap.until for _, gap in gaps):
        gaps.append((visit.head.position, visit.sight.gap))
    return await asyncio.to_thread(lambda: (chart.draw(family, placed, gaps, wish), _story(family, gaps, wish)))


def _story(family: Family, gaps: list[tuple[Position, Gap]], wish: ChartParams) -> list[Entry]:
    entries = chart.shown(family.entries, wish)
    if find := wish.find.lower():
        entries = [it for it in entries if not it.object or it.object.kind != "Pod" or find in it.object.name.lower()]
    within = [(position, gap) for position, gap in gaps if wish.covers(gap.since, gap.until)]
    return with_gaps(entries if wish.verbose else fold(entries), within)


def _standing(family: Family, root: RecordedObject, incidents: list[Incident]) -> State:
    if root.gone_at:
        return State("idle", "deleted")
    if family.latest is None:
        return State("unknown", "not recorded")
    if root.kind not in OWNER_KINDS:
        return family.lanes.by_key[family.latest.uid].spans[-1].state
    name = speaking_cluster(family.latest)
    probes = (probe for probe in reversed(family.probes.values()) if probe.cluster.name == name)
    return health(family.latest, family.probes.get(root.uid) or next(probes, None), incidents)


async def _evidence(ledger: RequestLedger, family: Family, incident: Incident, window: Window) -> Evidence:
    claims = (*incident.impact, *incident.cause, *incident.stuck, *incident.progress, *incident.effects)
    positions = sorted({*incident.evidence, *(position for claim in claims for position in claim.evidence)})
    # A log is often saved only after the diagnosis was made.
    saved = (each for each in family.entries if each.kind == "log-captured" and each.tone != "routine")
    logs = [each.position for each in saved if window.overlaps(each.time, each.time)]
    found = [await ledger.at(position) for position in sorted({*positions[:MOST_EVIDENCE], *logs[:MOST_LOGS]})]
    return [(each, [it for it in family.entries if it.position == each.position]) for each in found if each]
