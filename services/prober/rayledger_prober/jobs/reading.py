"""Reads one job's state from Ray."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial

from rayledger_core.kube import nested
from rayledger_core.state import RayJob, View
from rayledger_prober.dashboard import DashboardClient, HeadReplaced
from rayledger_prober.masker import Masker
from rayledger_prober.parsing import identifier
from rayledger_prober.targets import HeadTarget, target_of
from rayledger_prober.transport import NoAnswer
from rayledger_proto.base import Json, Ref
from rayledger_proto.jobs import ENDED, JobProbed, JobState

MESSAGE_LENGTH = 2000
LATEST_MILLISECONDS = 4e12


@dataclass(frozen=True)
class JobTarget:
    """A job, on one run of a head."""

    job: Ref
    job_id: str
    head: HeadTarget
    entrypoint: str = field(default="", compare=False)
    """As the spec has it, masked."""


@dataclass(frozen=True)
class Driver:
    """A job's driver, which Ray has started on some node."""

    node_id: str
    ray_version: str
    started_at: datetime
    ended: bool


def job_target_of(view: View, job: RayJob) -> JobTarget | None:
    cluster, started = view.objects.cluster_of(job), job.status.deployment_status == "Running" or job.status.finished
    target = target_of(view, cluster) if cluster and job.status.job_id and started else None
    return JobTarget(job.ref, job.status.job_id, replace(target, proxy=None), job.spec.entrypoint) if target else None


async def read_job(head: DashboardClient, target: JobTarget) -> JobProbed:
    return (await read_job_and_driver(head, target))[0]


async def read_job_and_driver(head: DashboardClient, target: JobTarget) -> tuple[JobProbed, Driver | None]:
    """A job's record names no incarnation, so it is read between two replies that do. Raises HeadReplaced."""
    on = target.head
    probed = JobProbed(job=target.job, job_id=target.job_id, cluster=on.cluster, head=on.head, restarts=on.restarts)
    before = (await head.read()).probe
    if before.failure:
        return probed.model_copy(update={"failure": before.message}), None
    try:
        record = await head.job(target.job_id)
    except NoAnswer as error:
        return probed.model_copy(update={"failure": str(error)}), None
    if (await head.read()).probe.incarnation != before.incarnation:
        raise HeadReplaced
    state = driver = None
    if record is not None:
        head.masker.learn({"runtime_env": record.get("runtime_env"), "entrypoint": record.get("entrypoint")})
        state = await head.masker.masked(head.kube, partial(_state, record, target.entrypoint, head.masker))
        if state.started_at and (node_id := identifier(record, "driver_node_id")):
            driver = Driver(node_id, before.ray_version, state.started_at, state.status in ENDED)
    return probed.model_copy(update={"incarnation": before.incarnation, "state": state}), driver


def _state(record: Json, written: str, masker: Masker) -> JobState:
    exit_code = record.get("driver_exit_code")
    return JobState(
        status=identifier(record, "status"),
        message=masker.output(nested.string(record, "message"), MESSAGE_LENGTH),
        error_type=identifier(record, "error_type"),
        exit_code=exit_code if type(exit_code) is int and abs(exit_code) < 2**31 else None,
        entrypoint=masker.command(nested.string(record, "entrypoint"), written, MESSAGE_LENGTH),
        started_at=_time(record, "start_time"),
        ended_at=_time(record, "end_time"),
    )


def _time(record: Json, field: str) -> datetime | None:
    milliseconds = nested.integer(record, field)
    return datetime.fromtimestamp(milliseconds / 1000, UTC) if 0 < milliseconds < LATEST_MILLISECONDS else None
