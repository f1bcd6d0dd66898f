"""What is asked of a head on the side, so that it can never hold up Serve's state."""

from rayledger_prober.dashboard import DashboardClient
from rayledger_proto.probes import Demand, HeadProbed, MemoryKill, RayNode

FAILURES_TO_UNHEALTHY = 3


class ProxyHealth:
    def __init__(self) -> None:
        self.healthy: bool | None = None
        self._failures = 0

    def record(self, answer: bool | None) -> bool:
        """Returns whether the verdict changed. One slow reply must not take a serving head out of its Service."""
        before = self.healthy
        self._failures = 0 if answer else self._failures + 1
        if answer or not before or self._failures >= FAILURES_TO_UNHEALTHY:
            self.healthy = answer
        return self.healthy != before


class Survey:
    """The nodes, demands and memory kills of one incarnation."""

    def __init__(self, incarnation: str) -> None:
        self.incarnation = incarnation
        self._nodes: tuple[RayNode, ...] | None = None
        self._demands: tuple[Demand, ...] | None = None
        self._kills: tuple[MemoryKill, ...] = ()
        self._missed_before = False

    async def refresh(self, head: DashboardClient, *, kills: bool) -> None:
        """An answer outlasts one failure to renew it."""
        nodes, demands = await head.nodes(), await head.demands()
        if nodes is not None or self._missed_before:
            self._nodes = nodes
        if demands is not None or self._missed_before:
            self._demands = demands
        self._missed_before = nodes is None or demands is None
        if kills and (found := await head.memory_kills()) is not None:
            self._kills = found

    def added_to(self, probe: HeadProbed) -> HeadProbed:
        if probe.incarnation != self.incarnation:
            return probe
        return probe.model_copy(update={"nodes": self._nodes, "demands": self._demands, "memory_kills": self._kills})
