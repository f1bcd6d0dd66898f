"""What the prober learned from Ray about a RayJob."""

from typing import ClassVar

from rayledger_proto.base import Model, Payload, Ref, Time

ENDED = ("SUCCEEDED", "FAILED", "STOPPED")


class JobState(Model):
    status: str
    message: str = ""
    error_type: str = ""
    exit_code: int | None = None
    """The driver's exit code."""
    entrypoint: str = ""
    """As Ray received it, masked. If the job's Secrets are not known, words that are not in the spec are left out."""
    started_at: Time | None = None
    ended_at: Time | None = None


class JobProbed(Payload):
    """Ray's answer about a job. Published when the answer changes, and again after each snapshot."""

    event_type: ClassVar[str] = "io.rayledger.probed.job.v1"
    topic: ClassVar[str] = "probed"

    job: Ref
    job_id: str
    cluster: Ref
    head: Ref
    restarts: int
    """The restart count of the head's Ray container at the time of the probe."""
    incarnation: str = ""
    failure: str = ""
    """Why there is no answer. Without a failure, a missing `state` means that Ray does not know the job."""
    state: JobState | None = None

    @property
    def about(self) -> Ref:
        return self.job
