"""A cluster that asks for idle termination, and the promise that it is never taken while used or unseen."""

import math
from types import SimpleNamespace

from rayledger_core.kube import nested
from rayledger_core.planners.cluster.idle_termination import FRESH_FOR
from tests.simulation.manifests import group, ray_cluster, ray_job
from tests.simulation.model.api_server import label, leaving, merged
from tests.simulation.model.ray import Job
from tests.simulation.world import LATEST_LANDING

TIMEOUT = 90
LAST_PROBE_WITHIN = FRESH_FOR.total_seconds() + LATEST_LANDING
"""Work that begins after the last probe cannot be known of."""


class IdleCluster:
    """It takes over the two invariants that forbid what the cluster has asked for."""

    def __init__(self, world, policy="Suspend", *, annotated=False, version="2.61.0"):
        self.world, self.taken_at, self.not_idle = world, [], []
        manifest = ray_cluster(group(version=version), version=version)
        if annotated:
            asked = {"rayledger.io/idle-timeout": f"{TIMEOUT}s", "rayledger.io/idle-policy": policy}
            manifest["metadata"]["annotations"] = asked
        else:
            manifest["spec"]["idleTerminationOptions"] = {"timeoutSeconds": TIMEOUT, "policy": policy}
        self.manifest, self._require = manifest, world.invariants.require
        world.invariants.require = self._require_unless_asked_for
        world.api.listeners.append(self._changed)
        world.api.create(manifest)

    def _require_unless_asked_for(self, condition, invariant, detail):
        asked_for = invariant == "no working head is deleted" or str(detail).endswith("RayCluster ray")
        self._require(condition or asked_for, invariant, detail)

    def _changed(self, old, new):
        if not (old and self.world.invariants._ours and not leaving(old) and (new is None or leaving(new))):
            return
        if old["kind"] == "RayCluster" or (label(old, "node-type") == "head" and self.world.kubelet.ray_in(old)):
            self.taken_at.append(self.now)
            for what, since, until in self.not_idle:
                overlaps = since < self.now - LAST_PROBE_WITHIN and until > self.now - TIMEOUT
                self._require(not overlaps, "only an idle cluster is taken", f"{what} from {since:.0f} to {until:.0f}")

    @property
    def now(self):
        return self.world.loop.seconds

    @property
    def live(self):
        return self.world.api.get("RayCluster", "ray")

    @property
    def ray(self):
        pods = (pod for pod in self.world.api.all("Pod") if not leaving(pod))
        return next(filter(None, map(self.world.kubelet.ray_in, pods)), None)

    @property
    def verdict(self):
        conditions = nested.sequence(self.live, "status", "conditions")
        return next((each["reason"] for each in conditions if each["type"] == "Idle"), None)

    @property
    def is_suspended(self):
        return self.live["status"].get("state") == "suspended" and not self.world.api.children(self.live, "Pod")

    def edit(self, **patch):
        self.world.api.replace(merged(self.live, patch))

    def annotate(self, **annotations):
        self.edit(metadata={"annotations": {f"rayledger.io/{k.replace('_', '-')}": v for k, v in annotations.items()}})

    def undergo(self, step, seconds):
        """One of USES or BLIND_SPOTS. Each returns for how long it lasts, if that is not as long as was asked."""
        self.world.note(f"{step.__name__} for {seconds:.0f} s")
        lasts = step(self, seconds)
        self.not_idle.append((step.__name__, self.now, self.now + (seconds if lasts is None else lasts)))


def serving(cluster, seconds):
    """It lasts over a probe, as an app that is deployed and deleted between two leaves no trace in Ray."""
    ray, name, seconds = cluster.ray, f"app-{cluster.now}", max(seconds, 15)
    ray.config = {"applications": []}
    ray.apps[name] = SimpleNamespace(
        details=lambda: {"status": "RUNNING"}, status=lambda: "RUNNING", replicas=[], lose_worker=lambda _: None
    )
    if math.isfinite(seconds):
        cluster.world.loop.call_outside(seconds, ray.apps.pop, name)
    return seconds


def submitted_job(cluster, seconds):
    cluster.ray.jobs[f"job-{cluster.now}"] = Job("train", cluster.now, cluster.now + seconds, "SUCCEEDED")


def driver(cluster, seconds):
    cluster.ray.users.drivers.append(cluster.now + seconds)


def detached_actor(cluster, seconds):
    driver(cluster, min(1, seconds))
    cluster.ray.users.actors.append(cluster.now + seconds)


def selecting_job(cluster, seconds):
    selector = {"clusterSelector": {"ray.io/cluster": "ray"}, "submissionMode": "InteractiveMode"}
    job = ray_job(f"job-{len(cluster.not_idle)}", **selector)
    del job["spec"]["entrypoint"]
    cluster.world.loop.call_outside(
        seconds := max(seconds, 15), cluster.world.api.remove, cluster.world.api.create(job)
    )
    return seconds


def silent_head(cluster, seconds):
    cluster.world.inject("slow heads", seconds + 10)


def refused_token(cluster, seconds):
    ray = cluster.ray
    ray.answer = lambda *_: (403, "Forbidden")
    cluster.world.loop.call_outside(seconds, vars(ray).pop, "answer", None)


def dead_prober(cluster, seconds):
    cluster.world.crash("prober", seconds=seconds)


def frozen_prober(cluster, seconds):
    cluster.world.pause("prober", seconds=seconds)


def dead_watcher(cluster, seconds):
    cluster.world.crash("watcher", seconds=seconds)


def frozen_watcher(cluster, seconds):
    cluster.world.pause("watcher", seconds=seconds)


def lost_ledger(cluster, _seconds):
    cluster.world.nats.wipe()
    return 0


USES = (serving, submitted_job, driver, detached_actor, selecting_job)
BLIND_SPOTS = (silent_head, refused_token, dead_prober, frozen_prober, dead_watcher, frozen_watcher, lost_ledger)
