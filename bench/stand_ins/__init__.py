"""Stand-ins for a node and for Ray's heads, so that a small machine can hold thousands of pods.

The API server and its controllers are real. Run them inside the development cluster.
"""

import sys
from pathlib import Path

from tests.support import http
from tests.support.process import Process

CONTROL = "http://127.0.0.1:8265/stand-in"


class StandIns(Process):
    """Both, in a process of their own. A head is known by its address."""

    def __init__(self, folder: Path) -> None:
        super().__init__([sys.executable, "-m", "bench.stand_ins"], folder / "stand-ins.log")

    def is_ready(self) -> bool:
        return self.resends() == []

    def hang(self, address: str) -> None:
        """Its dashboard takes requests from now on, and answers none."""
        http.request(f"{CONTROL}/hang/{address}", "POST")

    def lose_apps(self, address: str) -> None:
        http.request(f"{CONTROL}/lose/{address}", "POST")

    def resends(self) -> list[float]:
        """For each loss of apps so far that has been mended, the seconds until a config arrived."""
        return list(http.request(f"{CONTROL}/resends").json())
