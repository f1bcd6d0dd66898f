"""A stand-in for what a head knows of its drivers and actors, and for its list of jobs."""

from tests.simulation.model.serve_app import EPOCH


class Users:
    def __init__(self, ray):
        self._ray = ray
        self.drivers = []
        """When each ends. These were not submitted."""
        self.actors = []
        """When each ends."""

    def answer(self, path):
        ray, now = self._ray, self._ray.now
        match path.partition("?")[0].strip("/"):
            case "api/jobs":
                jobs = [job.details(now) | {"type": "SUBMISSION", "submission_id": id} for id, job in ray.jobs.items()]
                return 200, jobs + [
                    {"type": "DRIVER", "job_id": str(id), "status": "RUNNING" if now < end else "SUCCEEDED"}
                    for id, end in enumerate(self.drivers)
                ]
            case "api/component_activities":
                ends = [*self.drivers, *(job.ends_at for job in ray.jobs.values())]
                state = "ACTIVE" if any(now < end for end in ends) else "INACTIVE"
                last = max((EPOCH + end for end in ends if end <= now), default=None)
                return 200, {"driver": {"is_active": state, "last_activity_at": last}}
            case "api/v0/actors":
                rows = [{"class_name": "Consumer", "ray_namespace": "ml"} for end in self.actors if now < end]
                rows += [{"class_name": "ServeController", "ray_namespace": "serve"}] * bool(ray.config)
                counts = dict.fromkeys(("total", "num_after_truncation", "num_filtered"), len(rows))
                return 200, {"data": {"result": {"result": rows, **counts}}}
        return 404, "not found"
