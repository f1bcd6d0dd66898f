"""A running store's ledger, over its HTTP API. Uses urllib, which loads in a tenth of aiohttp's time."""

import json
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPException
from typing import TypeVar
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import ProxyHandler, build_opener

from rayledger.terminal import plain
from rayledger_runtime.errors import UserError, describe
from rayledger_store import queries, wire

T = TypeVar("T")

DEFAULT_SERVER = "127.0.0.1:8470"
"""Where `run` listens. Not taken from the settings, which are slow to load."""
TIMEOUT_SECONDS = 60
LOOPBACK = ("127.0.0.1", "localhost", "::1")


class Remote:
    def __init__(self, server: str, installation: str | None) -> None:
        self._url = (server if "://" in server else f"http://{server}").rstrip("/")
        self._scope = {"installation": installation} if installation else {}
        try:
            parts = urlsplit(self._url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and "@" not in self._url
        except ValueError:
            usable = False
        if not usable:
            raise UserError("--server must read http://HOST:PORT or https://HOST, with no user or password")
        self._opener = build_opener(ProxyHandler({} if parts.hostname in LOOPBACK else None))

    def head(self) -> queries.Head:
        return self._get("head", queries.Query(), queries.Head.model_validate_json)

    def objects(self, query: queries.ObjectQuery) -> queries.ObjectPage:
        return self._get("objects", query, queries.ObjectPage.model_validate_json)

    def events(self, query: queries.EventQuery) -> queries.EventPage:
        return self._get("events", query, wire.load_events)

    def snapshot(self, query: queries.SnapshotQuery) -> queries.SnapshotAnswer:
        return self._get("snapshot", query, queries.SnapshotAnswer.model_validate_json)

    def chain(self, query: queries.ChainQuery) -> queries.ChainPage:
        return self._get("chain", query, queries.ChainPage.model_validate_json)

    def _get(self, route: str, query: queries.Query, parse: Callable[[bytes], T]) -> T:
        parameters = urlencode(query.model_dump(mode="json", exclude_defaults=True) | self._scope)
        try:
            with self._opener.open(f"{self._url}{queries.API}/{route}?{parameters}", timeout=TIMEOUT_SECONDS) as reply:
                return parse(reply.read())
        except HTTPError as error:
            raise self._refusal(error) from None
        except (OSError, HTTPException) as error:
            cause = plain(describe(getattr(error, "reason", error)))
            advice = "start `rayledger run`, or pass --server URL or --ledger FILE"
            raise NoStore(f"no store answers at {self._url} ({cause}); {advice}") from None
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{self._url} does not answer as a rayledger store; check --server") from None

    def _refusal(self, error: HTTPError) -> UserError:
        with error, suppress(ValueError, KeyError, TypeError, OSError, HTTPException):
            message = plain(str(json.loads(error.read(1 << 16))["error"]))
            return UserError(f"the store at {self._url} says: {message}", exit_code=3 if error.code == 500 else 2)
        return UserError(f"{self._url} does not answer as a rayledger store (HTTP {error.code}); check --server")


class NoStore(UserError):
    """Nothing answered at all, so a command may do without history."""
