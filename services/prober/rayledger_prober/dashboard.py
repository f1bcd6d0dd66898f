"""Questions to one run of one Ray head."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar
from urllib.parse import quote

import orjson

from rayledger_core.ray import specs
from rayledger_core.state import View
from rayledger_prober import cluster_state
from rayledger_prober.config_ids import ConfigIds
from rayledger_prober.masker import Masker
from rayledger_prober.serve_state import declared_apps, read_serve, word
from rayledger_prober.targets import HeadTarget
from rayledger_prober.tokens import Token, find_token
from rayledger_prober.transport import NoAnswer, Request, Transport
from rayledger_proto.base import Json
from rayledger_proto.probes import Demand, HeadProbed, MemoryKill, RayNode, ServeState
from rayledger_runtime.kube import ApiError, Kube, Reply
from rayledger_runtime.settings import Settings

T = TypeVar("T")

VERSION = "/api/version"
JOBS = "/api/jobs/"
APPLICATIONS = "/api/serve/applications/"
# The first question about Serve connects the dashboard to Ray, which takes seconds on a busy node.
ASK_SECONDS = 10.0
HEALTH_SECONDS = 5.0
SUBMIT_SECONDS = 60.0
TOKEN_RETRY_SECONDS = 15.0
LONGEST_LINE = 500


class HeadReplaced(Exception):
    """What answered is not the run that was asked for, or not from start to end."""


@dataclass(frozen=True)
class Reading:
    probe: HeadProbed
    details: Json = field(default_factory=dict, repr=False)
    """Serve's whole reply, secrets included."""


