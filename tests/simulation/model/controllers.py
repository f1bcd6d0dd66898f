"""Stand-ins for the garbage collector and for the controllers of EndpointSlices and Jobs. Each acts a little late."""

from rayledger_core.builders.submitter_script import LOST
from rayledger_core.kube import nested
from rayledger_core.kube.timestamps import format_time
from tests.simulation.model.api_server import holds, label, leaving, name_of, owned_by, owner_of, uid_of


class Controllers:
    def __init__(self, world):
        self._world, self._api, self._due, self._job_pods = world, world.api, set(), {}
        world.api.listeners.append(self._changed)

    def _changed(self, old, new):
        kind = (new or old)["kind"]
        if new is None or (owner_of(new) and owner_of(new) not in self._api.by_uid):
            self._soon(self._collect_garbage, 2)
        if kind in ("Pod", "Service"):
            self._soon(self._fill_slices, 0.5)
        if kind in ("Pod", "Job"):
            self._soon(self._run_jobs, 0.5)

    def _soon(self, step, seconds):
        def run():
            self._due.remove(step)
            step()

        if step not in self._due:
            self._due.add(step)
            self._world.after(0, seconds, run)

    def _collect_garbage(self):
        for obj in list(self._api.by_uid.values()):
            if owner_of(obj) and owner_of(obj) not in self._api.by_uid:
                self._api.remove(obj)

    def _fill_slices(self):
        for service in (each for each in self._api.all("Service") if label(each, "serve")):
            selector = service["spec"]["selector"].items()
            endpoints = [
                {"targetRef": {"uid": uid_of(pod)}, "conditions": {"ready": holds(pod, "Ready") and not leaving(pod)}}
                for pod in self._api.all("Pod")
                if selector <= pod["metadata"]["labels"].items() and pod["status"]["phase"] == "Running"
            ]
            if piece := self._api.get("EndpointSlice", name := f"{name_of(service)}-{uid_of(service)}"):
                self._api.edit(piece, endpoints=endpoints)
            else:
                metadata = {"name": name, "labels": service["metadata"]["labels"], "ownerReferences": owned_by(service)}
                self._api.create({"kind": "EndpointSlice", "metadata": metadata, "endpoints": endpoints})

    def _run_jobs(self):
        for job in (each for each in self._api.all("Job") if "status" not in each):
            pods, made = self._api.children(job, "Pod"), self._job_pods.get(uid_of(job), 0)
            phases = {pod["status"]["phase"] for pod in pods}
            statuses = (each for pod in pods for each in pod["status"].get("containerStatuses", ()))
            lost = any(nested.at(each, "state", "terminated", "exitCode") == LOST for each in statuses)
            if phases & {"Pending", "Running"}:
                continue
            if "Succeeded" in phases or made > job["spec"]["backoffLimit"] or lost:
                ending = {"type": "Complete" if "Succeeded" in phases else "Failed", "status": "True"}
                at = format_time(self._world.loop.now())
                self._api.edit(job, status={"conditions": [ending | {"lastTransitionTime": at}]})
                continue
            self._job_pods[uid_of(job)], template = made + 1, job["spec"]["template"]
            own = {"name": f"{name_of(job)}-{uid_of(job)}-{made}", "ownerReferences": owned_by(job)}
            self._api.create({"kind": "Pod", "metadata": template["metadata"] | own, "spec": template["spec"]})
