"""A scenario is one Ray object, what its user may do to it, and how it must end."""

from rayledger_core.kube import nested
from tests.simulation import manifests
from tests.simulation.model.api_server import holds, label, leaving, merged, name_of, owned_by, owner_of, uid_of

REDIS = {"gcsFaultToleranceOptions": {"redisAddress": "redis:6379"}}


class Scenario:
    kind: str
    name = "ray"
    squats: str
    """A Service that it needs, whose name a stranger may have taken."""

    def __init__(self, world, manifest=None):
        self.world, self.api, self.random = world, world.api, world.random
        self.version = self.random.choice(("2.61.0", "2.61.0", "2.41.0", "2.9.3"))
        self.manifest = manifest or self.first_manifest()
        """The last valid one."""
        self.wanted = True
        self._squatter = None

    def first_manifest(self):
        raise NotImplementedError

    def valid_edit(self):
        """A merge patch for the spec."""
        raise NotImplementedError

    def invalid_edit(self):
        raise NotImplementedError

    def last_edit(self):
        """Takes back whatever could never come up."""
        return {"suspend": None}

    def lacks(self, obj):
        """Yields how the world differs from what was asked for."""
        raise NotImplementedError

    def may_lose(self, _cluster):
        return True

    @property
    def live(self):
        return self.api.get(self.kind, self.name)

    def begin(self):
        self.world.note(f"create {self.manifest}")
        self.api.create(self.manifest)

    def edit(self, patch, *, valid=True):
        """An edit is made to the last valid manifest, so it also takes back an invalid one."""
        self.world.note(f"{'edit' if valid else 'invalid edit'} {patch}")
        manifest = merged(self.manifest, {"spec": patch})
        if valid:
            self.manifest = manifest
        if self.live and not leaving(self.live):
            self.api.replace(self.live | {"spec": manifest["spec"]})

    def delete(self, *, for_good):
        self.world.note("delete it" if for_good else "delete it, and create it again")
        self.wanted = not for_good
        if self.live:
            self.api.remove(self.live)
        self.world.after(0, 1, self._create_again)

    def _create_again(self):
        if self.wanted and self.live is None:
            self.begin()
        elif self.wanted and leaving(self.live):
            self.world.after(0, 1, self._create_again)

    def add_foreign_object(self):
        """An object that looks like one of ours, or is in the way of one."""
        choice = self.random.choice(("pod", "cluster", "service"))
        self.world.note(f"a stranger's {choice}")
        if choice == "cluster":
            self._foreign(manifests.ray_cluster(name="elsewhere", managedBy="kueue.x-k8s.io/multikueue"))
        elif choice == "service":
            service = {"kind": "Service", "metadata": {"name": self.squats}, "spec": {"selector": {"app": "web"}}}
            self._squatter = self._foreign(service)
        else:
            owner = self._foreign({"kind": "Secret", "metadata": {"name": "stranger"}})
            labels = {"ray.io/cluster": "ray", "ray.io/node-type": "worker", "ray.io/group": "small"}
            metadata = {"name": "stranger", "labels": labels, "ownerReferences": owned_by(owner)}
            self._foreign({"kind": "Pod", "metadata": metadata, **manifests.template(self.version)})

    def _foreign(self, obj):
        self.world.invariants.foreign.add(uid_of(obj := self.api.create(obj)))
        return obj

    def end_faults(self):
        if self._squatter:
            self.api.remove(self._squatter)
        self.edit(self.last_edit())

    def ours(self, kind):
        return [obj for obj in self.api.all(kind) if uid_of(obj) not in self.world.invariants.foreign]

    def why_not_converged(self):
        """The first way in which it has yet to converge, or None."""
        if not self.wanted:
            left = (obj for kind in (self.kind, "Pod") for obj in self.ours(kind) if self.is_part(obj))
            return next((f"{obj['kind']} {name_of(obj)} is still there" for obj in left), None)
        if self.live is None or leaving(self.live):
            return "it has not been created again"
        strays = (pod for pod in self.ours("Pod") if leaving(pod) or owner_of(pod) not in self.api.by_uid)
        return next((f"{name_of(pod)} is still there" for pod in strays), None) or next(self.lacks(self.live), None)

    def is_part(self, _obj):
        return True

    def cluster_lacks(self, cluster, spec):
        pods = self.api.children(cluster, "Pod")
        wanted = [group["groupName"] for group in spec.get("workerGroupSpecs", ()) for _ in _hosts(group)]
        if (found := sorted(label(pod, "group") for pod in pods)) != sorted(["headgroup", *wanted]):
            yield f"{name_of(cluster)} has pods of {found}"
        yield from (f"{name_of(pod)} is not ready" for pod in pods if not holds(pod, "Ready"))
        if nested.at(cluster, "status", "state") != "ready" or (not self.api.pruned and not holds(cluster, "Ready")):
            yield f"the status of {name_of(cluster)} is not ready"
        if nested.integer(cluster, "status", "readyWorkerReplicas") != len(wanted):
            yield f"the status of {name_of(cluster)} miscounts its workers"
        yield from self.service_lacks(f"{name_of(cluster)}-head-svc", cluster)
        yield from unsettled(cluster)

    def service_lacks(self, name, cluster):
        if nested.at(self.api.get("Service", name), "spec", "selector", "ray.io/cluster") != name_of(cluster):
            yield f"{name} does not select {name_of(cluster)}"


def unsettled(obj):
    if nested.at(obj, "status", "observedGeneration") != obj["metadata"]["generation"]:
        yield f"the status of {name_of(obj)} is of an earlier spec"
    for condition in nested.sequence(obj, "status", "conditions"):
        if condition["type"] in ("Stalled", "Reconciling"):
            yield f"{name_of(obj)} is {condition['type']}: {condition['message']}"


def _hosts(group):
    return range(0 if group.get("suspend") else group["replicas"] * group.get("numOfHosts", 1))
