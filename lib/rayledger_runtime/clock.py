"""The services' wall clock. The core never reads a clock: the time is passed to it."""

from datetime import UTC, datetime


def now() -> datetime:
    return datetime.now(UTC)
