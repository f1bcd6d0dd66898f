"""Counts the idle time of each cluster that asks for idle termination. No other cluster is asked anything.

The count lives only here, and any doubt starts it again. That delays a termination, and can never hasten one.
"""

import time
from datetime import datetime

import structlog

from rayledger_core.ray.idle_termination import IdleOptions
from rayledger_core.state import RayCluster, idleness
from rayledger_prober.activity.reading import Reading, read_activity
from rayledger_prober.context import ProberContext
from rayledger_prober.dashboard import RESTARTED, DashboardClient, HeadReplaced
from rayledger_prober.poller import Poller, PollerManager
from rayledger_prober.shards import Shard
from rayledger_prober.targets import target_of
from rayledger_prober.transport import NoAnswer
from rayledger_proto.activity import ActivityProbed
from rayledger_proto.base import Json
from rayledger_proto.envelope import Stored
from rayledger_proto.gaps import Gap
from rayledger_proto.observations import SnapshotEnded
from rayledger_runtime.bus import Bus
from rayledger_runtime.clock import now
from rayledger_runtime.errors import UserError
from rayledger_runtime.service import wait_until_set

log = structlog.get_logger()

PAUSES_A_ROUND = 5
"""By default 10 s."""
LATE_SECONDS = 15
"""By how much more than that two answers may lie apart, before the time between them counts as unseen."""


class ActivityPoller(Poller[ActivityProbed]):
    def __init__(self, head: DashboardClient, bus: Bus) -> None:
        super().__init__(head, bus)
        self._view, self._pause = head.context.view, PAUSES_A_ROUND * self._settled_pause
        self._idle_since: datetime | None = None
        self._last: tuple[str, Reading] | None = None
        """The incarnation and the answer, if the last probe found no work."""
        self._answered = 0.0

    def start_over(self) -> None:
        self._idle_since = None

    async def run(self) -> None:
        while True:
            self.wake.clear()
            try:
                await self._round()
            except UserError:
                return  # NATS has closed the connection permanently, which ends the whole service.
            except Exception:
                self.start_over()
                log.exception("probing for activity failed", cluster=self.head.target.cluster.name)
            await wait_until_set(self.wake, self._pause)

    async def _round(self) -> None:
        target, asked_at = self.head.target, now()
        cluster = self._view.objects.get(target.cluster.uid, RayCluster)
        if cluster is None or (options := idleness.options_of(cluster)) is None:
            return
        held = idleness.why_held(self._view.objects, cluster, options)
        found = {"held": held} if held else await self._ask()
        if found:
            self.start_over()
        elif self._idle_since is None:
            self._idle_since = now()
        activity = ActivityProbed(
            cluster=target.cluster,
            head=target.head,
            restarts=target.restarts,
            asked_at=asked_at,
            idle_since=self._idle_since,
            **found,
        )
        if self._is_news(activity, options):
            self.published = activity
            await self._bus.publish(self._bus.event(activity))

    async def _ask(self) -> Json:
        """The fields that say why the cluster is not idle. Empty if it is."""
        before, self._last = self._last, None
        try:
            identity = (await self.head.read()).probe
            if identity.failure:
                return {"unknown": identity.message or identity.failure}
            reading = await read_activity(self.head)
        except NoAnswer as error:
            return {"unknown": str(error)}
        except HeadReplaced:
            return {"unknown": str(RESTARTED)}
        if reading.work:
            return {"work": reading.work}
        late = time.monotonic() - self._answered > self._pause + LATE_SECONDS
        self._last, self._answered = (identity.incarnation, reading), time.monotonic()
        if before is None or late or before[0] != identity.incarnation:
            self.start_over()
        return {"work": ("recent",)} if before and reading.shows_work_since(before[1]) else {}

    def _is_news(self, activity: ActivityProbed, options: IdleOptions) -> bool:
        """Once the timeout has passed every probe is, because the planner acts only on a fresh one."""
        overdue = activity.idle_since is not None and activity.asked_at - activity.idle_since >= options.timeout
        last = self.published
        return overdue or last is None or activity != last.model_copy(update={"asked_at": activity.asked_at})


class ActivityPollers(PollerManager[ActivityPoller]):
    def __init__(self, context: ProberContext, bus: Bus, shard: Shard) -> None:
        super().__init__(context, bus, shard)
        self._policy = context.settings.policy
        self._missed_events = False

    def notice_gaps(self, stored: Stored) -> None:
        """Call it before the view takes the event. What was not watched or not recorded is not idle time."""
        data, position = stored.event.data, self._view.position
        lost = stored.position != (position.stream, position.sequence + 1)
        # The snapshot that ends a gap can come before the event that closes it.
        recovered = self._missed_events and isinstance(data, SnapshotEnded)
        if lost or (isinstance(data, Gap) and data.until is None and data.cause != "prober-silent"):
            self._missed_events = True
        elif recovered:
            self._missed_events = False
        if lost or recovered or isinstance(data, Gap):
            for poller in self._pollers.values():
                poller.start_over()

    async def update(self, uid: str) -> None:
        cluster = self._view.objects.get(uid, RayCluster)
        target = target_of(self._view, cluster) if cluster and self._is_wanted(cluster) else None
        if uid in self._pollers and self._pollers[uid].head.target != target:
            await self._stop(uid)
        if target and uid not in self._pollers:
            self._start(uid, ActivityPoller(DashboardClient(target, self._context), self._bus))

    def _is_wanted(self, cluster: RayCluster) -> bool:
        managed = self._policy.mode == "manage" and cluster.namespace not in self._policy.excluded_namespaces
        return managed and idleness.options_of(cluster) is not None and self._shard.has(cluster.namespace, cluster.name)
