"""What Serve's own metrics say of a cluster's requests. Health checks are left out."""

from typing import ClassVar, Literal

from rayledger_proto.base import Model, Payload, Ref, Time

Protocol = Literal["http", "grpc"]


class AppRequests(Model):
    """The requests to one application, by one protocol, that ended in a period."""

    app: str
    """Empty for requests that matched no application."""
    protocol: Protocol = "http"
    statuses: dict[str, int]
    """How many ended with each HTTP status or gRPC code. 408 is Serve's time-out, and 499 a caller that left."""
    milliseconds: dict[str, int] = {}
    """The sum of their durations, by status."""
    latency: dict[str, int] = {}
    """How many of the successful ones fell in each of Ray's buckets, by its upper bound in milliseconds, or `+Inf`."""


class DeploymentLoad(Model):
    """One deployment's requests, including calls from other deployments."""

    app: str
    deployment: str
    queued: int = 0
    """Waiting for a replica at the end of the period."""
    running: int = 0
    """In a replica at the end of the period."""
    errors: int = 0
    """How many raised an exception during the period."""
    handled: int = 0
    """How many succeeded during the period. Only for an application that has been called only through handles."""


class RequestPeriod(Model):
    """The times are those of scrapes. Ray exports about every 10 s, so a request may have ended that much earlier."""

    since: Time
    until: Time
    apps: tuple[AppRequests, ...] = ()
    deployments: tuple[DeploymentLoad, ...] = ()
    """Only those with a figure that is not zero."""
    open: dict[Protocol, int] = {}
    """Requests that the proxies had taken and not finished at the end of the period."""
    lost: int = 0
    """Requests that were open at a proxy when it was last read, before its pod went or restarted."""
    unread: dict[str, str] = {}
    """By name, some of the pods whose metrics could not be read at the end of the period, each with the reason."""
    pods: int = 0
    """How many pods' metrics could be read."""


class RequestsProbed(Payload):
    """One period of a RayService's cluster. It begins where the last ended, unless the prober was restarted.

    A period ends when the figures change, and otherwise after many minutes. So they hold until the next event.
    Nothing is published for a cluster that stays idle.
    """

    event_type: ClassVar[str] = "io.rayledger.probed.requests.v1"
    topic: ClassVar[str] = "probed"

    cluster: Ref
    period: RequestPeriod

    @property
    def about(self) -> Ref:
        return self.cluster
