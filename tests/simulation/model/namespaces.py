"""The namespaces that rayledger is given with -n, their Leases, and the Roles in them."""

from rayledger_core.ray.kinds import KINDS
from rayledger_runtime.kube import ApiError
from tests.simulation.model.api_server import NAMESPACE, ApiServer, leaving

OTHER = "other"
"""It has no kubelet, and no scenario takes place in it."""


class Namespaces:
    def __init__(self, world, names):
        self._world = world
        self.leases = {}
        """By namespace, storage that holds only its Leases."""
        self.other = ApiServer(world.loop, OTHER)
        self.other.listeners.append(lambda old, new: world.signals.send(f"{OTHER}/{(new or old)['kind']}"))
        self.refusals = {"Route": 404}
        """The HTTP status with which each of these kinds is refused. With Routes, the cluster is OpenShift."""
        self.deleted, self.deleted_at = set(), {}
        for name in names:
            self.create(name)

    def storage(self, kind, namespace):
        if kind == "Lease":
            return self.leases.setdefault(namespace, ApiServer(self._world.loop, namespace))
        return self._world.api if namespace in ("", NAMESPACE) else self.other

    def all_leases(self):
        return [lease for storage in self.leases.values() for lease in storage.all("Lease")]

    def lease(self, namespace):
        return next(iter(self.storage("Lease", namespace).all("Lease")), None)

    def create(self, name):
        self.deleted.discard(name)
        if not self._world.api.get("Namespace", name):
            self._world.api.create({"kind": "Namespace", "metadata": {"name": name}})

    def delete(self, name, *, terminating_for=3, emptied_after=0):
        api = self._world.api
        self._world.note(f"delete the namespace {name}")
        self.deleted.add(name)
        self.deleted_at[name] = self._world.loop.seconds
        self.leases.pop(name, None)
        if name == OTHER:
            self._world.loop.call_later(emptied_after, self._empty_other)
        if namespace := api.get("Namespace", name):
            api.edit(namespace, metadata={"finalizers": ["kubernetes"]})
            api.remove(namespace)
            self._world.loop.call_later(terminating_for, lambda: api.edit(namespace, metadata={"finalizers": None}))

    def _empty_other(self):
        for obj in list(self.other.by_uid.values()):
            self.other.remove(obj, force=obj["kind"] == "Pod")

    def forbids(self, namespace):
        return bool(self._world.remaining(f"no role in {namespace}"))

    def admit(self, method, kind, namespace):
        if self.forbids(namespace):
            raise ApiError(403, f'{KINDS[kind].resource} is forbidden in the namespace "{namespace}"', "Forbidden")
        if status := self.refusals.get(kind):
            raise ApiError(status, f"{KINDS[kind].resource} are refused")
        if method == "POST" and namespace in self.deleted:
            if (left := self._world.api.get("Namespace", namespace)) and leaving(left):
                refusal = f"unable to create new content in namespace {namespace} because it is being terminated"
                raise ApiError(403, f"{KINDS[kind].resource} is forbidden: {refusal}", "Forbidden")
            raise ApiError(404, f'namespaces "{namespace}" not found', "NotFound")
