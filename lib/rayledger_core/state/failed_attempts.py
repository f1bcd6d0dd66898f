"""Why a RayJob's attempts failed. Its CRD has no field for that, so it is kept in an annotation."""

from collections import Counter
from typing import Self

from pydantic import ValidationError

from rayledger_core.ray.model.retries import FailureCause
from rayledger_core.state.objects import RayJob
from rayledger_proto.base import Model, Time

FAILED_ATTEMPTS = "rayledger.io/failed-attempts"
LATEST_KEPT = 10


class CountedFailure(Model):
    """It holds no log data."""

    attempt: int
    at: Time
    job_id: str
    cluster: str
    reason: str
    head_lost: bool = False
    cause: FailureCause
    why: str
    """A clause, such as `it lost its head, whose pod was deleted`."""
    retried: bool
    retries_left: int
    """For this cause, after the retry that follows."""
    own_limit: bool = False
    """Whether its cause has a limit of its own, and so does not count against `backoffLimit`."""

    @property
    def outlook(self) -> str:
        limit = "for this cause" if self.own_limit else "under backoffLimit"
        if self.reason == "DeadlineExceeded":
            return "never retried"
        if not self.retried:
            return f"no retry left {limit}"
        return f"retried, with {self.retries_left} more left {limit}"

    @property
    def summary(self) -> str:
        return f"Attempt {self.attempt} failed (cause: {self.cause}; {self.outlook}): {self.why}."

    def before(self, message: str) -> str:
        """A status message that begins with the summary. Masking knows the words that introduce Ray's own."""
        from_ray = self.reason == "AppFailed" and not self.head_lost
        return f"{self.summary} Ray's error: {message}" if from_ray else f"{self.summary} {message}"


class FailedAttempts(Model):
    """An entry is written before the status that counts it, and holds only once `status.failed` has reached it."""

    job_uid: str
    counts: dict[FailureCause, int] = {}
    latest: tuple[CountedFailure, ...] = ()
    """Oldest first."""

    @classmethod
    def on(cls, job: RayJob) -> Self:
        """Empty also if the annotation cannot be read, or was copied from another job."""
        try:
            record = cls.model_validate_json(job.annotations.get(FAILED_ATTEMPTS, ""))
        except ValidationError:
            return cls(job_uid=job.uid)
        return record if record.job_uid == job.uid else cls(job_uid=job.uid)

    def find(self, attempt: int, job: RayJob) -> CountedFailure | None:
        """That attempt's entry, if it is of the Ray job and the cluster that the status names."""
        named = (attempt, job.status.job_id, job.status.cluster_name)
        return next((each for each in self.latest if (each.attempt, each.job_id, each.cluster) == named), None)

    def up_to(self, attempt: int) -> Self:
        """Without what was written ahead for later attempts, so that writing it again counts nothing twice."""
        later = Counter(each.cause for each in self.latest if each.attempt > attempt)
        latest = tuple(each for each in self.latest if each.attempt <= attempt)
        return self.model_copy(update={"counts": dict(Counter(self.counts) - later), "latest": latest})

    def plus(self, failure: CountedFailure) -> Self:
        counts = self.counts | {failure.cause: self.counts.get(failure.cause, 0) + 1}
        return self.model_copy(update={"counts": counts, "latest": (*self.latest, failure)[-LATEST_KEPT:]})


def last_failure(job: RayJob) -> CountedFailure | None:
    """Of a job that is `Failed` or `Retrying`."""
    found = FailedAttempts.on(job).find(job.status.failed, job)
    return found if found and found.reason == job.status.reason else None
