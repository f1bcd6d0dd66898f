"""A RayJob that succeeds or fails, is retried, suspended and cleaned up after."""

from rayledger_core.kube import nested
from tests.simulation.manifests import ray_cluster, ray_job
from tests.simulation.model.api_server import label, name_of, uid_of
from tests.simulation.scenarios.scenario import REDIS, Scenario


class JobScenario(Scenario):
    kind, name, squats = "RayJob", "job", "job-head-svc"

    def first_manifest(self):
        random, mode = self.random, self.random.choice(("HTTPMode", "K8sJobMode", "SidecarMode"))
        if mode == "K8sJobMode" and self.version == "2.9.3":
            self.version = "2.41.0"  # Without a session name, a new submitter cannot tell that the head is new.
        cluster = ray_cluster(version=self.version, **random.choice(({}, {}, {}, REDIS)))
        if mode != "SidecarMode" and random.random() < 0.25:
            self.api.create(cluster)
            spec = {"clusterSelector": {"ray.io/cluster": "ray"}}
        else:
            spec = {"rayClusterSpec": cluster["spec"], "backoffLimit": random.randrange(3)}
            spec["shutdownAfterJobFinishes"] = random.random() < 0.7
        if random.random() < 0.15:
            spec["activeDeadlineSeconds"] = 20
        return ray_job(
            seconds=random.choice((4, 20, 45)), code=random.choice((0, 0, 0, 1)), submissionMode=mode, **spec
        )

    def valid_edit(self):
        spec = self.manifest["spec"]
        if spec.get("shutdownAfterJobFinishes") and self.random.random() < 0.7:
            return {"suspend": not spec.get("suspend")}
        return {"entrypointNumCpus": self.random.randrange(3)}

    def invalid_edit(self):
        return self.random.choice(({"entrypoint": ""}, {"runtimeEnvYAML": "["}, {"backoffLimit": "many"}))

    def may_lose(self, cluster):
        """A sidecar's head that is deleted before rayledger has seen it is made again, as the manual says."""
        sidecar = self.manifest["spec"]["submissionMode"] == "SidecarMode"
        return not sidecar or bool(nested.annotation(cluster, "rayledger.io/had-head"))

    def is_part(self, obj):
        return label(obj, "cluster") != "ray"

    def lacks(self, job):
        status, spec, runs = job.get("status", {}), job["spec"], self.world.invariants.runs[uid_of(job)]
        state, failed = status.get("jobDeploymentStatus"), status.get("failed", 0)
        if state not in ("Complete", "Failed"):
            yield f"it is {state}: {status.get('message')}"
        if any(run.status(self.world.loop.seconds) == "RUNNING" for run in runs):
            yield "Ray still runs it"
        if spec.get("shutdownAfterJobFinishes"):
            yield from (f"{name_of(each)} is still there" for each in self.api.children(job, "RayCluster"))
        if "clusterSelector" in spec:
            shared = self.api.get("RayCluster", "ray")
            yield from self.cluster_lacks(shared, shared["spec"])
        if state == "Complete" and status.get("jobStatus") not in [run.result for run in runs]:
            yield f"no run has {status.get('jobStatus')}"
        if len(runs) > failed + (state == "Complete") + self.world.invariants.suspensions[uid_of(job)]:
            yield f"it ran {len(runs)} times, and counts {failed} failures"
        if failed > spec.get("backoffLimit", 0) + 1:
            yield f"it has failed {failed} times"
