"""Whether the Serve proxy on the head takes requests. This decides traffic, so it is checked at the poller's pace."""

from rayledger_prober.dashboard import DashboardClient
from rayledger_prober.transport import NoAnswer, Request

REQUEST = Request("/-/healthz", {}, timeout=5.0)
FAILURES_TO_UNHEALTHY = 3
PAUSES_WHILE_HEALTHY = 2


class ProxyHealth:
    def __init__(self) -> None:
        self.healthy: bool | None = None
        """None if the head has no proxy, or if the request did not get as far as the pod's network."""
        self._failures = 0

    @property
    def pauses(self) -> int:
        """How many of the poller's pauses to wait before checking a healthy proxy again."""
        return 1 if self._failures else PAUSES_WHILE_HEALTHY

    async def check(self, head: DashboardClient) -> bool:
        """Returns whether `healthy` changed."""
        try:
            reply = await head.send_to_proxy(REQUEST)
        except NoAnswer as error:
            return self.record(False if error.failure in ("unreachable", "timeout") else None)
        return self.record(None if reply is None else reply.status == 200)

    def record(self, answer: bool | None) -> bool:
        before = self.healthy
        self._failures = 0 if answer else self._failures + 1
        # One slow reply must not take a serving head out of its Service.
        if answer or not before or self._failures >= FAILURES_TO_UNHEALTHY:
            self.healthy = answer
        return self.healthy != before
