"""A stand-in for a Ray head: its dashboard's API, Serve's controller and the job manager.

A config with an app named `refused` gets 400. A job's entrypoint is `sleep SECONDS; exit CODE`, and
one that exits with 3 has a syntax error.
"""

import re
from dataclasses import dataclass, field
from functools import cached_property

from tests.simulation.model.api_server import holds, label, leaving, uid_of
from tests.simulation.model.serve_app import EPOCH, App
from tests.simulation.model.users import Users


@dataclass
class Job:
    entrypoint: str
    started_at: float
    ends_at: float
    result: str
    error: str = ""

    def status(self, now):
        return self.result if now >= self.ends_at else "RUNNING"

    def cut_short(self, now, result, error=""):
        if now < self.ends_at:
            self.ends_at, self.result, self.error = now, result, error

    def details(self, now):
        ended = {"end_time": int((EPOCH + self.ends_at) * 1000)} if now >= self.ends_at else {}
        if ended and self.error and self.result == "FAILED":
            ended["message"] = f"Job entrypoint command failed with exit code 1, last available logs:\n{self.error}"
        started = int((EPOCH + self.started_at) * 1000)
        return {"status": self.status(now), "entrypoint": self.entrypoint, "start_time": started, **ended}


@dataclass
class Ray:
    """What the GCS holds. It dies with the head, unless it is kept in Redis."""

    world: object
    session: str
    version: str
    cluster: str = ""
    fault: str | None = None
    """That of every app, as if it were in the image."""
    head_ip: str = ""
    closed_connections_at: float = -1
    config: dict = field(default_factory=dict)
    apps: dict = field(default_factory=dict)
    jobs: dict = field(default_factory=dict)
    stopping: list = field(default_factory=list)
    """The replicas that Serve has told to stop."""

    @cached_property
    def users(self):
        return Users(self)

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
    def capacity(self):
        return self.config.get("target_capacity")

    @property
    def serving(self):
        return any(app.status() == "RUNNING" for app in self.apps.values())

    @property
    def is_up(self):
        return any(proxy.ray is self for proxy in self.world.kubelet.proxies())

    @property
    def workers(self):
        pods = (pod for pod in self.world.api.all("Pod") if label(pod, "cluster") == self.cluster and not leaving(pod))
        return [pod for pod in pods if label(pod, "node-type") == "worker" and holds(pod, "Ready")]

    @property
    def still_stopping(self):
        """A replica ends with its last request."""
        if self.stopping:
            used = {request.replica for proxy in self.world.kubelet.proxies() for request in proxy.open}
            self.stopping = [each for each in self.stopping if each in used]
        return self.stopping

    @property
    def busy_workers(self):
        replicas = (*self.still_stopping, *(each for app in self.apps.values() for each in app.replicas))
        return {uid_of(each.worker) for each in replicas if each.worker}

    def lose_worker(self, pod):
        for replica in self.still_stopping:
            if replica.worker and uid_of(replica.worker) == uid_of(pod):
                replica.killed_at = self.now
        for app in self.apps.values():
            app.lose_worker(pod)

    def answer(self, method, path, body):
        """The status and the JSON of the reply."""
        match method, path.strip("/").split("/")[1:]:
            case "GET", ["version"]:
                return 200, {"ray_version": self.version, "session_name": self.session_name}
            case "GET", ["serve", "applications"]:
                apps = {name: app.details() for name, app in self.apps.items()}
                echo = self.config.get("config_id") if self.echoes else None
                details = {"applications": apps, "proxies": self._proxies(), "target_capacity": self.capacity}
                return 200, details | {"applied_config_id": echo, "controller_info": {"actor_id": "1"}}
            case "PUT", ["serve", "applications"]:
                return self.deploy(body)
            case "POST", ["jobs"]:
                return self.submit(body)
            case _, ["jobs", id, *stop] if id in self.jobs:
                if stop:
                    self.jobs[id].cut_short(self.now, "STOPPED")
                return 200, self.jobs[id].details(self.now)
        return self.users.answer(path) if method == "GET" else (404, "not found")

    def _proxies(self):
        workers = (each.worker for app in self.apps.values() for each in app.replicas if each.worker)
        ips = (self.head_ip, *(pod["status"]["podIP"] for pod in workers)) if self.config else ()
        return {ip: {"node_ip": ip, "status": "HEALTHY"} for ip in ips}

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
        before, self.config = self.apps, config
        self.apps = {name: before.pop(name, None) or App(self, name) for name in wanted}
        for app in before.values():
            app.delete()
        for name, app in self.apps.items():
            app.apply(wanted[name])
        return 200, ""

    def submit(self, request):
        id, entrypoint = request["submission_id"], request["entrypoint"]
        if id in self.jobs:
            return 500, f"ValueError: Job with submission_id {id} already exists."
        if id.startswith("rayledger-close-connections-"):
            self.jobs[id] = Job(entrypoint, self.now, self.now + 7, "SUCCEEDED")
            self.world.loop.call_outside(7, self._close_connections, self.jobs[id])
            return 200, {"submission_id": id}
        seconds, code = re.fullmatch(r"sleep (\d+); exit (\d+)", entrypoint).groups()
        self.jobs[id] = Job(entrypoint, self.now, self.now + int(seconds), "FAILED" if int(code) else "SUCCEEDED")
        self.jobs[id].error = "SyntaxError: invalid syntax" if code == "3" else ""
        self.world.invariants.job_starts(id, self.jobs[id])
        return 200, {"submission_id": id}

    def _close_connections(self, job):
        """The job names the pods whose connections it closes, unless it is all of them."""
        named = re.findall(r"198\.51\.100\.\d+", job.entrypoint)
        if job.result == "SUCCEEDED" and (not named or self.head_ip in named):
            self.closed_connections_at = self.now

    def lose_head(self):
        for job in self.jobs.values():
            job.cut_short(self.now, "FAILED")
