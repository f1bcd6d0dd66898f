"""An index of each watched object's owners, which tells whose secrets its messages may quote."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from rayledger_core.kube import nested
from rayledger_core.masking import secrets_in
from rayledger_core.masking.references import SecretUse, referenced_secrets
from rayledger_core.ray import labels
from rayledger_core.ray.kinds import PLUGINS_POD_GROUP, RAY_KINDS, kind_of
from rayledger_core.ray.model import JobStatus
from rayledger_core.state.objects import first_start
from rayledger_proto.base import Json

MAX_FORMER_SECRETS = 100
"""How many former secrets are kept for one object. A message outlives the spec whose secret it quotes."""

ObjectKey = tuple[str, str, str]
"""Kind, namespace and name."""


@dataclass(frozen=True, slots=True)
class _Entry:
    name: ObjectKey
    owner: str
    runs_on: ObjectKey | None = None
    """The cluster that a RayJob runs on, or the Ray object that a pod's labels name."""
    secrets: tuple[str, ...] = ()
    """Oldest first."""
    use: SecretUse | None = None
    runs_ray: bool = False


class OwnerIndex:
    def __init__(self, *, everything: bool) -> None:
        self._everything = everything
        self._entries: dict[str, _Entry] = {}
        self._named: dict[ObjectKey, str] = {}
        """The UIDs of Ray objects."""
        self._dependents: defaultdict[str | ObjectKey, set[str]] = defaultdict(set)
        """UIDs, by their owner's UID and by the name in their `runs_on`."""

    def add(self, obj: Json) -> None:
        uid, kind, secrets = obj["metadata"]["uid"], obj["kind"], list[str]()
        name, before = (kind, _namespace(obj), obj["metadata"]["name"]), self._entries.get(uid)
        if kind in RAY_KINDS:
            present = secrets_in(obj, everything=self._everything)
            earlier = before.secrets if before else ()
            secrets = [*[each for each in earlier if each not in present][-MAX_FORMER_SECRETS:], *present]
        use = _use(obj, before.use if before else None)
        runs_ray = kind == "Pod" and labels.NODE_TYPE in nested.mapping(obj, "metadata", "labels")
        entry = _Entry(name, self.owner_of(obj), _runs_on(obj), tuple(secrets), use, runs_ray)
        self.remove(uid)
        self._entries[uid] = entry
        if kind in RAY_KINDS:
            self._named[name] = uid
        for link in _links(entry) if use else ():
            self._dependents[link].add(uid)

    def remove(self, uid: str) -> None:
        if (entry := self._entries.pop(uid, None)) is None:
            return
        if self._named.get(entry.name) == uid:
            del self._named[entry.name]
        for link in _links(entry):
            self._dependents[link].discard(uid)
            if not self._dependents[link]:
                del self._dependents[link]

    def owner_of(self, obj: Json) -> str:
        """An Event's owner is its object. Anyone may write any UID, so one from another namespace does not count."""
        if obj["kind"] == "Event":
            uid, allowed = nested.string(obj, "involvedObject", "uid"), {_namespace(obj), ""}
        else:
            uid, allowed = _controller(obj), {_namespace(obj)}
        owner = self._entries.get(uid)
        return uid if owner is None or owner.name[1] in allowed else ""

    def secrets_of_owners(self, obj: Json) -> set[str]:
        """The secrets in its own spec, and in those of the Ray objects that it belongs to or runs on."""
        return {secret for entry in self._owners(obj).values() for secret in entry.secrets}

    def secrets_of_workload(self, obj: Json) -> set[str]:
        """Its owners' secrets, and those of all the clusters and jobs below these owners."""
        return {secret for entry in self._workload(obj) for secret in entry.secrets}

    def secrets_used_by_workload(self, obj: Json) -> tuple[list[SecretUse], bool]:
        """The Secrets that the whole workload refers to, and whether the workload has a Ray pod."""
        entries = self._workload(obj)
        return [each.use for each in entries if each.use], any(each.runs_ray for each in entries)

    def _owners(self, obj: Json) -> dict[str, _Entry]:
        def up(_: str, entry: _Entry) -> Iterable[str]:
            return entry.owner, self._named.get(entry.runs_on, "") if entry.runs_on else ""

        return self._traverse([obj["metadata"]["uid"], self.owner_of(obj)], _namespace(obj), up)

    def _workload(self, obj: Json) -> list[_Entry]:
        def down(uid: str, entry: _Entry) -> Iterable[str]:
            return *self._dependents.get(uid, ()), *self._dependents.get(entry.name, ())

        return list(self._traverse(list(self._owners(obj)), _namespace(obj), down).values())

    def _traverse(
        self, waiting: list[str], namespace: str, step: Callable[[str, _Entry], Iterable[str]]
    ) -> dict[str, _Entry]:
        found: dict[str, _Entry] = {}
        while waiting:
            entry = self._entries.get(uid := waiting.pop())
            if entry and uid not in found and entry.name[1] == namespace:
                found[uid] = entry
                waiting += step(uid, entry)
        return found


def _controller(obj: Json) -> str:
    owners = obj["metadata"].get("ownerReferences", ())
    controllers = [each for each in owners if each.get("controller")]
    if kind_of(obj) == PLUGINS_POD_GROUP:
        # KubeRay does not mark the cluster as this kind's controller.
        controllers += [each for each in owners if each.get("kind") in RAY_KINDS]
    return str(controllers[0]["uid"]) if controllers else ""


def _links(entry: _Entry) -> list[str | ObjectKey]:
    return [link for link in (entry.owner, entry.runs_on) if link]


def _use(obj: Json, before: SecretUse | None) -> SecretUse | None:
    if obj["kind"] == "Pod":
        # A pod's references never change, and its status forgets all but its last two runs.
        secrets = before.secrets if before else referenced_secrets(obj.get("spec"))
        return SecretUse(secrets, (before and before.started) or first_start(obj))
    return SecretUse(referenced_secrets(obj.get("spec"))) if obj["kind"] in (*RAY_KINDS, "Job") else None


def _runs_on(obj: Json) -> ObjectKey | None:
    if obj["kind"] == "RayJob":
        kind, name = "RayCluster", JobStatus.at(obj, "status").cluster_name
    elif obj["kind"] != "Pod":
        return None
    elif name := nested.string(obj, "metadata", "labels", labels.CLUSTER):
        kind = "RayCluster"
    else:
        kind, name = "RayJob", nested.string(obj, "metadata", "labels", labels.ORIGIN_NAME)
    return (kind, _namespace(obj), name) if name else None


def _namespace(obj: Json) -> str:
    return nested.string(obj, "metadata", "namespace")
