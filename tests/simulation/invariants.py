"""What must hold at every step. Each is judged from the stand-ins' own state, never from rayledger's view."""

import traceback
from collections import Counter, defaultdict
from contextlib import contextmanager

from rayledger_core.kube import nested
from rayledger_proto.decisions import Decided
from rayledger_proto.incidents import IncidentChanged
from rayledger_runtime.lease import RENEW_DEADLINE
from tests.simulation.gap_invariants import may_still_be_blind
from tests.simulation.model.api_server import holds, label, leaving, name_of, owner_of, uid_of

TWO_HEADS_SECONDS = 20
"""Counted while no fault is on, and no watch is still timing out after one."""
ON_ITS_WAY_SECONDS = 15
"""A delete that was right when it was checked may land this much later."""


class Violation(AssertionError):
    def __init__(self, invariant, detail, seconds):
        super().__init__(f"{invariant}, at {seconds:.2f} s: {detail}")
        self.invariant = invariant


class Invariants:
    def __init__(self, world):
        self.violation = None
        self.checking = True
        self.foreign = set()
        """The UIDs of objects that are not rayledger's to touch."""
        self.writes = Counter()
        """Requests, by method and kind, whether or not they changed anything."""
        self.created = Counter()
        self.active_at = 0
        """When rayledger last wrote or published anything."""
        self.runs = defaultdict(list)
        """Ray's jobs, by the UID of their RayJob."""
        self.suspensions = Counter()
        self.config_listeners = []
        """Each is called with a Ray and the config that it is about to take."""
        self._jobs, self._stopping_at, self._reconfigured_at = {}, {}, -1
        self._world, self._api, self._ours = world, world.api, False
        world.api.listeners.append(self._changed)

    def require(self, condition, invariant, detail):
        if not condition and self.checking and self.violation is None:
            self.violation = Violation(invariant, detail, self._world.loop.seconds)
            self._world.loop.interrupted = True

    @contextmanager
    def writing(self, what):
        """Whatever changes in here is rayledger's doing."""
        self.wrote(what)
        self._ours = True
        try:
            yield
        finally:
            self._ours = False

    def writes_in(self, namespace, process, what):
        """Judged as the request leaves. A Lease that is deleted takes its holder a renewal to miss."""
        if self._world.has_leases:
            namespaces = self._world.namespaces
            leases = [namespaces.lease(namespace)] if self._world.named else namespaces.all_leases()
            held = any(nested.at(each, "spec", "holderIdentity") in process.lease_holders - {""} for each in leases)
            lately = self._world.loop.seconds < namespaces.deleted_at.get(namespace, -99) + RENEW_DEADLINE
            ending = namespace in namespaces.deleted and self._api.get("Namespace", namespace)
            self.require(
                held or lately or ending, "only the Lease's holder writes", f"{what} in {namespace} by {process.name}"
            )

    def wrote(self, what):
        self.writes[what] += 1
        self.active_at = self._world.loop.seconds

    def _changed(self, old, new):
        obj = new or old
        if obj["kind"] == "Pod" and label(obj, "node-type") == "head" and old is None:
            self._head_appeared(obj)
        if obj["kind"] == "RayJob":
            self._jobs[nested.at(obj, "status", "jobId")] = uid_of(obj)
            self.suspensions[uid_of(obj)] += _state(new) == "Suspended" != _state(old)
        if old and obj["kind"] in ("RayCluster", "RayService"):
            self._note_wishes(old, obj)
        if not self._ours:
            return
        what = f"{obj['kind']} {name_of(obj)}"
        self.require(not {uid_of(obj), owner_of(obj)} & self.foreign, "only ours is touched", what)
        if old is None:
            self.created[obj["kind"]] += 1
        elif not leaving(old) and (new is None or leaving(new)):
            self._deleted(old, what)
        elif obj["kind"].startswith("Ray") and not owner_of(obj):
            self.require(old["spec"] == obj["spec"], "only ours is touched", f"the user's spec of {what}")

    def _note_wishes(self, old, new):
        if _is_stopping(old):
            self._stopping_at[uid_of(old)] = self._world.loop.seconds
        if old["spec"].get("serveConfigV2") != new["spec"].get("serveConfigV2"):
            self._reconfigured_at = self._world.loop.seconds

    def heads_of(self, cluster_uid):
        """Those that run or are about to."""
        pods = (pod for pod in self._api.all("Pod") if owner_of(pod) == cluster_uid and not leaving(pod))
        return [pod for pod in pods if label(pod, "node-type") == "head" and pod["status"]["phase"] != "Failed"]

    def _head_appeared(self, pod):
        if len(heads := self.heads_of(owner_of(pod))) > 1:
            self._world.loop.call_later(1, self._count_heads, owner_of(pod), {uid_of(each) for each in heads}, 0)

    def _count_heads(self, cluster_uid, uids, seconds):
        if len(heads := [pod for pod in self.heads_of(cluster_uid) if uid_of(pod) in uids]) > 1:
            self.require(seconds < TWO_HEADS_SECONDS, "one head", ", ".join(map(name_of, heads)))
            seconds = 0 if self._world.longest_remaining or may_still_be_blind(self._world) else seconds + 1
            self._world.loop.call_later(1, self._count_heads, cluster_uid, uids, seconds)

    def _deleted(self, obj, what):
        owner = self._api.by_uid.get(owner_of(obj))
        if not owner_of(obj):
            self.require("DeleteSelf" in str(obj.get("spec")), "only ours is touched", f"the user's {what}")
        if owner is None or _is_stopping(owner):
            return
        if self._world.loop.seconds < self._stopping_at.get(uid_of(owner), -ON_ITS_WAY_SECONDS) + ON_ITS_WAY_SECONDS:
            return
        if obj["kind"] == "RayCluster" and owner["kind"] == "RayService":
            fronts = (each for each in self._api.children(owner, "Service") if label(each, "serve"))
            selected = any(each["spec"]["selector"]["ray.io/cluster"] == name_of(obj) for each in fronts)
            evicted = _is_stopping(obj) or owner["spec"]["rayClusterConfig"].get("suspend")
            self.require(evicted or not selected, "no serving cluster is deleted", what)
        if obj["kind"] == "Pod" and self._world.kubelet.ray_in(obj):
            recreates = nested.at(owner, "spec", "upgradeStrategy", "type") == "Recreate"
            born = obj["metadata"]["creationTimestamp"]
            spare = any(each["metadata"]["creationTimestamp"] <= born for each in self.heads_of(uid_of(owner)))
            self.require(recreates or spare, "no working head is deleted", what)

    def config_arrives(self, ray, config):
        for listener in self.config_listeners:
            listener(ray, config)
        building = [name for name, app in ray.apps.items() if ray.now < app.built_at]
        again = config["applications"] == ray.config.get("applications")
        # An edit that is taken back is sent like any other, if Ray cannot say which of the two it has.
        reverted = not ray.echoes and any(app.sent_at < self._reconfigured_at for app in ray.apps.values())
        self.require(reverted or not (again and building), "no config is resent into a build", ", ".join(building))

    def job_starts(self, id, run):
        if (job := self._api.by_uid.get(self._jobs[id])) is None:
            return
        name, runs, now = name_of(job), self.runs[uid_of(job)], self._world.loop.seconds
        self.require(all(each.ends_at <= now for each in runs), "every run is counted", f"{name} runs twice at once")
        runs.append(run)
        counted = nested.integer(job, "status", "failed") + self.suspensions[uid_of(job)] + 1
        self.require(len(runs) <= counted, "every run is counted", f"run {len(runs)} of {name} is attempt {counted}")

    def published(self, data):
        self.active_at = self._world.loop.seconds
        if isinstance(data, Decided):
            self.require(not data.error, "nothing raises", data.error)
        elif isinstance(data, IncidentChanged) and _tells_of_an_error(data.incident):
            self.require(False, "nothing raises", data.incident.cause[0])

    def logged_an_error(self, message, error):
        self.require(False, "nothing raises", f"{message}\n{''.join(traceback.format_exception(error))}")


def _tells_of_an_error(incident):
    return incident.kind == "DiagnosisFailed" or incident.key.endswith("/diagnosis")


def _state(job):
    return nested.at(job, "status", "jobDeploymentStatus")


def _is_stopping(owner):
    if leaving(owner) or owner["spec"].get("suspend") or holds(owner, "Suspending"):
        return True
    return holds(owner, "RayClusterSuspending")
