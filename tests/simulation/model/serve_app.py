"""A stand-in for one Serve app, which has one deployment: its build, its replicas and their rolling update.

An app named `broken` fails to import, and one named `slow` takes 40 s. The variable BROKEN, in the app's `env_vars` or
in the head's container, gives its code a fault:

    import  it cannot be imported, so the earlier replicas go on
    start   its constructor raises
    error   it answers 500
    late    it answers 500 while the fault "late faults" is on
    hang    it never answers
    crash   its replicas die after CRASH_SECONDS, and no more will start
"""

import math
from dataclasses import dataclass

from rayledger_core.kube import nested
from tests.simulation.loop import START
from tests.simulation.model.api_server import uid_of

EPOCH = START.timestamp()
DEPLOYMENT = "reply"
CRASH_SECONDS = 20
CONSTRUCTOR_ERROR = "RuntimeError: the model could not be loaded"


@dataclass(eq=False)
class Replica:
    code: list
    fault: str | None
    shutdown_seconds: float
    worker: dict | None = None
    """Its pod, if it needs a GPU and has found one."""
    running: bool = False
    killed_at: float = math.inf
    """Whatever it is still answering then is cut."""

    def details(self, state, head_ip):
        return {"state": state, "node_ip": self.worker["status"]["podIP"] if self.worker else head_ip}


def at_capacity(replicas, capacity):
    if capacity is None:
        return replicas
    return max(1, math.floor(replicas * capacity / 100 + 0.5)) if capacity and replicas else 0


