"""What is asked of a head besides Serve's state. To add a collector, write its module and list it here."""

from rayledger_prober.collectors.base import Collector
from rayledger_prober.collectors.demands import Demands
from rayledger_prober.collectors.memory_kills import MemoryKills
from rayledger_prober.collectors.nodes import Nodes

COLLECTORS: tuple[Collector, ...] = (Nodes(), Demands(), MemoryKills())
