"""The two ways to reach a pod's port: directly at its address, or through the API server's proxy."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import ClassVar, Literal

import aiohttp
from yarl import URL

from rayledger_core.kube import nested
from rayledger_prober.parsing import json_object
from rayledger_proto.base import Json, Ref
from rayledger_runtime.kube import Kube, Reply, Unreachable, path_of
from rayledger_runtime.kube.client import Sink, never_resending, read_reply
from rayledger_runtime.settings import Settings

Failure = Literal["unreachable", "timeout", "unauthorized", "proxy-forbidden", "error"]

MAX_REPLY_BYTES = 32 << 20


class NoAnswer(Exception):
    """A request got no usable reply. The message never varies between attempts, so it is published only once."""

    def __init__(
        self, failure: Failure, message: str, *, delivered: bool = True, http_status: int | None = None
    ) -> None:
        super().__init__(message)
        self.failure, self.http_status = failure, http_status
        self.delivered = delivered
        """False only if the request cannot have reached the pod."""


@dataclass(frozen=True)
class Address:
    pod: Ref
    ip: str
    port: int

    @cached_property
    def url_of(self) -> Callable[[str], URL]:
        """Cached: a head is always asked for the same few paths, and parsing a URL is a fifth of a request's CPU."""
        origin = URL.build(scheme="http", host=self.ip, port=self.port)
        return lru_cache(maxsize=8)(lambda path: URL(f"{origin}{path}"))


@dataclass(frozen=True)
class Request:
    path: str
    headers: Mapping[str, str]
    timeout: float
    method: Literal["GET", "PUT", "POST"] = "GET"
    body: Json | None = None
    sink: Sink | None = None
    max_bytes: int = MAX_REPLY_BYTES


class PodTransport(ABC):
    name: ClassVar[Literal["direct", "proxy"]]

    def __init__(self, *, read_only: bool) -> None:
        self._read_only = read_only

    async def send(self, to: Address, request: Request) -> Reply:
        """The pod's own reply, whatever its status. Every request to Ray passes through here."""
        if self._read_only and request.method != "GET":
            raise PermissionError("only `manage` may change Ray")
        return await self._send(to, request)

    @abstractmethod
    async def _send(self, to: Address, request: Request) -> Reply: ...


class DirectTransport(PodTransport):
    name = "direct"

    def __init__(self, session: aiohttp.ClientSession, *, read_only: bool) -> None:
        super().__init__(read_only=read_only)
        self._session = session

    async def _send(self, to: Address, request: Request) -> Reply:
        try:
            async with self._session.request(
                request.method,
                to.url_of(request.path),
                headers=request.headers,
                json=request.body,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=request.timeout),
            ) as response:
                return await read_reply(response, request.max_bytes, request.sink)
        except TimeoutError:
            raise _timed_out(to, request) from None
        except aiohttp.ClientConnectorError as error:
            raise _not_connected(to, refused=isinstance(error.os_error, ConnectionRefusedError)) from None
        except (aiohttp.ClientPayloadError, aiohttp.ClientResponseError):
            raise NoAnswer("error", f"the reply from port {to.port} is cut short, malformed or too large") from None
        except (aiohttp.ClientError, OSError):
            raise _cut_off(to) from None


class PodProxyTransport(PodTransport):
    name = "proxy"

    def __init__(self, kube: Kube, *, read_only: bool) -> None:
        super().__init__(read_only=read_only)
        self._kube = kube

    async def _send(self, to: Address, request: Request) -> Reply:
        path = f"{path_of('Pod', to.pod.namespace, f'{to.pod.name}:{to.port}')}/proxy{request.path}"
        try:
            reply = await self._kube.request(
                request.method,
                path,
                request.body,
                headers=request.headers,
                timeout=request.timeout,
                limit=request.max_bytes,
                sink=request.sink,
            )
        except Unreachable as error:
            if error.reason == "Timeout":
                raise _timed_out(to, request) from None
            raise NoAnswer("error", "no complete reply came from the API server's proxy") from None
        if refusal := _refusal_by_api_server(reply, to, request):
            raise refusal
        return reply


def _refusal_by_api_server(reply: Reply, to: Address, request: Request) -> NoAnswer | None:
    """The API server's own errors are Status objects, which Ray never sends."""
    status = json_object(reply.body) if reply.status >= 400 else None
    if nested.string(status, "kind") != "Status":
        return None
    message = nested.string(status, "message")
    if reply.status == 403:
        verb = {"GET": "get", "PUT": "update", "POST": "create"}[request.method]
        return NoAnswer("proxy-forbidden", f"this account may not {verb} pods/proxy", delivered=False)
    if "dial tcp" in message or reply.status in (400, 404):
        return _not_connected(to, refused="connection refused" in message)
    if "error trying to reach service" in message:
        return _cut_off(to)
    return NoAnswer("error", f"the API server answered {reply.status}", delivered=reply.status >= 500)


def _timed_out(to: Address, request: Request) -> NoAnswer:
    return NoAnswer("timeout", f"port {to.port} did not answer within {request.timeout:g} s")


def _not_connected(to: Address, *, refused: bool) -> NoAnswer:
    what = "refused the connection" if refused else "cannot be reached"
    return NoAnswer("unreachable", f"port {to.port} {what}", delivered=False)


def _cut_off(to: Address) -> NoAnswer:
    return NoAnswer("unreachable", f"port {to.port} closed the connection without a reply")


def uses_proxy(kube: Kube, settings: Settings) -> bool:
    return settings.reach == "proxy" or (settings.reach == "auto" and not kube.in_cluster)


@asynccontextmanager
async def open_transport(kube: Kube, settings: Settings, *, read_only: bool) -> AsyncIterator[PodTransport]:
    if uses_proxy(kube, settings):
        yield PodProxyTransport(kube, read_only=read_only)
        return
    # No limit on connections, or hung heads would starve the others.
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar()) as session:
        yield DirectTransport(never_resending(session), read_only=read_only)
