"""A RayJob that succeeds or fails, is retried, suspended and cleaned up after."""

import json
from collections import Counter

from rayledger_core.kube import nested
from rayledger_core.ray.model.retries import BACKOFF_LIMITS, CAUSES, CLUSTER_STRATEGY, REUSE, STRATEGIES
from rayledger_core.state.failed_attempts import FAILED_ATTEMPTS, LATEST_KEPT
from tests.simulation.manifests import cluster_spec, group, ray_cluster, ray_job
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
        yield from self.miscounts(job, failed)

    def miscounts(self, job, failed):
        if failed > job["spec"].get("backoffLimit", 0) + 1:
            yield f"it has failed {failed} times"


class RetriedJobScenario(JobScenario):
    """It has limits by cause, and mostly asks to keep its cluster."""

    def first_manifest(self):
        random, mode = self.random, self.random.choice(("HTTPMode", "K8sJobMode", "K8sJobMode", "SidecarMode"))
        self.version = "2.61.0"
        self.limits = {cause: random.randrange(4) for cause in random.sample(CAUSES, random.randint(1, 3))}
        cluster = cluster_spec(*[group()] * random.randrange(2), **random.choice(({}, {}, REDIS)))
        spec = {"rayClusterSpec": cluster, "backoffLimit": random.randrange(3), "shutdownAfterJobFinishes": True}
        spec |= random.choice(({}, {"jobId": "fixed"}))
        job = ray_job(seconds=random.choice((2, 8, 20)), code=random.choice((0, 1, 3, 3)), submissionMode=mode, **spec)
        job["metadata"]["annotations"] = {
            BACKOFF_LIMITS: ",".join(f"{cause}={limit}" for cause, limit in self.limits.items()),
            CLUSTER_STRATEGY: random.choice((REUSE, *STRATEGIES)),
        }
        return job

    def miscounts(self, job, failed):
        """Works the limits out afresh from the recorded causes."""
        record = json.loads(nested.annotation(job, FAILED_ATTEMPTS) or '{"latest": [], "counts": {}}')
        causes = [each["cause"] for each in record["latest"]]
        if len(causes) < LATEST_KEPT and Counter(causes) != record["counts"]:
            yield f"it counts {record['counts']} for {causes}"
        retried = causes[: failed - (job["status"]["jobDeploymentStatus"] == "Failed")] if failed else []
        for limit, used in Counter(cause if cause in self.limits else "backoffLimit" for cause in retried).items():
            if used > (self.limits | {"backoffLimit": self.manifest["spec"]["backoffLimit"]})[limit]:
                yield f"it was retried {used} times under {limit}"
        if failed > len(causes) + 1 and len(causes) < LATEST_KEPT:
            yield f"it has failed {failed} times, and recorded {causes}"
