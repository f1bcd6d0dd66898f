"""Records what diagnoses need of a RayCronJob, and marks what depends on it although it is below it."""

from rayledger_core.ray import labels
from rayledger_core.state.current import CurrentState
from rayledger_core.state.history.projection import HistoryProjection
from rayledger_core.state.history.records import EndedRun, Timestamped
from rayledger_core.state.objects import RayCluster, RayCronJob, RayJob


def changed(history: HistoryProjection, state: CurrentState, cron_job: RayCronJob, when: Timestamped) -> None:
    before, own = state.objects.get(cron_job.uid, RayCronJob), history.for_update(cron_job.uid)
    if own.schedule_changed is None or (before and before.body != cron_job.body):
        own.schedule_changed = when
    pause_changed = before is None or before.annotation(labels.PAUSED) != cron_job.annotation(labels.PAUSED)
    for job in state.objects.children(cron_job, RayJob) if pause_changed else ():
        state.dirty.update(each.uid for each in (job, *state.objects.children(job, RayCluster)))
    _mark_deleted_jobs_dirty(state, cron_job)


def job_changed(history: HistoryProjection, state: CurrentState, job: RayJob, when: Timestamped) -> None:
    if (cron_job := state.objects.parent(job, RayCronJob)) is None:
        return
    status, own = job.status, history.for_update(cron_job.uid)
    failed = status.deployment_status == "Failed"
    if failed or (status.finished and status.job_status == "SUCCEEDED"):
        at, last = status.end_time or job.created, own.last_ended_run
        if last is None or (at, job.name) > (last.at, last.job.name):
            own.last_ended_run = EndedRun(at=at, position=when.position, job=job.ref, failed=failed)
    if state.complete and state.objects.get(job.uid) is None:
        _mark_deleted_jobs_dirty(state, cron_job)


def _mark_deleted_jobs_dirty(state: CurrentState, cron_job: RayCronJob) -> None:
    """A job's finalizer waits for its tick to be recorded, in the status or by a later job."""
    state.dirty.update(job.uid for job in state.objects.children(cron_job, RayJob) if job.deleted_at)
