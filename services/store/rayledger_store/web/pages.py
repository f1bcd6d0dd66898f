"""For each page: reads the URL's parameters, runs the query, and returns the template's variables."""

import asyncio
from datetime import datetime
from functools import partial
from typing import Any

from rayledger_proto.base import Position
from rayledger_query.projections.event_detail import LaneMoment
from rayledger_query.projections.logs import logs_detail
from rayledger_query.projections.queries import FamilyHistory, LiveQueries, QueryContext
from rayledger_store.errors import HttpError
from rayledger_store.web.chart import ChartParams, draw
from rayledger_store.web.page_url import PageUrl
from rayledger_store.web.window import MARGIN, Window

Variables = dict[str, Any]


async def overview_page(queries: LiveQueries, context: QueryContext, url: PageUrl) -> Variables:
    return vars(await queries.overview(context, url.get("find")))


async def object_page(queries: LiveQueries, context: QueryContext, url: PageUrl) -> Variables:
    calendar, now = await context.calendar(url.zone()), context.now
    selection: Position | LaneMoment | None = None
    if url.get("event"):
        selection = url.position("event")
    elif url.get("lane"):
        selection = LaneMoment(url.get("lane"), url.moment("at", calendar))
    if (detail := await queries.object(context, url.get("uid"), selection)) is None:
        raise HttpError(404, f"The ledger has no object with the UID {url.get('uid')!r}. It may have been pruned.")
    root, (since, until) = detail.root, url.time_range(calendar)
    window = Window.between(since or min(root.first_seen, until or now), until or root.gone_at or now)
    params = ChartParams(
        window.moved(0 if since else -MARGIN, 0 if until else MARGIN),
        now,
        find=url.get("find").strip(),
        everything=bool(url.get("all")),
        verbose=bool(url.get("verbose")),
        lane=url.get("lane"),
        event=detail.selected.stored.position if detail.selected else None,
    )
    clicked = selection.moment if isinstance(selection, LaneMoment) and isinstance(selection.moment, datetime) else None
    panel = {"has_panel": selection is not None, "clicked": clicked}
    return vars(detail) | await _timeline(detail.history, params) | panel | {"timeline_url": url}


async def incident_page(queries: LiveQueries, context: QueryContext, url: PageUrl) -> Variables:
    if (detail := await queries.incident(context, url.get("id"))) is None:
        raise HttpError(404, f"The ledger has no incident {url.get('id')!r}. It may have been pruned.")
    incident, window = detail.incident, Window.around(detail.incident, context.now)
    timeline = await _timeline(detail.history, ChartParams(window, context.now)) if detail.history else {"chart": None}
    link = url.to("object", uid=incident.owner.uid, since=window.start, until=incident.resolved_at and window.end)
    return vars(detail) | timeline | {"timeline_url": link, "selected": None, "clicked": None}


async def logs_page(_: LiveQueries, context: QueryContext, url: PageUrl) -> Variables:
    at = url.moment("at", await context.calendar(url.zone())) if url.get("at") else None
    if isinstance(at, Position):
        raise HttpError(400, "The parameter at must be a time.")
    if (detail := await context.ledger.run(partial(logs_detail, uid=url.get("uid"), at=at))) is None:
        raise HttpError(404, f"The ledger has no object with the UID {url.get('uid')!r}. It may have been pruned.")
    return vars(detail)


async def _timeline(history: FamilyHistory, params: ChartParams) -> Variables:
    def lay_out() -> Variables:
        entries = history.timeline(params.times, verbose=params.verbose, pod_name=params.find)
        return {"chart": draw(history, params), "timeline": entries, "params": params}

    # With thousands of pods, this takes long enough to hold up the event loop.
    return await asyncio.to_thread(lay_out)
