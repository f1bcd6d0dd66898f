"""What must hold at every step of a release. Apart from the record of revisions, each is judged from the stand-ins."""

import json
import math
from collections import Counter

from rayledger_core.kube import nested
from rayledger_core.ray import labels
from rayledger_proto.incidents import IncidentChanged
from tests.simulation.manifests import PASSWORD
from tests.simulation.model.api_server import label, leaving, name_of
from tests.simulation.observing import leaked, recorded

DRAIN_DEADLINE = 600


class ReleaseInvariants:
    def __init__(self, scenario):
        self._shares = {}
        self.revisions = {}
        """The last that the record has said of each, by number."""
        self.failures = Counter()
        self.drain_deadline = DRAIN_DEADLINE
        self.aborted = set()
        self.specs = {}
        """By generation."""
        self._scenario, self._world, self._api = scenario, scenario.world, scenario.api
        self._require = scenario.world.invariants.require
        self._had_traffic_at = {}
        self._api.listeners.insert(0, self._changed)
        self._world.invariants.config_listeners.append(self._config_arrives)
        self._look()

    def shares(self):
        """The percentages of new requests, by cluster."""
        shares, weights = Counter(), self._world.gateway.backends or {"ray-serve-svc": 1}
        for name, weight in weights.items():
            if cluster := nested.at(self._api.get("Service", name), "spec", "selector", "ray.io/cluster"):
                shares[cluster] += 100 * weight / sum(weights.values())
        return shares

    def _changed(self, old, new):
        match (new or old)["kind"]:
            case "RayService" if new:
                self.specs[new["metadata"]["generation"]] = new["spec"]
                self._read_record(new)
            case "RayCluster" if old and not leaving(old) and (new is None or leaving(new)):
                self._cluster_deleted(name_of(old))

    def _read_record(self, service):
        for revision in json.loads(nested.annotation(service, labels.REVISIONS) or "{}").get("items", ()):
            number, before = revision["number"], self.revisions.get(revision["number"], {})
            self.revisions[number], failure = revision, revision.get("failure")
            self._require(failure or "failure" not in before, "one rollback for each release", f"{number} is back")
            if failure and "failure" not in before:
                self.failures[number] += "ended_at" not in revision
                is_bad = number in self.aborted or "BROKEN" in str(self.specs[revision["generation"]])
                allowed = self._scenario.rollbacks
                self._require(
                    not is_bad or self.failures.total() <= allowed,
                    "one rollback for each release",
                    f"{number} fails too",
                )
                self._require(is_bad, "no good release is rolled back", f"revision {number}: {failure}")

    def _cluster_deleted(self, name):
        self._require(name not in self.shares(), "no serving cluster is deleted", name)
        proxies = [each for each in self._world.kubelet.proxies() if each.ray.cluster == name]
        answering = sum(request.is_answering for proxy in proxies for request in proxy.open)
        is_due = self._world.loop.seconds >= self._had_traffic_at.get(name, 0) + self.drain_deadline
        self._require(is_due or not answering, "old clusters are drained", f"{name} has {answering} requests open")
        callers = self._scenario.callers
        is_busy = callers.kept_alive and callers.connection in proxies
        self._require(not is_busy, "old clusters are drained", f"a kept-alive client is still on {name}")

    def _config_arrives(self, ray, config):
        scenario, is_bad = self._scenario, "BROKEN" in str(config)
        if scenario.way != "in place":
            self._require(not is_bad or ray.cluster != scenario.old, "the old side keeps its config", ray.cluster)
        if is_bad and self.revisions and "restored_at" in scenario.latest:
            self._require(False, "one rollback for each release", f"{ray.cluster} gets the bad config again")

    def _look(self):
        shares = self.shares()
        self._had_traffic_at |= dict.fromkeys(shares, self._world.loop.seconds)
        if options := nested.at(self._scenario.manifest, "spec", "upgradeStrategy", "clusterUpgradeOptions"):
            self._look_at_canary(shares, options)
        self._world.loop.call_outside(0.5, self._look)

    def _look_at_canary(self, shares, options):
        rays = [proxy.ray for proxy in self._world.kubelet.proxies() if proxy.ray.config]
        for ray in rays:
            if any(app.fault in ("error", "hang") for app in ray.apps.values()):
                share = shares[ray.cluster]
                self._require(share <= options["stepSizePercent"], "a bad canary gets one step", f"it has {share}%")
        if self.failures or len(self.specs) > 2:
            return  # Going back may take more, since it must not wait for room.
        most = 100 + options["maxSurgePercent"]
        capacities = [100 if ray.capacity is None else ray.capacity for ray in rays]
        self._require(sum(capacities) <= most, "the surge holds", f"the capacities are {capacities}")
        for cluster, share in shares.items():
            history = self._shares.setdefault(cluster, [share])
            history += [share] * (share != history[-1])
        if any(
            before > low < after
            for each in self._shares.values()
            for before, low, after in zip(each, each[1:], each[2:], strict=False)
        ):
            return  # The old side grew back at once, while a replica that it had stopped may still hold a worker.
        workers = sum(label(pod, "node-type") == "worker" and not leaving(pod) for pod in self._api.all("Pod"))
        [group] = self._scenario.manifest["spec"]["rayClusterConfig"]["workerGroupSpecs"]
        self._require(workers <= math.ceil(group["replicas"] * most / 100), "the surge holds", f"{workers} workers")

    def audit(self):
        """For the end."""
        world, rollbacks = self._world, self.failures.total()
        expected = self._scenario.rollbacks
        self._require(rollbacks == expected, "one rollback for each release", f"{rollbacks} for {expected} bad ones")
        incidents = {each.incident.id: each.incident for each in recorded(world, IncidentChanged)}
        reported = sum(each.kind == "ReleaseRolledBack" for each in incidents.values())
        # A stream that is wiped while rayledger is down takes the incident's id with it.
        most = rollbacks * world.nats.created
        self._require(rollbacks <= reported <= most, "one incident for each rollback", f"{reported} for {rollbacks}")
        found = leaked(world, also=[PASSWORD["value"]])
        self._require(not found, "no secret is published", found)
        world.run(0)
