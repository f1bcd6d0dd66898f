"""The services' clock. The core is only ever told the time."""

from datetime import UTC, datetime


def now() -> datetime:
    return datetime.now(UTC)
