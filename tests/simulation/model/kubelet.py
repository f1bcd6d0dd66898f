"""A stand-in for the scheduler and the kubelet. A pod's status follows what happens in it with a delay.

An image tagged `missing` cannot be pulled.
"""

import json
from dataclasses import dataclass, field

from rayledger_core.builders import submitter
from rayledger_core.builders.submitter_script import LOST, RESULT_PREFIX
from rayledger_core.kube import nested
from rayledger_core.kube.timestamps import format_time
from tests.simulation.model.api_server import label, leaving, owner_of, uid_of
from tests.simulation.model.proxy import Proxy
from tests.simulation.model.ray import Ray

NODE = "node"


@dataclass
class Sandbox:
    pod: dict
    containers: dict = field(default_factory=dict)
    """Their statuses, by name."""
    ray: Ray | None = None
    """Set while a head's dashboard answers."""
    proxy: Proxy | None = None
    phase: str = "Pending"
    reason: str | None = None

    @property
    def main(self):
        return self.containers[self.pod["spec"]["containers"][0]["name"]]


def _ip_of(pod):
    return f"198.51.100.{int(uid_of(pod)[1:]) % 250 + 1}"


class Kubelet:
    def __init__(self, world):
        self._world, self._api, self._sandboxes, self._redis = world, world.api, {}, {}
        self.holds_back = lambda pod: None
        """May name a phase in which a new pod stays."""
        ready = {"conditions": [{"type": "Ready", "status": "True"}]}
        world.api.create({"kind": "Node", "metadata": {"name": NODE}, "status": ready})
        world.api.listeners.append(self._changed)

    def ray_in(self, pod):
        sandbox = self._sandboxes.get(uid_of(pod)) if pod else None
        return sandbox and sandbox.ray

    def proxy_in(self, pod_uid):
        sandbox = self._sandboxes.get(pod_uid)
        return sandbox and sandbox.proxy

    def proxies(self):
        return [each.proxy for each in self._sandboxes.values() if each.proxy]

    def running(self):
        return [each.pod for each in self._sandboxes.values() if each.containers and "running" in each.main["state"]]

    def release(self, pod):
        """Starts one that was held back."""
        self._start(self._sandboxes[uid_of(pod)])

    def crash(self, pod, code=1, reason="Error"):
        sandbox = self._sandboxes[uid_of(pod)]
        self._end(sandbox, sandbox.main, code, reason)
        if pod["spec"].get("restartPolicy", "Always") == "Always":
            self._after(0.2, 6, self._restart, sandbox)

    def evict(self, pod):
        sandbox = self._sandboxes[uid_of(pod)]
        sandbox.phase, sandbox.reason = "Failed", "Evicted"
        for container in sandbox.containers.values():
            self._end(sandbox, container, 137, "Error")

    def _after(self, least, most, step, sandbox, *arguments):
        def if_still_there():
            if uid_of(sandbox.pod) in self._sandboxes:
                step(sandbox, *arguments)

        self._world.after(least, most, if_still_there)

    def _changed(self, old, new):
        if (new or old)["kind"] != "Pod":
            return
        if old is None:
            self._sandboxes[uid_of(new)] = sandbox = Sandbox(new)
            self._after(0.3, 2, self._start, sandbox)
        elif new is None:
            self._stop_ray(self._sandboxes.pop(uid_of(old)))
        elif leaving(new) and not leaving(old):
            self._world.after(0.2, 8 if self._world.random.random() < 0.2 else 2, self._finish, new)

    def _finish(self, pod):
        self._api.remove(pod, force=True)

    def _stamp(self):
        return format_time(self._world.loop.now())

    def _start(self, sandbox):
        pod, containers = sandbox.pod, sandbox.pod["spec"]["containers"]
        if phase := self.holds_back(pod):
            self._api.edit(pod, status={"phase": phase})
            return
        self._api.edit(pod, spec={"nodeName": NODE})
        pulled = not containers[0]["image"].endswith(":missing")
        state = {"running": {"startedAt": self._stamp()}} if pulled else {"waiting": {"reason": "ImagePullBackOff"}}
        ready = pulled and label(pod, "node-type") != "head"
        for name in (container["name"] for container in containers):
            sandbox.containers[name] = {"name": name, "restartCount": 0, "ready": ready, "state": state}
        if pulled:
            sandbox.phase = "Running"
            self._run(sandbox)
        self._report(sandbox)

    def _run(self, sandbox):
        role = label(sandbox.pod, "node-type")
        if role == "head":
            self._after(0.5, 3, self._start_ray, sandbox, sandbox.main["restartCount"])
        elif role == "redis-cleanup":
            self._after(0.5, 3, self._end, sandbox, sandbox.main, 0, "Completed")
        for container in sandbox.pod["spec"]["containers"]:
            if container["name"] == submitter.NAME:
                variables = {name: each.get("value") for name, each in nested.env(container).items()}
                self._after(0.5, 2, self._submit, sandbox, variables, False)

    def _restart(self, sandbox):
        if sandbox.phase == "Running" and "terminated" in (main := sandbox.main)["state"]:
            main |= {"lastState": main["state"], "state": {"running": {"startedAt": self._stamp()}}}
            main |= {"restartCount": main["restartCount"] + 1, "ready": label(sandbox.pod, "node-type") != "head"}
            self._run(sandbox)
            self._report(sandbox)

    def _start_ray(self, sandbox, restarts):
        pod = sandbox.pod
        if "running" not in sandbox.main["state"] or sandbox.main["restartCount"] != restarts:
            return
        main = pod["spec"]["containers"][0]
        version, fault = main["image"].partition(":")[2], nested.at(nested.env(main), "BROKEN", "value")
        ray = Ray(self._world, f"session_{uid_of(pod)}_{restarts}", version, label(pod, "cluster"), fault)
        tolerant = "RAY_REDIS_ADDRESS" in nested.env(main)
        sandbox.ray = self._redis.setdefault(owner_of(pod), ray) if tolerant else ray
        sandbox.proxy, sandbox.ray.head_ip = Proxy(sandbox.ray), _ip_of(pod)
        for container in sandbox.containers.values():
            container["ready"] = "running" in container["state"]
        self._after(0, 1, self._report, sandbox)

    def _stop_ray(self, sandbox):
        for proxy in self.proxies() if label(sandbox.pod, "node-type") == "worker" else ():
            proxy.ray.lose_worker(sandbox.pod)
        if sandbox.ray:
            sandbox.ray.lose_head()
            sandbox.proxy.die()
            sandbox.ray = sandbox.proxy = None

    def _end(self, sandbox, container, code, reason, message=""):
        if "running" not in container["state"]:
            return
        times = {"startedAt": container["state"]["running"]["startedAt"], "finishedAt": self._stamp()}
        ended = {"exitCode": code, "reason": reason, "message": message, **times}
        container |= {"ready": False, "state": {"terminated": ended}}
        if container is sandbox.main:
            self._stop_ray(sandbox)
        ends = [each["state"].get("terminated") for each in sandbox.containers.values()]
        if sandbox.pod["spec"].get("restartPolicy") == "Never" and all(ends):
            sandbox.phase = "Failed" if any(each["exitCode"] for each in ends) else "Succeeded"
        self._after(0, 1.5, self._report, sandbox)

    def _report(self, sandbox):
        statuses = [dict(each) for each in sandbox.containers.values()]
        ready = str(all(each["ready"] for each in statuses))
        before = nested.sequence(self._api.by_uid[uid_of(sandbox.pod)], "status", "conditions")
        same = [each for each in before if (each["type"], each["status"]) == ("Ready", ready)]
        since = same[0]["lastTransitionTime"] if same else self._stamp()
        placed = [each for each in before if each["type"] == "PodScheduled"]
        status = {
            "phase": sandbox.phase,
            "reason": sandbox.reason,
            "podIP": _ip_of(sandbox.pod),
            "containerStatuses": statuses,
            "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": since}, *placed],
        }
        self._api.edit(sandbox.pod, status=status)

    def _submit(self, sandbox, variables, following):
        """One turn of the submitter's program."""
        container = sandbox.containers[submitter.NAME]
        if "running" not in container["state"]:
            return
        host = variables["RAY_DASHBOARD_ADDRESS"].partition(".")[0]
        if ray := sandbox.ray if host == "127" else self._behind(host):
            job, expected = ray.jobs.get(variables["RAY_JOB_SUBMISSION_ID"]), variables.get("RAYLEDGER_INCARNATION")
            if job is None and (following or (expected and ray.session_name not in (None, expected))):
                self._end(sandbox, container, LOST, "Error")
            elif job is None:
                ray.submit(json.loads(variables["RAYLEDGER_SECRET_REQUEST"]))
            elif job.status(ray.now) != "RUNNING":
                self._end(sandbox, container, 0, "Completed", RESULT_PREFIX + job.result)
            following = True
        self._after(1, 1, self._submit, sandbox, variables, following)

    def _behind(self, service_name):
        if (service := self._api.get("Service", service_name)) is None:
            return None
        selector = service["spec"]["selector"].items()
        chosen = (each for each in self._sandboxes.values() if selector <= each.pod["metadata"]["labels"].items())
        return next((each.ray for each in chosen if each.ray), None)
