"""What Ray says of one job."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial

from rayledger_core.ray import specs
from rayledger_core.state import KubeObject, View
from rayledger_prober.dashboard import DashboardClient, HeadReplaced
from rayledger_prober.masker import Masker
from rayledger_prober.serve_state import word
from rayledger_prober.targets import HeadTarget, target_of
from rayledger_prober.transport import NoAnswer
from rayledger_proto.base import Json, Ref
from rayledger_proto.jobs import JobProbed, JobState

MESSAGE_LENGTH = 2000
LATEST_MILLISECONDS = 4e12


@dataclass(frozen=True)
class JobTarget:
    """A job, on one run of a head."""

    job: Ref
    job_id: str
    target: HeadTarget
    entrypoint: str = field(default="", compare=False)
    """As the spec has it, masked."""


def job_target_of(view: View, job: KubeObject) -> JobTarget | None:
    job_id = specs.string(job.status, "jobId")
    cluster = view.objects.named("RayCluster", job.ref.namespace, specs.string(job.status, "rayClusterName"))
    begun = job.status.get("jobDeploymentStatus") in ("Running", "Complete", "Failed")
    target = target_of(view, cluster) if cluster and job_id and begun else None
    return (
        JobTarget(job.ref, job_id, replace(target, proxy=None), specs.string(job.spec, "entrypoint"))
        if target
        else None
    )


async def read_job(head: DashboardClient, subject: JobTarget) -> JobProbed:
    """A job's record names no incarnation, so it is asked for between two replies that do. Raises Replaced."""
    target = subject.target
    probed = JobProbed(
        job=subject.job, job_id=subject.job_id, cluster=target.cluster, head=target.head, restarts=target.restarts
    )
    before = (await head.read()).probe
    if before.failure:
        return probed.model_copy(update={"failure": before.message})
    try:
        record = await head.job(subject.job_id)
    except NoAnswer as error:
        return probed.model_copy(update={"failure": str(error)})
    if (await head.read()).probe.incarnation != before.incarnation:
        raise HeadReplaced
    state = None
    if record is not None:
        head.scrubber.learn({"runtime_env": record.get("runtime_env"), "entrypoint": record.get("entrypoint")})
        state = await head.scrubber.fit(head.kube, partial(_state, record, subject.entrypoint, head.scrubber))
    return probed.model_copy(update={"incarnation": before.incarnation, "state": state})


def _state(record: Json, written: str, scrubber: Masker) -> JobState:
    exit_code = record.get("driver_exit_code")
    return JobState(
        status=word(record, "status"),
        message=scrubber.output(specs.string(record, "message"), MESSAGE_LENGTH),
        error_type=word(record, "error_type"),
        exit_code=exit_code if type(exit_code) is int and abs(exit_code) < 2**31 else None,
        entrypoint=scrubber.command(specs.string(record, "entrypoint"), written, MESSAGE_LENGTH),
        started_at=_time(record, "start_time"),
        ended_at=_time(record, "end_time"),
    )


def _time(record: Json, field: str) -> datetime | None:
    milliseconds = specs.integer(record, field)
    return datetime.fromtimestamp(milliseconds / 1000, UTC) if 0 < milliseconds < LATEST_MILLISECONDS else None
