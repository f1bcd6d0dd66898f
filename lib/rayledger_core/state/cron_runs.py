"""Where a RayCronJob stands in its schedule, for its planner and for diagnoses alike."""

from dataclasses import dataclass
from datetime import datetime

from rayledger_core.kube.timestamps import parse_time
from rayledger_core.ray import cron_jobs, labels
from rayledger_core.state.cache import Cache
from rayledger_core.state.objects import RayCronJob, RayJob


@dataclass(frozen=True)
class Runs:
    cron_job: RayCronJob
    jobs: list[RayJob]
    """Those that still exist, by name and so the oldest first. There can be thousands."""

    @classmethod
    def of(cls, objects: Cache, cron_job: RayCronJob) -> "Runs":
        return cls(cron_job, objects.children(cron_job, RayJob))

    @property
    def last_tick(self) -> datetime | None:
        """Of the last run. The status trails a new job, and outlasts a deleted one."""
        newest = next(filter(None, (tick_of(job, self.cron_job) for job in reversed(self.jobs))), None)
        return max(filter(None, (self.cron_job.status.last_schedule_time, newest)), default=None)

    @property
    def next_tick(self) -> datetime | None:
        """Of the first run that has not started, which may be long overdue. None if the schedule is invalid."""
        schedule, last = self.cron_job.spec.schedule, self.last_tick
        if schedule is None:
            return None
        return cron_jobs.run_after(schedule, last) if last else schedule.next(self.cron_job.created)


def tick_of(job: RayJob, cron_job: RayCronJob) -> datetime | None:
    """None for a job that is no run, such as a copy of one under another name."""
    tick = parse_time(job.annotations.get(labels.SCHEDULED_FOR))
    return tick if tick and job.name == cron_jobs.job_name(cron_job.name, tick) else None


def is_only_record(objects: Cache, job: RayJob) -> bool:
    """Whether nothing but this job shows that its tick has had a run, so that it would run again if the job went."""
    cron_job = objects.parent(job, RayCronJob)
    if cron_job is None or cron_job.deleted_at or (tick := tick_of(job, cron_job)) is None:
        return False
    recorded = cron_job.status.last_schedule_time
    return (recorded is None or recorded < tick) and tick == Runs.of(objects, cron_job).last_tick
