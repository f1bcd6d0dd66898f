"""What a release is compared with, and why it failed. These are stored, so they hold facts and no sentences."""

from collections.abc import Iterable
from typing import Self

from rayledger_core.ray.requests import failed_of, percent
from rayledger_proto.base import Model, Time

ABORTED = "Aborted"
BUILD_FAILED = "BuildFailed"
REPLICAS_CANNOT_START = "ReplicasCannotStart"
REPLICAS_DO_NOT_FIT = "ReplicasDoNotFit"
REPLICAS_LOST = "ReplicasLost"
PROGRESS_DEADLINE_EXCEEDED = "ProgressDeadlineExceeded"
PODS_CRASH = "PodsCrash"
IMAGE_MISSING = "ImageMissing"
REQUESTS_FAIL = "RequestsFail"
REQUESTS_HANG = "RequestsHang"

_CLAUSES = {
    ABORTED: "it was aborted",
    BUILD_FAILED: "Ray could not build {app}",
    REPLICAS_CANNOT_START: "replicas of {app} cannot start",
    REPLICAS_DO_NOT_FIT: "replicas of {app} ask for more than any pod of the cluster has",
    REPLICAS_LOST: "{app} keeps losing its replicas",
    PROGRESS_DEADLINE_EXCEEDED: "{app} had callers and still no replica at its deadline",
    PODS_CRASH: "{pods} keeps crashing",
    IMAGE_MISSING: "the image of {pods} does not exist",
    REQUESTS_FAIL: "requests to {app} fail",
    REQUESTS_HANG: "requests to {app} get no answer",
}


class RequestCounts(Model):
    total: int = 0
    failed: int = 0

    @classmethod
    def sum(cls, parts: Iterable["RequestCounts"]) -> Self:
        listed = list(parts)
        return cls(total=sum(each.total for each in listed), failed=sum(each.failed for each in listed))

    @property
    def share(self) -> float:
        return self.failed / self.total if self.total else 0.0


class Baseline(Model):
    """How the service was doing when a release began."""

    requests: dict[str, RequestCounts] = {}
    """By protocol and application, such as `http/shop`."""
    failing: tuple[str, ...] = ()
    """Those of them whose requests had just begun to fail, or mostly failed or hung."""
    unmeasured: bool = False
    """Whether requests could not be counted, so that having none says nothing."""
    unhealthy: tuple[str, ...] = ()
    """The applications that were failing already."""
    unstable: tuple[str, ...] = ()
    """Those that had lately lost a replica."""


class Failure(Model):
    reason: str
    at: Time
    app: str = ""
    group: str = ""
    """The worker group whose pods failed. Empty for the head."""
    since: Time | None = None
    """When the first sign of it was seen."""
    requests: RequestCounts | None = None
    """Those that showed it."""
    usual: RequestCounts | None = None
    """What they were compared with."""
    error: str = ""
    """Ray's or the kubelet's own words, which are log data."""

    @property
    def what(self) -> str:
        """What went wrong, as a clause with no figures."""
        pods = f"a worker of group {self.group}" if self.group else "the new head"
        clause = _CLAUSES.get(self.reason, "{app} failed" if self.app else "it failed")
        return clause.format(app=f'app "{self.app}"', pods=pods)

    @property
    def summary(self) -> str:
        """What went wrong, without `error`, as a clause."""
        if not (self.requests and self.requests.failed):
            return self.what
        usual = f", against {percent(self.usual.share)} before" if self.usual and self.usual.total else ""
        return f"{self.what} ({failed_of(self.requests.failed, self.requests.total)}{usual})"
