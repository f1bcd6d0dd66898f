"""A stand-in for a Ray head: its dashboard's API, Serve's controller and the job manager.

An app named `broken` fails to import, and one named `slow` takes 40 s. A config with an app named `refused` gets 400.
A job's entrypoint is `sleep SECONDS; exit CODE`.
"""

import re
from dataclasses import dataclass, field

from tests.simulation.loop import START

EPOCH = START.timestamp()


@dataclass
class App:
    config: dict
    sent_at: float
    built_at: float
    running_at: float

    def status(self, now):
        if now >= self.built_at and self.config["name"] == "broken":
            return "DEPLOY_FAILED"
        return "RUNNING" if now >= self.running_at else "DEPLOYING"

    def details(self, now):
        status, deployments = self.status(now), {}
        if now >= self.built_at and status != "DEPLOY_FAILED":
            health, state = ("HEALTHY", "RUNNING") if status == "RUNNING" else ("UPDATING", "STARTING")
            deployments["reply"] = {"status": health, "target_num_replicas": 1, "replicas": [{"state": state}]}
        return {
            "status": status,
            "message": "ModuleNotFoundError: No module named 'app_broken'" if status == "DEPLOY_FAILED" else "",
            "source": "declarative",
            "last_deployed_time_s": EPOCH + self.sent_at,
            "deployed_app_config": self.config,
            "deployments": deployments,
        }


@dataclass
class Job:
    entrypoint: str
    started_at: float
    ends_at: float
    result: str

    def status(self, now):
        return self.result if now >= self.ends_at else "RUNNING"

    def cut_short(self, now, result):
        if now < self.ends_at:
            self.ends_at, self.result = now, result

    def details(self, now):
        ended = {"end_time": int((EPOCH + self.ends_at) * 1000)} if now >= self.ends_at else {}
        started = int((EPOCH + self.started_at) * 1000)
        return {"status": self.status(now), "entrypoint": self.entrypoint, "start_time": started, **ended}


@dataclass
class Ray:
    """What the GCS holds. It dies with the head, unless it is kept in Redis."""

    world: object
    session: str
    version: str
    config: dict = field(default_factory=dict)
    apps: dict = field(default_factory=dict)
    jobs: dict = field(default_factory=dict)

    @property
    def now(self):
        return self.world.loop.seconds

    @property
    def session_name(self):
        return None if self.version == "2.9.3" else self.session

    @property
    def echoes(self):
        return self.version == "2.61.0"

    @property
    def serving(self):
        return any(app.status(self.now) == "RUNNING" for app in self.apps.values())

    def answer(self, method, path, body):
        """The status and the JSON of the reply."""
        match method, path.strip("/").split("/")[1:]:
            case "GET", ["version"]:
                return 200, {"ray_version": self.version, "session_name": self.session_name}
            case "GET", ["serve", "applications"]:
                apps = {name: app.details(self.now) for name, app in self.apps.items()}
                echo = self.config.get("config_id") if self.echoes else None
                return 200, {"applications": apps, "applied_config_id": echo}
            case "PUT", ["serve", "applications"]:
                return self.deploy(body)
            case "POST", ["jobs"]:
                return self.submit(body)
            case _, ["jobs", id, *stop] if id in self.jobs:
                if stop:
                    self.jobs[id].cut_short(self.now, "STOPPED")
                return 200, self.jobs[id].details(self.now)
        return 404, "not found"

    def deploy(self, config):
        """Every build that is under way starts again. Apps that run, and have not changed, go on running."""
        wanted = {app["name"]: app for app in config["applications"]}
        if "refused" in wanted:
            return 400, "1 validation error for ServeDeploySchema\napplications.0.name\n  is not allowed"
        if self.world.stray_400s:
            self.world.stray_400s -= 1
            self.world.note("Serve answers a valid config with 400")
            return 400, "ray.exceptions.RaySystemError: System error: the write to the GCS failed"
        self.world.invariants.config_arrives(self, config)
        before, self.config, self.apps = self.apps, config, {}
        for name, app in wanted.items():
            old = before.get(name)
            if old and old.config == app and old.built_at <= self.now and old.status(self.now) != "DEPLOY_FAILED":
                self.apps[name] = App(app, self.now, old.built_at, old.running_at)
            else:
                built_at = self.now + (40 if name == "slow" else self.world.random.uniform(1, 6))
                self.apps[name] = App(app, self.now, built_at, built_at + self.world.random.choice((0, 2)))
        return 200, ""

    def submit(self, request):
        id, entrypoint = request["submission_id"], request["entrypoint"]
        if id in self.jobs:
            return 500, f"ValueError: Job with submission_id {id} already exists."
        seconds, code = re.fullmatch(r"sleep (\d+); exit (\d+)", entrypoint).groups()
        self.jobs[id] = Job(entrypoint, self.now, self.now + int(seconds), "FAILED" if int(code) else "SUCCEEDED")
        self.world.invariants.job_starts(id, self.jobs[id])
        return 200, {"submission_id": id}

    def lose_head(self):
        for job in self.jobs.values():
            job.cut_short(self.now, "FAILED")
