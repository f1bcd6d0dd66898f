"""Requests and watches.

kubernetes-asyncio supplies the configuration and credentials. Its generated client is bypassed: models cost ten times
the CPU of plain JSON, and its watch fails on long lines and hides a 410.
"""

import random
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Self

import aiohttp
import orjson
from yarl import URL

from rayledger_proto.base import Json
from rayledger_runtime.errors import UserError, describe
from rayledger_runtime.kube import credentials
from rayledger_runtime.kube.parsing import loads
from rayledger_runtime.kube.resources import RESOURCES, path_of

MERGE_PATCH = "application/merge-patch+json"
PAGE = 100
"""Parsed objects are large. With kubectl's 500, listing 2,000 pods takes 90 MB more."""
MAX_REPLY_BYTES = 256 << 20
# The API server sends a bookmark each minute, but not for every kind, so a watch is also ended and renewed.
WATCH_SECONDS = (60, 90)


class ApiError(Exception):
    def __init__(self, status: int, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason


class Unreachable(ApiError):
    """No reply came, so a write may or may not have happened."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(0, describe(error), "Timeout" if isinstance(error, TimeoutError) else "")


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes

    def checked(self) -> Json:
        if self.status < 300:
            return loads(self.body)  # type: ignore[no-any-return]
        with suppress(orjson.JSONDecodeError, KeyError, TypeError):
            status = orjson.loads(self.body)
            raise ApiError(self.status, status["message"], status.get("reason", ""))
        raise ApiError(self.status, f"HTTP {self.status}: {self.body[:200].decode(errors='replace').strip()}")


def never_resending(session: aiohttp.ClientSession) -> aiohttp.ClientSession:
    """aiohttp repeats a PUT whose connection drops, which would cancel a Serve build. It has no public switch."""
    session._retry_connection = False
    return session


async def read_reply(response: aiohttp.ClientResponse, limit: int) -> Reply:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > limit:
            raise aiohttp.ClientPayloadError(f"the reply is over {limit >> 20} MiB")
    return Reply(response.status, bytes(body))


class Kube:
    cluster_name = ""
    """The kubeconfig's name for the cluster."""
    server = ""

    def root_certificates(self) -> str:
        return ""

    def __init__(self, context: str | None, found: credentials.Credentials, session: aiohttp.ClientSession) -> None:
        self._context = context
        self._credentials = found
        self._session = session

    @classmethod
    @asynccontextmanager
    async def connect(cls, context: str | None) -> AsyncIterator[Self]:
        """Fails with advice if there is no cluster."""
        found = await credentials.load(context)
        # No limit on connections: with one, watches and hung Ray heads would starve other calls.
        connector = aiohttp.TCPConnector(limit=0)
        agent = {"User-Agent": f"rayledger/{version('rayledger')}"}
        async with aiohttp.ClientSession(connector=connector, headers=agent) as session:
            kube = cls(context, found, never_resending(session))
            try:
                (await kube.request("GET", "/version", timeout=10)).checked()
            except (ApiError, orjson.JSONDecodeError) as error:
                raise UserError(
                    f"cannot use the Kubernetes API at {found.configuration.host} ({error}); "
                    "check that `kubectl version` works with this KUBECONFIG and --context"
                ) from None
            yield kube

    @property
    def in_cluster(self) -> bool:
        return self._credentials.in_cluster

    async def authorization(self) -> str | None:
        """The header that this client sends, unless it is known by a certificate."""
        return (await self._credentials.headers()).get("Authorization")

    async def _open(self, method: str, path: str, headers: Mapping[str, str], **options: Any) -> aiohttp.ClientResponse:
        async def send() -> aiohttp.ClientResponse:
            configuration = self._credentials.configuration
            return await self._session.request(
                method,
                URL(f"{configuration.host}".rstrip("/") + path, encoded=True),
                headers={**await self._credentials.headers(), **headers},
                ssl=self._credentials.tls,
                proxy=self._credentials.proxy,
                server_hostname=configuration.tls_server_name,
                allow_redirects=False,
                **options,
            )

        response = await send()
        # A credential plugin's token has expired. Ray's own 401, which the pod proxy passes on, is not JSON.
        if response.status == 401 and response.content_type == "application/json":
            response.release()
            with suppress(UserError):
                self._credentials = await credentials.load(self._context)
            response = await send()
        return response

    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        params: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 15,
        limit: int = MAX_REPLY_BYTES,
    ) -> Reply:
        """Raises only if no reply comes."""
        data = None if body is None else orjson.dumps(body)
        content = {"Content-Type": MERGE_PATCH if method == "PATCH" else "application/json"} if data else {}
        try:
            response = await self._open(
                method,
                path,
                {**content, **(headers or {})},
                params=params,
                data=data,
                timeout=aiohttp.ClientTimeout(total=timeout),
            )
            async with response:
                return await read_reply(response, limit)
        except (aiohttp.ClientError, TimeoutError, OSError) as error:
            raise Unreachable(error) from None

    async def get(self, kind: str, namespace: str, name: str) -> Json | None:
        reply = await self.request("GET", path_of(kind, namespace, name))
        return None if reply.status == 404 else reply.checked()

    async def create(self, body: Json) -> Json:
        path = path_of(body["kind"], body.get("metadata", {}).get("namespace", ""))
        return (await self.request("POST", path, body)).checked()

    async def replace(self, body: Json) -> Json:
        path = path_of(body["kind"], body["metadata"].get("namespace", ""), body["metadata"]["name"])
        return (await self.request("PUT", path, body)).checked()

    async def pages(self, kind: str, namespace: str = "", **selectors: str) -> AsyncGenerator[tuple[list[Json], str]]:
        """Each page of a list, with the version to watch from."""
        params = {"limit": str(PAGE), **selectors}
        while True:
            page = (await self.request("GET", path_of(kind, namespace), params=params, timeout=60)).checked()
            # List items lack these two fields, which watched objects have.
            typed = {"apiVersion": RESOURCES[kind].api_version, "kind": kind}
            yield [typed | item for item in page.get("items") or ()], page["metadata"]["resourceVersion"]
            if not page["metadata"].get("continue"):
                return
            params["continue"] = page["metadata"]["continue"]

    async def all(self, kind: str, namespace: str = "", **selectors: str) -> list[Json]:
        return [item async for items, _ in self.pages(kind, namespace, **selectors) for item in items]

    async def watch(self, kind: str, namespace: str, since: str, **selectors: str) -> AsyncGenerator[tuple[str, Json]]:
        """Yields ("OPENED", {}), then each change and bookmark until the server ends the watch."""
        seconds = random.randint(*WATCH_SECONDS)
        params = {"watch": "1", "resourceVersion": since, "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
        timeout = aiohttp.ClientTimeout(total=None, connect=10, sock_read=seconds + 10)
        try:
            response = await self._open("GET", path_of(kind, namespace), {}, params=params | selectors, timeout=timeout)
            async with response:
                if response.status != 200:
                    Reply(response.status, await response.read()).checked()
                yield "OPENED", {}
                partial = b""
                async for chunk in response.content.iter_any():
                    *lines, partial = (partial + chunk).split(b"\n")
                    for change in map(loads, filter(None, lines)):
                        if change["type"] == "ERROR":
                            raise ApiError(change["object"].get("code", 500), change["object"].get("message", ""))
                        yield change["type"], change["object"]
        except (aiohttp.ClientError, TimeoutError, OSError, orjson.JSONDecodeError) as error:
            raise Unreachable(error) from None

    async def allowed(self, verb: str, kind: str, namespace: str = "", subresource: str = "") -> bool:
        """Asks the API server, which every account may do."""
        resource = RESOURCES[kind]
        attributes = {"verb": verb, "group": resource.group, "resource": resource.plural, "namespace": namespace}
        review = {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": attributes | {"subresource": subresource}},
        }
        return bool((await self.create(review))["status"]["allowed"])
