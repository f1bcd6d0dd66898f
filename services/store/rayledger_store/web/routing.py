"""The routes, and what every answer has in common."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import UTC
from importlib.resources import files
from typing import Any, Protocol

from aiohttp import web

from rayledger_core.reports.times import Calendar
from rayledger_query.freshness import Freshness, cluster_name, limits, sight_of
from rayledger_query.ledger import EventQuery, Head
from rayledger_runtime.clock import now
from rayledger_runtime.errors import UserError
from rayledger_store.errors import HttpError
from rayledger_store.web.ledger import Read, RequestLedger
from rayledger_store.web.page_url import PageUrl
from rayledger_store.web.pages import Context, Pages
from rayledger_store.web.rendering import render
from rayledger_store.web.request_context import RequestContext

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
ASSETS = {"page.css": "text/css", "page.js": "text/javascript", "icon.svg": "image/svg+xml"}


class Login(Protocol):
    async def log_in(self, request: web.Request, token: str, response: web.StreamResponse) -> None: ...
    def log_out(self, request: web.Request, response: web.StreamResponse) -> None: ...


def routes(read: Read, *, live: bool = True, door: Login | None = None) -> list[web.RouteDef]:
    """The page under `/ui/`, and a redirect to it from `/`.

    `await read(request, work)` must return `work(source)`, where `source` is a `queries.Source`, such as a `Reader`,
    that holds what the request's sender may see. In the store, that is the function through which the API's own
    routes read. If it raises a UserError, or an error with an HTTP `status`, the page shows the message.

    `live` is false for a file, whose present is its end unless a store is still writing it. With a `door`, a
    status of 401 shows a form that asks for a token.
    """
    site, pages = _Site(read, live, door), Pages()
    return [
        web.get("/", _redirect),
        web.get("/ui", _redirect),
        web.get("/ui/head", site.head),
        *site.page("", "overview", pages.overview),
        *site.page("object", "object", pages.object),
        *site.page("incident", "incident", pages.incident),
        *(_asset(name, content_type) for name, content_type in ASSETS.items()),
    ]


class _Site:
    def __init__(self, read: Read, live: bool, door: Login | None) -> None:
        self._read = read
        self._door = door
        self._live = live

    async def head(self, request: web.Request) -> web.Response:
        """The script polls this, and fetches its page again when the answer changes."""
        try:
            head = await RequestLedger(self._read, request).head()
        except Exception as error:
            return web.Response(status=_status(error), text=str(error), headers=HEADERS)
        return web.Response(text=_version(head, sight_of(head, now(), live=self._live)), headers=HEADERS)

    def page(
        self, path: str, template: str, gather: Callable[[RequestContext], Awaitable[Context]]
    ) -> list[web.RouteDef]:
        async def handle(request: web.Request) -> web.Response:
            address = PageUrl(path, {name: value for name, value in request.query.items() if value})
            context: dict[str, Any] = {"here": address, "live": self._live, "door": bool(self._door)}
            context |= {"head": None, "zone": UTC, "trust": None}
            try:
                if self._door and request.method == "POST":
                    return await _pass_through(self._door, request, path)
                context["zone"] = address.zone()
                visit = await self._visit(request, address)
                context |= {"head": visit.head, "now": visit.now, "version": _version(visit.head, visit.sight)}
                context |= {"cluster": cluster_name(visit.head), "limits": limits(visit.head)}
                return await _respond(template, context | await gather(visit), 200)
            except Exception as error:
                status = _status(error)
                shown = "login" if self._door and status in (401, 403) else "problem"
                tried = status != 401 or request.method == "POST" or bool(request.cookies)
                return await _respond(shown, context | {"message": str(error), "tried": tried}, status)

        return [web.get(f"/ui/{path}", handle), *([web.post(f"/ui/{path}", handle)] if self._door else [])]

    async def _visit(self, request: web.Request, address: PageUrl) -> RequestContext:
        ledger = RequestLedger(self._read, request)
        head = await ledger.head()
        sight = sight_of(head, now(), live=self._live)
        first = await ledger.first(EventQuery(kept=True)) if sight.ended else None
        calendar = Calendar(sight.present, address.zone(), first.event.time if first else None)
        return RequestContext(address, ledger, head, sight, calendar)


def _version(head: Head, sight: Freshness) -> str:
    """Missing heartbeats change the page, although no event comes."""
    return f"{head.position or ''}{' silent' if sight.silence else ''}"


async def _pass_through(door: Login, request: web.Request, path: str) -> web.Response:
    """The form is sent to the page that was asked for, so a link from an alert still leads there."""
    if request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
        raise HttpError(403, "That form came from another site.")
    form = await request.post()
    query = request.rel_url.raw_query_string
    response = web.Response(status=303, headers=HEADERS | {"Location": f"./{path}{'?' * bool(query)}{query}"})
    if "leave" in form:
        door.log_out(request, response)
    else:
        await door.log_in(request, str(form.get("token", "")), response)
    return response


def _status(error: Exception) -> int:
    """Raises again any error whose message was not written for people."""
    status = getattr(error, "status", 500 if isinstance(error, UserError) else None)
    if not isinstance(status, int) or isinstance(error, web.HTTPException):
        raise error
    return status


async def _respond(template: str, context: Context, status: int) -> web.Response:
    text = await asyncio.to_thread(render, template, context)
    response = web.Response(status=status, text=text, content_type="text/html", headers=HEADERS)
    response.enable_compression()
    return response


async def _redirect(_: web.Request) -> web.Response:
    return web.Response(status=302, headers={"Location": "ui/"})


def _asset(name: str, content_type: str) -> web.RouteDef:
    body = (files("rayledger_store.web") / "static" / name).read_bytes()

    async def handle(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=content_type, charset="utf-8", headers=HEADERS)

    return web.get(f"/ui/{name}", handle)
