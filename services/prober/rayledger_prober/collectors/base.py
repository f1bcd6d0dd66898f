"""What a collector declares. `CollectorHost` does the rest."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from rayledger_prober.dashboard import DashboardClient
from rayledger_prober.masker import Masker
from rayledger_proto.base import Model

ROUND_SECONDS = 15


class Collector(ABC):
    """One request to a head, and how its reply becomes one field of `HeadProbed`."""

    field: str
    route: str
    max_items: int
    """A longer result counts as a failure, so that it cannot make the event too large to publish."""
    interval_seconds = ROUND_SECONDS
    """A multiple of ROUND_SECONDS. While the head is not settled, every collector runs in every round."""
    expires = True
    """Whether repeated failures make the field unknown. If not, the last result stays."""

    async def fetch(self, head: DashboardClient) -> Any:
        """Raises NoAnswer."""
        return await head.get_json(self.route)

    @abstractmethod
    def parse(self, reply: Any, masker: Masker) -> Sequence[Model] | None:
        """A tuple of results, or None if the reply lacks them. Free text must go through `masker.output`.

        Every change is published, so sort the results and leave out whatever varies while nothing happens.
        """
