"""A RayCronJob's spec and status."""

from functools import cached_property

from rayledger_core.kube.nested import field, string, timestamp
from rayledger_core.ray import schedules, time_zones
from rayledger_core.ray.model.common import RaySpec, RayStatus


class CronJobSpec(RaySpec):
    schedule_text = field(string, "schedule")
    time_zone = field(string, "timeZone", default="UTC")

    @cached_property
    def schedule(self) -> schedules.Schedule | None:
        """None if it or its time zone is invalid."""
        zone = time_zones.named(self.time_zone)
        try:
            return schedules.parse(self.schedule_text, zone) if zone else None
        except schedules.ScheduleError:
            return None


class CronJobStatus(RayStatus):
    last_schedule_time = field(timestamp, "lastScheduleTime")