class DashboardClient:
    def __init__(
        self,
        target: HeadTarget,
        kube: Kube,
        route: Transport,
        settings: Settings,
        scrubber: Masker,
        view: View | None = None,
    ) -> None:
        self.target = target
        self.kube = kube
        self.scrubber = scrubber
        self.config_ids = ConfigIds(kube, target.cluster, view)
        self._view = view
        self._route = route
        self._settings = settings
        self._token = Token()
        self._token_due: float | None = 0
        self._token_read_at = 0.0
        self._takes_token = True
        """False while Ray has authentication off, when it refuses any request that has a token."""
        self._was_away = False
        """Whether a connection has failed since the pod was last read."""
        self._version: Json | None = None
        self._configs: list[Any] = []
        self._confirmed: object = None

    def unknown(self, error: NoAnswer) -> HeadProbed:
        return self._probed(failure=error.failure, message=str(error))

    async def read(self, serving: ServeState | None = None) -> Reading:
        """Ray's identity and Serve's state. Raises Replaced rather than mix two incarnations.

        `serving` is the last state, if all its apps ran. A new run cannot have reached it since, so it proves identity.
        """
        try:
            self._require_presence()
            await self._refresh_token()
            reading = await self._read_serve(serving) if self.target.proxy else Reading(await self._identify())
        except NoAnswer as error:
            self._version = None
            return Reading(self.unknown(error))
        await self._confirm(reading.probe)
        return reading

    async def _identify(self) -> HeadProbed:
        self._version = await self._get(VERSION)
        return self._identity(self._version)

    def _identity(self, version: Json) -> HeadProbed:
        incarnation = word(version, "session_name") or f"{self.target.head.uid}/{self.target.restarts}"
        return self._probed(incarnation=incarnation, ray_version=word(version, "ray_version"))

    async def _read_serve(self, serving: ServeState | None) -> Reading:
        # Serve's reply names no session, so it is asked between two replies that do; the first is the last probe's.
        remembered = self._version
        before = self._identity(remembered) if remembered else await self._identify()
        details: Json = {}
        try:
            details = await self._get(APPLICATIONS)
            self._learn(details)
            serve = await self.scrubber.fit(self.kube, lambda: read_serve(details, self.scrubber))
            found: Json = {"serve": serve.model_copy(update={"config_id": await self.config_ids.echoed(details)})}
        except NoAnswer as error:
            if remembered and error.failure == "timeout":
                raise  # The whole head may have hung, and asking for its session would only double the wait.
            found = {"failure": error.failure, "message": str(error)}
        unchanged = remembered and serving and found.get("serve") == serving
        if not unchanged and await self._identify() != before:
            raise HeadReplaced
        return Reading(before.model_copy(update=found), details)

    def _learn(self, details: Json) -> None:
        configs = [app.get("deployed_app_config") for app in declared_apps(details).values()]
        self.scrubber.add(specs.string(details, "applied_config_id"))
        if configs != self._configs:
            self._configs = configs
            self.scrubber.learn({"applications": configs})

    async def _confirm(self, probe: HeadProbed) -> None:
        """The view may lag behind a restart, so news that could come from the next run is checked against the pod."""
        news = specs.string(self._version, "session_name") or probe
        if news != self._confirmed:
            # With the API server away the view is known to be doubtful, and Ray's answer is the best there is.
            with suppress(ApiError):
                await self._live_pod()
            self._confirmed = news

    async def _live_pod(self) -> Json:
        pod = await self.kube.get("Pod", self.target.head.namespace, self.target.head.name)
        if pod is None or not self.target.is_run_by(pod):
            raise HeadReplaced
        return pod

    async def _refresh_token(self) -> None:
        if self._token_due is None or time.monotonic() < self._token_due:
            return
        try:
            pod = await self._live_pod()
        except ApiError:
            raise NoAnswer("error", "the head's pod could not be read from the API server") from None
        self.scrubber.learn(pod)
        self._token = await find_token(self.kube, self._settings, pod)
        self._token_due, self._token_read_at = None, time.monotonic()
        self.scrubber.add(self._token.value)

    async def proxy_is_healthy(self) -> bool | None:
        """None if the question did not get as far as the pod's network."""
        if self.target.proxy is None:
            return None
        try:
            self._require_presence()
            # No token: this port is served by the user's code.
            reply = await self._route.send(self.target.proxy, Request("/-/healthz", {}, HEALTH_SECONDS))
        except NoAnswer as error:
            return False if error.failure in ("unreachable", "timeout") else None
        return reply.status == 200

    async def nodes(self) -> tuple[RayNode, ...] | None:
        return await self._optional(cluster_state.NODES, lambda reply: cluster_state.read_nodes(reply, self.scrubber))

    async def demands(self) -> tuple[Demand, ...] | None:
        return await self._optional(cluster_state.DEMANDS, cluster_state.read_demands)

    async def memory_kills(self) -> tuple[MemoryKill, ...] | None:
        path = cluster_state.MEMORY_KILLS
        return await self._optional(path, lambda reply: cluster_state.read_memory_kills(reply, self.scrubber))

    async def submit(self, config: Json) -> Reply:
        return await self._send(Request(APPLICATIONS, {}, SUBMIT_SECONDS, "PUT", config))

    async def fit(self, line: Callable[[], str]) -> str:
        """A line that is made from a reply's text, as it may be published."""

        def read() -> str:
            self.scrubber.study_first()
            return self.scrubber.output(line(), LONGEST_LINE)

        return await self.scrubber.fit(self.kube, read)

    async def job(self, job_id: str) -> Json | None:
        """Ray's whole record of a job, secrets included. None if it knows no such job."""
        reply = await self._ask(_job_path(job_id))
        return None if reply.status == 404 else _object(reply, JOBS)

    async def submit_job(self, submission: Json) -> Reply:
        return await self._send(Request(JOBS, {}, SUBMIT_SECONDS, "POST", submission))

    async def stop_job(self, job_id: str) -> Reply:
        return await self._send(Request(f"{_job_path(job_id)}/stop", {}, ASK_SECONDS, "POST"))

    async def _optional(self, path: str, read: Callable[[Json], T | None]) -> T | None:
        try:
            reply = await self._get(path)
            return await self.scrubber.fit(self.kube, lambda: read(reply))
        except NoAnswer:
            return None

    async def _get(self, path: str) -> Json:
        return _object(await self._ask(path), path)

    async def _ask(self, path: str) -> Reply:
        reply = await self._send(Request(path, {}, ASK_SECONDS))
        if reply.status in (401, 403):
            self._token_due = self._token_read_at + TOKEN_RETRY_SECONDS
            lacking = self._token.lacking
            raise NoAnswer("unauthorized", f"Ray wants a token, and {lacking}" if lacking else "Ray refused the token")
        return reply

    async def _send(self, request: Request) -> Reply:
        """To the dashboard, with the token or without, whichever this head accepts."""
        if self._was_away and (self._token.value or request.body):
            await self._check_who_answers()
        with_token = self._takes_token
        reply = await self._send_once(request, with_token=with_token)
        if reply.status == 401 and self._token.value:
            reply = await self._send_once(request, with_token=not with_token)
            if reply.status != 401:
                self._takes_token = not with_token
        return reply

    async def _send_once(self, request: Request, *, with_token: bool) -> Reply:
        self._require_presence()
        if with_token and self._token.value:
            # Not `Authorization`, which the API server's proxy takes for itself.
            request = replace(request, headers={"x-ray-authorization": f"Bearer {self._token.value}"})
        try:
            return await self._route.send(self.target.dashboard, request)
        except NoAnswer as error:
            self._was_away |= error.failure == "unreachable"
            raise

    def _require_presence(self) -> None:
        if self._view and (absence := self.target.absence(self._view)):
            raise NoAnswer("unreachable", absence, delivered=False)

    async def _check_who_answers(self) -> None:
        """The view may lag, so when the address answers again after a silence, the pod is read before it is trusted."""
        try:
            await self._send_once(Request(VERSION, {}, ASK_SECONDS), with_token=False)
            await self._live_pod()
        except NoAnswer as error:
            raise NoAnswer(error.failure, str(error), delivered=False) from None
        except HeadReplaced:
            raise NoAnswer("unreachable", "the head's Ray container is not running", delivered=False) from None
        except ApiError:
            raise NoAnswer("error", "the head's pod could not be read from the API server", delivered=False) from None
        self._was_away = False

    def _probed(self, **found: Any) -> HeadProbed:
        target = self.target
        return HeadProbed(
            cluster=target.cluster, head=target.head, restarts=target.restarts, route=self._route.name, **found
        )


def _object(reply: Reply, path: str) -> Json:
    if reply.status != 200:
        raise NoAnswer("error", f"Ray answered {reply.status} to GET {path}")
    with suppress(orjson.JSONDecodeError):
        if isinstance(body := orjson.loads(reply.body), dict):
            return body
    raise NoAnswer("error", f"the reply to GET {path} is not a JSON object")


def _job_path(job_id: str) -> str:
    """The id is a user's text, which must not lead to another route."""
    if "/" in job_id or not job_id.strip("."):
        raise NoAnswer("error", "the job's id cannot be part of a URL", delivered=False)
    return JOBS + quote(job_id, safe="")
