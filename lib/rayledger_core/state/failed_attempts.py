"""Why a RayJob's attempts failed. Its CRD has no field for that, so it is kept in an annotation."""

from typing import Self

from pydantic import ValidationError

from rayledger_core.state.objects import RayJob
from rayledger_proto.base import Model

FAILED_ATTEMPTS = "rayledger.io/failed-attempts"
LATEST_KEPT = 10


class CountedFailure(Model):
    """It holds no log data."""

    attempt: int
    job_id: str
    cluster: str
    head_lost: bool = False


class FailedAttempts(Model):
    """An entry is written before the status that counts it, and holds only once `status.failed` has reached it."""

    job_uid: str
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

    def plus(self, failure: CountedFailure) -> Self:
        earlier = [each for each in self.latest if each.attempt < failure.attempt]
        return self.model_copy(update={"latest": (*earlier, failure)[-LATEST_KEPT:]})


def last_failure(job: RayJob) -> CountedFailure | None:
    """Of a job that is `Failed` or `Retrying`."""
    return FailedAttempts.on(job).find(job.status.failed, job)
