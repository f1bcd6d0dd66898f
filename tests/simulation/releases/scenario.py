"""A RayService under traffic, what its user may release, and which revision must serve in the end."""

import json

from rayledger_core.kube import nested
from rayledger_core.ray import labels
from tests.simulation.manifests import PASSWORD, group, ray_service
from tests.simulation.model.api_server import label, merged, name_of, uid_of
from tests.simulation.model.autoscaler import Autoscaler
from tests.simulation.model.callers import APP, Callers
from tests.simulation.releases.invariants import ReleaseInvariants
from tests.simulation.scenarios.scenario import Scenario, unsettled
from tests.support.kube import condition

IN_PLACE, NEW_CLUSTER, CANARY = "in place", "new cluster", "canary"
CANARY_OPTIONS = {"gatewayClassName": "traefik", "maxSurgePercent": 50, "stepSizePercent": 25, "intervalSeconds": 5}
PHASES = (
    "edited",
    "starting",
    "deploying",
    "stepping",
    "resizing",
    "analyzing",
    "rolling back",
    "draining",
    "complete",
    "rolled back",
)
REACHED_WITHIN = 900


class ReleaseScenario(Scenario):
    kind = "RayService"

    def __init__(self, world, way):
        self.way, self.releases = way, 0
        super().__init__(world)
        self.must_serve = self.manifest["spec"]
        self.may_lose_requests = way == IN_PLACE
        """In place, Serve stops a replica before it starts the next."""
        self.rollbacks = 0
        """How many there must have been in the end."""
        self.callers = Callers(world)
        self.check = ReleaseInvariants(self)
        self.on_edit = lambda: None
        self.old = None
        """The name of the cluster that served before the first release."""
        if way == CANARY:
            Autoscaler(world)

    def first_manifest(self):
        return self._manifest()

    def _manifest(self, fault=None, *, in_image=False):
        release = str(self.releases)
        manifest = ray_service(version=self.version)
        spec, cluster = manifest["spec"], manifest["spec"]["rayClusterConfig"]
        variables = {PASSWORD["name"]: PASSWORD["value"], "RELEASE": release}
        env = [PASSWORD, {"name": "RELEASE", "value": "0" if self.way == IN_PLACE else release}]
        if in_image:
            env.append({"name": "BROKEN", "value": fault})
        elif fault:
            variables["BROKEN"] = fault
        cluster["headGroupSpec"]["template"]["spec"]["containers"][0]["env"] = env
        app = {"name": APP, "import_path": f"app_{APP}:app", "runtime_env": {"env_vars": variables}}
        if self.way == CANARY:
            app["deployments"] = [{"name": "reply", "num_replicas": 2, "ray_actor_options": {"num_gpus": 1}}]
            workers = [group(replicas=2, version=self.version, minReplicas=2, rayStartParams={"num-gpus": "1"})]
            cluster |= {"enableInTreeAutoscaling": True, "workerGroupSpecs": workers}
            cluster["autoscalerOptions"] = {"idleTimeoutSeconds": 10}
            strategy = {"type": "NewClusterWithIncrementalUpgrade", "clusterUpgradeOptions": CANARY_OPTIONS}
            spec["upgradeStrategy"] = strategy
        spec["serveConfigV2"] = json.dumps({"applications": [app]})
        return manifest

    def serve(self, *, step=25, deletion_delay=3, rate=8, errors=0.0, streams=False, kept_alive=False):
        """Creates the service, and lets its first revision serve for a while."""
        self.manifest["spec"]["rayClusterDeletionDelaySeconds"] = deletion_delay
        if self.way == CANARY:
            self.manifest["spec"]["upgradeStrategy"]["clusterUpgradeOptions"] = CANARY_OPTIONS | {
                "stepSizePercent": step
            }
        self.begin()
        self.until(lambda: not self.why_not_converged() and self.callers.can_connect)
        callers = self.callers
        callers.rate, callers.errors, callers.streams, callers.kept_alive = rate, errors, streams, kept_alive
        self.world.run(30)
        [self.old] = map(name_of, self.ours("RayCluster"))

    def release(self, fault=None, *, in_image=False):
        """A bad one is expected to be taken back, and a good one to serve."""
        self.releases += 1
        self.may_lose_requests |= fault not in (None, "start", "import")
        spec = self._manifest(fault, in_image=in_image)["spec"]
        self.rollbacks += bool(fault)
        self.apply(
            {key: spec[key] for key in ("serveConfigV2", "rayClusterConfig")}, f"release {self.releases}, {fault}"
        )
        if not fault:
            self.must_serve = self.manifest["spec"]

    def apply(self, spec, text):
        self.world.note(text)
        self.manifest = merged(self.manifest, {"spec": spec})
        self.api.replace(self.live | {"spec": self.manifest["spec"]})
        self.on_edit()

    def annotate(self, name, value):
        self.world.note(f"annotate {name}={value}")
        self.api.edit(self.live, metadata={"annotations": {name: None if value is None else str(value)}})

    def replace(self):
        """As `kubectl replace` does: whatever metadata the file lacks is dropped."""
        self.world.note("kubectl replace")
        self.api.replace(merged(self.live, {"metadata": {"annotations": None, "finalizers": None}}))

    def until(self, wanted):
        """`wanted` is a phase or a predicate."""
        holds = wanted if callable(wanted) else lambda: wanted in self.phases()
        deadline = self.world.loop.seconds + REACHED_WITHIN
        while not holds():
            if self.world.loop.seconds > deadline:
                why = self.why_not_converged() if callable(wanted) else f"it never reached the phase {wanted}"
                self.world.invariants.require(False, "it converges", why)
            self.world.run(0.5)

    @property
    def latest(self):
        return self.check.revisions[max(self.check.revisions)]

    @property
    def new(self):
        """The name of the newest cluster other than the old one, if there is any."""
        return next((name_of(each) for each in reversed(self.ours("RayCluster")) if name_of(each) != self.old), None)

    def head_of(self, cluster):
        pods = (pod for pod in self.world.kubelet.running() if label(pod, "cluster") == cluster)
        return next((pod for pod in pods if label(pod, "node-type") == "head"), None)

    def phases(self):
        """Those that hold now. Some overlap."""
        latest, shares, clusters = self.latest, self.check.shares(), self.ours("RayCluster")
        if latest["generation"] < self.live["metadata"]["generation"]:
            return {"edited"}
        under_way = not {"serving_at", "failure"} & set(latest)
        ray = self.world.kubelet.ray_in(self.head_of(self.old if self.way == IN_PLACE else self.new))
        found = {
            "starting": under_way and self.new and self.head_of(self.new) and not ray,
            "deploying": under_way and ray and any(app.status() == "DEPLOYING" for app in ray.apps.values()),
            "stepping": under_way and len(shares) > 1,
            "resizing": under_way and any(0 < (each.ray.capacity or 0) < 100 for each in self._old_proxies()),
            "analyzing": "serving_at" in latest and not {"passed_at", "failure"} & set(latest),
            "rolling back": "failure" in latest and "restored_at" not in latest,
            "draining": not under_way and len(clusters) > len(shares) == 1,
            "complete": "passed_at" in latest and "failure" not in latest,
            "rolled back": "restored_at" in latest,
        }
        return {name for name, holds in found.items() if holds}

    def _old_proxies(self):
        return (each for each in self.world.kubelet.proxies() if each.ray.cluster == self.old)

    def lacks(self, service):
        clusters, spec = self.ours("RayCluster"), self.must_serve
        if len(clusters) != 1:
            yield f"it has {len(clusters)} clusters"
            return
        [cluster] = clusters
        if cluster["spec"]["headGroupSpec"] != spec["rayClusterConfig"]["headGroupSpec"]:
            yield f"{name_of(cluster)} has another spec"
        if _minimums(cluster["spec"]) != _minimums(spec["rayClusterConfig"]):
            yield f"{name_of(cluster)} has minReplicas of {_minimums(cluster['spec'])}"
        yield from self.cluster_lacks(cluster, cluster["spec"])
        for head in self.world.invariants.heads_of(uid_of(cluster)):
            yield from _ray_lacks(self.world.kubelet.ray_in(head), json.loads(spec["serveConfigV2"]))
        if list(shares := self.check.shares()) != [name_of(cluster)]:
            yield f"its traffic goes to {shares}"
        for name in ("ray-serve-svc", "ray-head-svc"):
            yield from self.service_lacks(name, cluster)
        if nested.at(service, "status", "activeServiceStatus", "rayClusterName") != name_of(cluster):
            yield "its status names another cluster"
        for name in ("Ready", "AppsRunning"):
            if (condition(service, name) or {}).get("status") != "True":
                yield f"it is not {name}"
        yield from self._record_lacks(service)

    def _record_lacks(self, service):
        if not self.check.revisions or labels.REVISIONS not in service["metadata"].get("annotations", {}):
            yield "it has no record of its revisions"
        elif self.must_serve["serveConfigV2"] == service["spec"]["serveConfigV2"]:
            yield from unsettled(service)
            yield from () if "passed_at" in self.latest else ["its revision has not passed"]
        elif (stalled := condition(service, "Stalled") or {}).get("reason") != "RolledBack":
            yield f"it is not Stalled as RolledBack: {stalled}"
        elif "restored_at" not in self.latest:
            yield "its rollback has not ended"


def _minimums(spec):
    return [each.get("minReplicas") for each in spec.get("workerGroupSpecs", ())]


def _ray_lacks(ray, config):
    running = {name: app for name, app in ray.apps.items() if app.status() == "RUNNING"} if ray else {}
    for wanted in config["applications"]:
        if (app := running.get(wanted["name"])) is None or app.config["runtime_env"] != wanted["runtime_env"]:
            yield f"Ray does not run release {wanted['runtime_env']['env_vars']['RELEASE']}"
        elif ray.capacity not in (None, 100):
            yield f"Ray runs at a capacity of {ray.capacity}"
