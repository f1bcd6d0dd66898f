"""What a release is compared with, and why it failed. These are stored, so they hold facts and no sentences."""

from rayledger_proto.base import Model, Time

ABORTED = "Aborted"


class RequestCounts(Model):
    total: int = 0
    failed: int = 0


class Baseline(Model):
    """How the service was doing when a release began."""

    requests: dict[str, RequestCounts] = {}
    """By application."""
    unhealthy: tuple[str, ...] = ()
    """The applications that were failing already."""


class Failure(Model):
    reason: str
    at: Time
    app: str = ""
    requests: RequestCounts | None = None
    error: str = ""
    """Ray's own words, which are log data."""

    @property
    def summary(self) -> str:
        """What went wrong, without `error`, as a clause."""
        if self.reason == ABORTED:
            return "it was aborted"
        return f"app {self.app} failed" if self.app else "it failed"
