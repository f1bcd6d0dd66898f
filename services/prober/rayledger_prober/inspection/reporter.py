"""Publishes what was found inside one cluster, as far as it is new."""

import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import structlog

from rayledger_core.diagnosis.context import top_owner
from rayledger_core.state import View
from rayledger_prober.targets import HeadTarget
from rayledger_proto.base import Payload
from rayledger_proto.inspections import (
    ClusterInspected,
    Inspected,
    LogExcerpt,
    RayLogsInspected,
    ServeInspected,
    UnreadLog,
)
from rayledger_runtime.bus import TooLarge

log = structlog.get_logger()

E = TypeVar("E", bound=Inspected)
Publish = Callable[[Payload], Awaitable[object]]

SERVE_BYTES_A_SECOND = 5000


class Reporter:
    def __init__(self, view: View, target: HeadTarget, publish: Publish) -> None:
        self._view, self._target, self._publish = view, target, publish
        self._serve: ServeInspected | None = None
        self._serve_due = 0.0
        self._state: dict[str, Any] = {}
        self._published_state: dict[str, Any] = {}
        self._unavailable: dict[str, str] = {}
        self._partial: tuple[str, ...] = ()
        self._unread: tuple[UnreadLog, ...] = ()
        self.unread_ips: set[str] = set()
        """The nodes whose logs could not be read at the last attempt."""

    @property
    def has_loose_ends(self) -> bool:
        """Whether the last word is that something waits or cannot be read, which stands until another comes."""
        found = self._state
        states = {each.state for name in ("placement_groups", "runtime_envs") for each in found.get(name, ())}
        waiting = found.get("pending_actors") or found.get("pending_tasks") or states - {"CREATED", "failed"}
        return bool(waiting or self.unread_ips)

    def republish(self) -> None:
        """For when the history may have been lost."""
        self._serve, self._published_state = None, {}

    def event(self, kind: type[E], **found: Any) -> E:
        target = self._target
        cluster = self._view.objects.get(target.cluster.uid)
        owner = top_owner(self._view, cluster) if cluster else None
        owner_uid = owner.uid if owner and owner is not cluster else ""
        return kind(cluster=target.cluster, owner_uid=owner_uid, head=target.head, restarts=target.restarts, **found)

    async def serve(self, serve: ServeInspected) -> None:
        """A change that comes too soon is published with a later call."""
        started = serve.controller or serve.deployments or self._serve
        if started and serve != self._serve and time.monotonic() >= self._serve_due:
            self._serve = serve
            self._serve_due = time.monotonic() + len(serve.model_dump_json()) / SERVE_BYTES_A_SECOND
            await self._send(serve)

    async def state(self, found: dict[str, Any], failed: dict[str, str], truncated: set[str]) -> None:
        """Takes fields of `ClusterInspected`, why others could not be fetched, and which are partial."""
        changed = {name: value for name, value in found.items() if value != self._published_state.get(name)}
        # An empty list of failures adds nothing to the history.
        news = {name: value for name, value in changed.items() if value or not name.startswith(("dead_", "failed_"))}
        unavailable = {name: why for name, why in self._unavailable.items() if name not in found} | failed
        partial = tuple(sorted((set(self._partial) - found.keys()) | truncated))
        self._state |= found
        self._published_state |= found
        if news or (unavailable, partial) != (self._unavailable, self._partial):
            self._unavailable, self._partial = unavailable, partial
            await self._send(self.event(ClusterInspected, **news, unavailable=unavailable, partial=partial))

    async def logs(self, excerpts: tuple[LogExcerpt, ...], unread: tuple[UnreadLog, ...] | None = None) -> None:
        """`unread` is None if that was not looked into."""
        if unread is None:
            unread = self._unread
        else:
            # An agent that is starting, or slow for a moment, fails once.
            before, self.unread_ips = self.unread_ips, {each.ip for each in unread}
            unread = tuple(each for each in unread if each.ip in before)
        if excerpts or unread != self._unread:
            self._unread = unread
            await self._send(self.event(RayLogsInspected, excerpts=excerpts, unread=unread))

    async def _send(self, event: Inspected) -> None:
        try:
            await self._publish(event)
        except TooLarge:
            log.warning("evidence is larger than NATS's max_payload", type=event.event_type, cluster=event.cluster.name)
