"""Stand-ins for the kubelet, Kubernetes' controllers, and Ray."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import timedelta

from rayledger_core.view.objects import format_time
from rayledger_proto.jobs import JobState
from rayledger_proto.probes import ServeApp, ServeDeployment, ServeState

BUILD = JOB = timedelta(seconds=8)


def label(obj, name):
    return obj["metadata"].get("labels", {}).get(f"ray.io/{name}")


def restarts(pod):
    return pod["status"]["containerStatuses"][0]["restartCount"]


@dataclass
class Ray:
    """One incarnation of a head."""

    config_id: str | None = None
    apps: tuple = ()
    built_at: object = None
    jobs: dict = field(default_factory=dict)

    def put(self, config_id, apps, now):
        assert not (config_id == self.config_id and now < self.built_at), "a config was resent into its build"
        self.config_id, self.apps, self.built_at = config_id, apps, now + BUILD

    def serve(self, now):
        running = ServeApp(status="RUNNING", deployments={"reply": ServeDeployment(status="HEALTHY")})
        apps = {name: running if now >= self.built_at else ServeApp(status="DEPLOYING") for name in self.apps}
        return ServeState(config_id=self.config_id, apps=apps)

    def job(self, job_id, now):
        if started := self.jobs.get(job_id):
            return JobState(status="SUCCEEDED" if now >= started + JOB else "RUNNING", started_at=started)
        return None


class Node:
    def __init__(self, api, clock):
        self.api, self._clock, self._rays, self.runs = api, clock, {}, Counter()

    def heads(self):
        return [pod for pod in self.api.of_kind("Pod") if label(pod, "node-type") == "head"]

    def ray_in(self, name, uid):
        """The incarnation and the Ray of a head that runs."""
        pod = self.api.objects.get(("Pod", name))
        if not pod or pod["metadata"]["uid"] != uid or pod.get("status", {}).get("phase") != "Running":
            return None, None
        incarnation = f"{uid}/{restarts(pod)}"
        return incarnation, self._rays.setdefault(incarnation, Ray())

    def start(self, pod, count=0):
        state = {"running": {"startedAt": format_time(self._clock())}}
        container = {"name": pod["spec"]["containers"][0]["name"], "restartCount": count, "state": state, "ready": True}
        status = {"phase": "Running", "podIP": "192.0.2.1", "containerStatuses": [container]}
        self.api.edit(pod, {"status": status | {"conditions": [{"type": "Ready", "status": "True"}]}})

    def step(self):
        uids = {obj["metadata"]["uid"] for obj in self.api.objects.values()}
        for obj in list(self.api.objects.values()):
            if any(owner["uid"] not in uids for owner in obj["metadata"].get("ownerReferences", ())):
                self.api.remove(obj)
            elif obj["kind"] == "Pod" and "status" not in obj:
                self.start(obj)
        for service in self.api.of_kind("Service"):
            if label(service, "serve"):
                self._fill_slice(service)

    def _fill_slice(self, service):
        selected = service["spec"]["selector"].items()
        pods = [pod for pod in self.api.of_kind("Pod") if selected <= pod["metadata"]["labels"].items()]
        ready = [pod for pod in pods if pod.get("status", {}).get("phase") == "Running"]
        endpoints = [{"targetRef": {"uid": pod["metadata"]["uid"]}, "conditions": {"ready": True}} for pod in ready]
        owner = {"uid": service["metadata"]["uid"], "controller": True}
        metadata = {"name": owner["uid"], "labels": service["metadata"]["labels"], "ownerReferences": [owner]}
        new = {"apiVersion": "v1", "kind": "EndpointSlice", "metadata": metadata}
        self.api.store(self.api.objects.get(("EndpointSlice", owner["uid"]), new) | {"endpoints": endpoints})