class App:
    def __init__(self, ray, name):
        self.name, self.replicas, self.target, self.has_route = name, [], 0, False
        self.config, self.sent_at, self.built_at = {}, 0, 0
        self._ray, self._world = ray, ray.world
        self._code = self._build = None
        """What was built, if that is what the config names, and the build that is under way."""
        self._failures, self._updating, self._has_started, self._crashed = 0, False, False, False

    @property
    def fault(self):
        own = nested.at(self.config, "runtime_env", "env_vars", "BROKEN")
        return "import" if self.name == "broken" else own or self._ray.fault

    @property
    def needs_gpu(self):
        return "num_gpus" in self._option("ray_actor_options", {})

    @property
    def shutdown_seconds(self):
        return self._option("graceful_shutdown_timeout_s", 20)

    @property
    def running(self):
        return [each for each in self.replicas if each.running]

    @property
    def is_unavailable(self):
        """Whether requests get 503, rather than wait for a replica."""
        version = self._ray.version
        return self._gave_up and version != "2.9.3" and (version != "2.61.0" or not self.running)

    def apply(self, config):
        """Only new code is built. A build that is under way starts again."""
        self.config, self.sent_at = config, self._ray.now
        code = [config.get(key) for key in ("import_path", "runtime_env", "args")]
        if code == self._code:
            self._set_target()
            return
        self._code, self._build = None, code
        self.built_at = self.sent_at + (40 if self.name == "slow" else self._world.random.uniform(1, 6))
        self._world.loop.call_outside(self.built_at - self.sent_at, self._built, code)

    def delete(self):
        self._code = self._build = None
        for replica in list(self.replicas):
            self._stop(replica)

    def _option(self, name, default):
        return next((each[name] for each in self.config.get("deployments", ()) if name in each), default)

    def _built(self, code):
        if code is self._build:
            self._build = None
            if self.fault != "import":
                self._code, self._failures, self._has_started, self._crashed = code, 0, False, False
                self.has_route = True
                self._set_target()

    def _set_target(self):
        self.target = at_capacity(self._option("num_replicas", 1), self._ray.capacity)
        if self._gave_up or not self.target:
            self._failures = 0
        self._updating = True
        self._reconcile()

    @property
    def _gave_up(self):
        return not self._has_started and 0 < min(20, 3 * self.target) <= self._failures

    def _reconcile(self):
        if self._code is None:
            return
        for replica in [each for each in self.replicas if each.code != self._code and not each.running]:
            self._stop(replica)
        outdated = [each for each in self.replicas if each.code != self._code]
        if not self._gave_up:
            for replica in outdated[: max(0, max(self.target // 5, 1) - max(0, self.target - len(self.running)))]:
                self._stop(replica)
        for replica in sorted(self.replicas, key=lambda each: not each.running)[self.target :]:
            self._stop(replica)
        while len(self.replicas) < self.target and not self._gave_up:
            self.replicas.append(replica := Replica(self._code, self.fault, self.shutdown_seconds))
            self._place(replica)
        for replica in (each for each in self.replicas if each.code == self._code):
            replica.shutdown_seconds = self.shutdown_seconds
        if sum(each.code == self._code for each in self.running) == self.target:
            self._updating = False

    def _place(self, replica):
        if replica not in self.replicas:
            return
        if self.needs_gpu:
            busy = self._ray.busy_workers
            replica.worker = next((pod for pod in self._ray.workers if uid_of(pod) not in busy), None)
            if replica.worker is None:
                if self._ray.is_up:
                    self._world.loop.call_outside(1, self._place, replica)
                return
        seconds = 3 if self._fails_to_start(replica) else self._world.random.choice((0.1, 2))
        self._world.loop.call_outside(seconds, self._started, replica)

    def lose_worker(self, pod):
        for replica in [each for each in self.replicas if each.worker and uid_of(each.worker) == uid_of(pod)]:
            self.replicas.remove(replica)
            replica.killed_at = self._ray.now
        self._reconcile()

    def _fails_to_start(self, replica):
        return replica.fault == "start" or self._crashed

    def _started(self, replica):
        if replica not in self.replicas:
            return
        if self._fails_to_start(replica):
            self.replicas.remove(replica)
            self._failures += 1
        else:
            replica.running = self._has_started = True
            if replica.fault == "crash":
                self._world.loop.call_outside(CRASH_SECONDS, self._crash, replica)
        self._reconcile()

    def _crash(self, replica):
        if replica in self.replicas:
            self.replicas.remove(replica)
            replica.killed_at, self._crashed = self._ray.now, self._crashed or replica.code == self._code
            self._reconcile()

    def _stop(self, replica):
        self.replicas.remove(replica)
        replica.killed_at = self._ray.now + replica.shutdown_seconds
        self._ray.stopping.append(replica)

    def status(self):
        if self._code is None:
            return "DEPLOYING" if self._build else "DEPLOY_FAILED"
        if self._gave_up:
            return "DEPLOY_FAILED"
        if self._updating:
            return "DEPLOYING"
        return "RUNNING" if len(self.running) == self.target else "UNHEALTHY"

    def details(self):
        status = self.status()
        messages = {
            "DEPLOY_FAILED": f"Failed to update the deployments ['{DEPLOYMENT}']."
            if self._code
            else f"ModuleNotFoundError: No module named 'app_{self.name}'",
            "UNHEALTHY": f"The deployments ['{DEPLOYMENT}'] are UNHEALTHY.",
        }
        return {
            "status": status,
            "message": messages.get(status, ""),
            "source": "declarative",
            "last_deployed_time_s": EPOCH + self.sent_at,
            "deployed_app_config": self.config,
            "deployments": {DEPLOYMENT: self._deployment(status)} if self._code else {},
        }

    def _deployment(self, app_status):
        head_ip = self._ray.head_ip
        failed = "UNHEALTHY" if self._ray.version == "2.9.3" else "DEPLOY_FAILED"
        status = {"RUNNING": "HEALTHY", "DEPLOYING": "UPDATING", "DEPLOY_FAILED": failed}.get(app_status, app_status)
        return {
            "status": status,
            "message": "" if status == "HEALTHY" else self._trouble(),
            "target_num_replicas": self.target,
            "deployment_config": {
                "graceful_shutdown_timeout_s": self.shutdown_seconds,
                "ray_actor_options": self._option("ray_actor_options", {}),
            },
            "replicas": [
                *(each.details("RUNNING" if each.running else "STARTING", head_ip) for each in self.replicas),
                *(
                    each.details("STOPPING", head_ip)
                    for each in self._ray.still_stopping
                    if each.code[0] == self._code[0]
                ),
            ],
        }

    def _trouble(self):
        if self._gave_up:
            return f"The deployment failed to start {self._failures} times in a row. Error:\n{CONSTRUCTOR_ERROR}"
        if self._failures and self._ray.version != "2.9.3":
            left = "" if self._has_started else f" {min(20, 3 * self.target) - self._failures} more time(s)"
            return f"A replica failed to start with exception. Retrying{left}. Error:\n{CONSTRUCTOR_ERROR}"
        return "A replica's health check failed." if self._crashed else ""
