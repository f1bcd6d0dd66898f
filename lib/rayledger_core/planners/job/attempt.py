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
    reused_for: int = 0
    """The number of this attempt, if an earlier one ran on the same cluster."""
    cluster_spec: str = ""
    """A digest of the job's `rayClusterSpec` when its cluster was new, if that cluster may be reused."""

    @property
    def text(self) -> str:
        """A job that reuses no cluster writes what it always did, so that old ledgers replay the same."""
        return self.model_dump_json(
            exclude={name for name in ("reused_for", "cluster_spec") if not getattr(self, name)}
        )

    @classmethod
    def on(cls, job: RayJob) -> Self | None:
        """None also if the annotation is left from an earlier attempt, or was copied from another job."""
        try:
            attempt = cls.model_validate_json(job.annotations.get(ATTEMPT, ""))
        except ValidationError:
            return None
        return attempt if (attempt.job_uid, attempt.cluster) == (job.uid, job.status.cluster_name) else None
