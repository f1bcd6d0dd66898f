"""The disk under a SQLite ledger."""

import shutil
from dataclasses import dataclass
from pathlib import Path

MAX_RESERVE = 256 << 20
RESERVE_DIVISOR = 20


@dataclass(frozen=True)
class DiskSpace:
    free: int
    total: int

    @property
    def reserve(self) -> int:
        """What the ledger leaves free. Under `run`, NATS has the same disk, and decisions pause if it cannot write."""
        return min(MAX_RESERVE, self.total // RESERVE_DIVISOR)

    @property
    def is_short(self) -> bool:
        return self.free < self.reserve

    def __str__(self) -> str:
        return f"the disk is full: under {self.reserve / 2**20:.0f} MiB are free"


def disk_space_at(file: Path) -> DiskSpace | None:
    try:
        usage = shutil.disk_usage(file.parent)
    except OSError:
        return None
    return DiskSpace(usage.free, usage.total)
