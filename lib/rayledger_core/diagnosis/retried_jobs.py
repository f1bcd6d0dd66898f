"""What is said of a job that is retried by cause."""

from dataclasses import replace

from rayledger_core.diagnosis.claims import seen
from rayledger_core.diagnosis.context import OwnerContext
from rayledger_core.diagnosis.findings import Finding
from rayledger_core.ray.model.retries import RetryPolicy
from rayledger_core.state import RayJob
from rayledger_core.state.failed_attempts import FailedAttempts
from rayledger_proto.incidents import Claim

_LOSSES = ("HeadStateLost", "PodEvicted", "UngracefulDisruption")
"""OutOfMemory is not among them, since it usually takes a person to raise the limit."""


def failed_attempts(job: RayJob, up_to: int) -> list[Claim]:
    return [seen(each.summary, job) for each in FailedAttempts.on(job).up_to(up_to).latest]


def with_retries_in_mind(owner: OwnerContext, findings: list[Finding]) -> list[Finding]:
    """A job with limits by cause expects to lose pods. Such a loss is only a note while a retry covers it."""
    job = owner.job
    if not (job and owner.managed and job.usable) or job.status.finished:
        return findings
    if not (policy := RetryPolicy.of(job.body, job.spec)).limits:
        return findings
    record = FailedAttempts.on(job).up_to(job.status.failed)
    will_retry = policy.retries_left("platform", job.status.failed, record.counts) > 0

    def is_covered(finding: Finding) -> bool:
        was_retried = any(finding.since <= each.at for each in record.latest)
        return finding.kind.name in _LOSSES and finding.severity == "warning" and (will_retry or was_retried)

    return [replace(each, severity="info") if is_covered(each) else each for each in findings]
