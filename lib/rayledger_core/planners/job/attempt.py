"""Which head a job was given to. It is kept in an annotation, and written before anything is submitted."""

from typing import Self

from pydantic import ValidationError

from rayledger_core.state import RayJob
from rayledger_proto.base import Model, Time

ATTEMPT = "rayledger.io/attempt"


class Attempt(Model):
    job_uid: str
    cluster: str
    cluster_uid: str
    head_uid: str
    restarts: int
    """Of the head's Ray container."""
    incarnation: str
    """Empty if Ray had not answered yet. Nothing is submitted then."""
    at: Time
    has_submitter: bool = False
    """Once the submitter Job has existed, it is never made again."""

    @classmethod
    def on(cls, job: RayJob) -> Self | None:
        """None also if the annotation is left from an earlier attempt, or was copied from another job."""
        try:
            attempt = cls.model_validate_json(job.annotations.get(ATTEMPT, ""))
        except ValidationError:
            return None
        return attempt if (attempt.job_uid, attempt.cluster) == (job.uid, job.status.cluster_name) else None
