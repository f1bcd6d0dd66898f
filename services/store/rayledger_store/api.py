"""The HTTP API. Every route is a GET that takes one query's fields as its parameters."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from aiohttp import web
from pydantic import ValidationError
from sqlalchemy import Connection

from rayledger_proto.base import Model, Position
from rayledger_store import codec, wire
from rayledger_store.database import DATABASE_ERRORS, Database
from rayledger_store.queries import (
    API,
    ChainQuery,
    Damaged,
    EventPage,
    EventQuery,
    GapQuery,
    Head,
    ObjectQuery,
    Query,
    SnapshotQuery,
    Source,
)
from rayledger_store.reader import Reader

Q = TypeVar("Q", bound=Query)
T = TypeVar("T")


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Api:
    def __init__(self, installation: str, lag: Callable[[Position | None], Awaitable[int | None]]) -> None:
        self.database: Database | None = None
        self._installation = installation
        self._lag = lag
        self._recent = codec.Recent()

    def forget_rows(self) -> None:
        self._recent = codec.Recent()

    def routes(self) -> list[web.RouteDef]:
        return [
            self._route("head", Query, lambda reader, _: reader.head()),
            self._route("objects", ObjectQuery, Reader.objects),
            self._route("events", EventQuery, Reader.events),
            self._route("gaps", GapQuery, Reader.gaps),
            self._route("snapshot", SnapshotQuery, Reader.snapshot),
            self._route("chain", ChainQuery, Reader.chain),
        ]

    def _route(self, name: str, form: type[Q], answer: Callable[[Reader, Q], Model | EventPage]) -> web.RouteDef:
        async def handle(request: web.Request) -> web.Response:
            parameters = dict(request.query)
            installation = parameters.pop("installation", self._installation)
            try:
                query = _parse(form, parameters)
                result = await self._read(installation, lambda reader: answer(reader, query))
            except Refusal as refusal:
                return web.json_response({"error": str(refusal)}, status=refusal.status)
            if isinstance(result, Head) and installation == self._installation:
                result = result.model_copy(update={"lag": await self._lag(result.position)})
            body = wire.dump_events(result) if isinstance(result, EventPage) else result.model_dump_json().encode()
            return web.Response(body=body, content_type="application/json")

        return web.get(f"{API}/{name}", handle)

    async def read(self, _: web.Request, work: Callable[[Source], T], /) -> T:
        """How the web page reads."""
        return await self._read(self._installation, work)

    async def _read(self, installation: str, answer: Callable[[Reader], T]) -> T:
        def work(connection: Connection) -> T:
            if installation == self._installation:
                return answer(Reader(connection, installation, self._recent))
            reader = Reader(connection, installation)
            if installation not in (known := reader.installations()):
                raise Refusal(
                    404, f"there is no installation {installation[:63]!r}; this ledger has {', '.join(known)}"
                )
            return answer(reader)

        if (database := self.database) is None:
            raise Refusal(503, "the store has not opened its database yet")
        try:
            return await database.read(work)
        except Damaged as damage:
            raise Refusal(500, str(damage)) from None
        except DATABASE_ERRORS as error:
            raise Refusal(503, f"the store cannot read its database ({database.explain(error)})") from None


def _parse(form: type[Q], parameters: dict[str, Any]) -> Q:
    try:
        return form.model_validate(parameters)
    except ValidationError as error:
        first = error.errors()[0]
        known = ", ".join([*form.model_fields, "installation"])
        problem = f"unknown; this route takes {known}" if first["type"] == "extra_forbidden" else first["msg"]
        raise Refusal(400, f"parameter {first['loc'][0]}: {problem}") from None
    except OverflowError:
        raise Refusal(400, "a time is out of range") from None
