"""Rules for a RayCronJob's schedule. Its template is checked as the RayJob that it stands for."""

import difflib
import re
from collections.abc import Callable
from dataclasses import replace

from rayledger_core.kube import nested
from rayledger_core.kube.timestamps import EPOCH
from rayledger_core.ray import labels, schedules, time_zones
from rayledger_core.ray.model import CronJobSpec
from rayledger_core.ray.validation import metadata
from rayledger_core.ray.validation.problems import Problems, invalid, warning
from rayledger_proto.base import Json

_SCHEDULE = "spec.schedule"


def check(cron_job: Json, check_job: Callable[[Json], Problems]) -> Problems:
    spec = CronJobSpec.at(cron_job, "spec")
    yield from metadata.check_name(cron_job)
    yield from _schedule(spec)
    annotations = nested.strings(cron_job, "metadata", "annotations")
    yield from metadata.check_annotations(
        {k: v for k, v in annotations.items() if k in labels.OF_CRON_JOBS}, "RayCronJob"
    )
    inherited = {key: value for key, value in annotations.items() if key not in labels.OF_CRON_JOBS}
    job_metadata = cron_job["metadata"] | {"name": "job", "annotations": inherited}
    for problem in check_job({"kind": "RayJob", "metadata": job_metadata, "spec": spec["jobTemplate"]}):
        yield replace(problem, field=re.sub(r"^spec\b", "spec.jobTemplate", problem.field))
    if nested.string(spec, "jobTemplate", "jobId") and nested.at(spec, "jobTemplate", "clusterSelector"):
        yield warning("spec.jobTemplate.jobId", "is the same for every run, and Ray runs each id once on a cluster")


def _schedule(spec: CronJobSpec) -> Problems:
    if time_zones.named(spec.time_zone) is None:
        close = difflib.get_close_matches(spec.time_zone[:64].title(), sorted(time_zones.names()), n=1, cutoff=0.8)
        example = f"; did you mean {close[0]}?" if close else ", such as Europe/Paris"
        yield invalid("spec.timeZone", f"must be an IANA time zone{example}")
    try:
        schedule = spec.schedule or schedules.parse(spec.schedule_text)
    except schedules.ScheduleError as error:
        yield invalid(_SCHEDULE, str(error))
        return
    if isinstance(schedule, schedules.Calendar):
        yield from _calendar(schedule)
    elif schedule.length < schedules.MINUTE:
        yield warning(_SCHEDULE, "ticks more often than once a minute, but only one job starts in each minute")


def _calendar(schedule: schedules.Calendar) -> Problems:
    if schedule.next(EPOCH) is None:
        yield invalid(_SCHEDULE, "matches no date, so it would never run")
    if len(schedule.hours) == 24:
        return
    hit = {
        change.skipped
        for change in time_zones.clock_changes(schedule.zone)
        for count in range((change.end - change.start) // schedules.MINUTE)
        if schedule.matches(change.start + count * schedules.MINUTE)
    }
    effects = [("is skipped when clocks go forward", True), ("runs twice when clocks go back", False)]
    if found := [effect for effect, skipped in effects if skipped in hit]:
        yield warning(_SCHEDULE, f"has a time that {' and '.join(found)}; choose another hour, or UTC")
