"""The RayCronJob planner. See docs/cronjobs.md.

No run is skipped, since the job is created before its tick is recorded. None is doubled, since the job's name follows
from the tick, and the job keeps its finalizer until the tick is recorded and no earlier request can still create it.
Only Kubernetes holds any of that.
"""

from datetime import datetime, timedelta

from rayledger_core.kube.text import duration, utc
from rayledger_core.kube.timestamps import format_time
from rayledger_core.planners import status_writer
from rayledger_core.planners.plan_builder import PlanBuilder, annotate, duration_annotation
from rayledger_core.ray import cron_jobs, labels
from rayledger_core.ray.schedules import Schedule
from rayledger_core.state import RayCronJob, RayJob
from rayledger_core.state.add_ons import why_unseen
from rayledger_core.state.cron_runs import Runs, is_only_record, tick_of

RUN_LANE = "run"
DEFAULT_CATCH_UP = timedelta(minutes=15)
REQUEST_TIMEOUT = timedelta(minutes=1)
"""The API server's default. A create that got no answer can take effect for this long."""
_SUSPENDED = "suspended"
_HISTORY_LIMITS = {labels.SUCCESSFUL_JOBS_LIMIT: "Complete", labels.FAILED_JOBS_LIMIT: "Failed"}


def reconcile(plan: PlanBuilder[RayCronJob]) -> None:
    cron_job = plan.owner
    if cron_job.deleted_at:
        return
    runs = Runs.of(plan.objects, cron_job)
    last, upcoming = runs.last_tick, None
    if not plan.check_paused() and plan.check_valid() and _sees_jobs(plan):
        if cron_job.spec.suspend:
            message = "it is suspended, and starts no jobs until spec.suspend is false"
            plan.record_event("SuspendedRayCronJob", message, key=cron_job.generation, type="Normal")
            _note_schedule(plan, _SUSPENDED)
        elif (schedule := cron_job.spec.schedule) and (upcoming := runs.next_tick):
            last = _follow(plan, schedule, upcoming) or last
        _apply_history_limits(plan, runs)
    times = {"lastScheduleTime": last, "nextScheduleTime": upcoming}
    status_writer.write(plan, {name: time and format_time(time) for name, time in times.items()}, {})


def keeps_run_from_repeating(plan: PlanBuilder[RayJob], job: RayJob) -> bool:
    """Whether a deleted job must stay for now, so that no other is created for its tick."""
    cron_job = plan.objects.parent(job, RayCronJob)
    if cron_job is None or cron_job.deleted_at:
        return False
    return is_only_record(plan.objects, job) or not plan.is_due(job.created + REQUEST_TIMEOUT)


def _sees_jobs(plan: PlanBuilder[RayCronJob]) -> bool:
    if why := why_unseen(plan.view, plan.owner.namespace, "RayJob"):
        plan.stall("MissingRight", f"cannot start jobs: {why}")
    return not why


def _follow(plan: PlanBuilder[RayCronJob], schedule: Schedule, first: datetime) -> datetime | None:
    """Starts the run that is due. Returns its tick if another's job has its name, as that counts as the run."""
    cron_job = plan.owner
    followed = f"{cron_job.spec.schedule_text} in {cron_job.spec.time_zone}"
    if not plan.is_due(first):
        _note_schedule(plan, followed)
        return None
    why_skip = _why_only_latest(plan, first, followed)
    tick = schedule.latest(first, plan.now) if why_skip else first
    name = cron_jobs.job_name(cron_job.name, tick)
    if name != cron_jobs.job_name(cron_job.name, first):
        message = f"the runs from {utc(first)} on are skipped, apart from the latest, because {why_skip}"
        plan.record_event("MissedSchedule", message, key=format_time(first))
    if taken := plan.objects.named(RayJob, cron_job.namespace, name):
        message = f"{taken.ref} exists already, and counts as the run of {utc(tick)}"
        plan.record_event("RayJobNameTaken", message, key=name)
        return tick
    job = plan.build("scheduled-job", {"tick": format_time(tick)})
    plan.do(job.create(lane=RUN_LANE, noun="RayJob", because=f"the run of {utc(tick)} is due"))
    return None


def _why_only_latest(plan: PlanBuilder[RayCronJob], first: datetime, followed: str) -> str:
    """Why not every run that is due should start. Each may want a cluster, and all would at once."""
    noted = plan.owner.annotations.get(labels.FOLLOWED_SCHEDULE, followed)
    if noted != followed:
        return "it was suspended" if noted == _SUSPENDED else "the schedule was another one then"
    limit = duration_annotation(plan.owner, labels.CATCH_UP)
    limit = DEFAULT_CATCH_UP if limit is None or limit < timedelta(0) else limit
    return f"they are over {duration(limit)} late ({labels.CATCH_UP})" if plan.now - first > limit else ""


def _note_schedule(plan: PlanBuilder[RayCronJob], followed: str) -> None:
    if plan.owner.annotations.get(labels.FOLLOWED_SCHEDULE) != followed:
        because = "ticks from before a suspension ends or a schedule changes must be told from missed ones"
        note = {labels.FOLLOWED_SCHEDULE: followed}
        plan.do(annotate(plan.owner, note, lane="schedule", because=because, if_unchanged=True))


def _apply_history_limits(plan: PlanBuilder[RayCronJob], runs: Runs) -> None:
    for key, stage in _HISTORY_LIMITS.items():
        if not cron_jobs.JOB_COUNT.fullmatch(limit := plan.owner.annotations.get(key, "")):
            continue
        own = (job for job in runs.jobs if tick_of(job, plan.owner) and not job.deleted_at)
        ended = [job for job in own if job.status.deployment_status == stage]
        excess = ended[: max(0, len(ended) - int(limit))]
        unneeded = (job for job in excess if not (plan.is_paused(job) or is_only_record(plan.objects, job)))
        plan.delete(unneeded, lane=f"history/{stage}", noun="RayJob", because=f"{key} is {limit}")
