"""The routes."""

from aiohttp import web

from rayledger_store.web.ledger import Ledger, Read


def routes(read: Read, *, live: bool = True) -> list[web.RouteDef]:
    """The page under `/ui/`, and a redirect to it from `/`.

    `await read(request, work)` must return `work(source)`, where `source` is a `queries.Source`, such as a `Reader`,
    that holds what the request's sender may see. It may raise `api.Refusal` or `UserError`, which the page shows.
    In the store, that is the function through which the API's own routes read:

        routes(lambda request, work: self._read(self._installation, work))

    `live` is false for a file, whose present is its last event rather than the clock's time.
    """

    async def head(request: web.Request) -> web.Response:
        return web.Response(text=str((await Ledger(read, request).head()).position))

    return [web.get("/ui/head", head)]
