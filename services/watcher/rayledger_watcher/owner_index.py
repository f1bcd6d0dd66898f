"""Whom each watched object belongs to, and so whose secrets its messages may quote."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from rayledger_core.masking import secrets_in
from rayledger_core.masking.references import Use, referenced_secrets
from rayledger_core.ray import labels, specs
from rayledger_core.state.objects import first_start
from rayledger_proto.base import Json
from rayledger_watcher.watch_specs import RAY_KINDS

REPLACED_KEPT = 100
"""Of one object. A message outlives the spec whose secret it quotes."""

Name = tuple[str, str, str]
"""Kind, namespace and name."""


@dataclass(frozen=True, slots=True)
class _Member:
    name: Name
    owner: str
    host: Name | None = None
    """The cluster that a RayJob runs on, or the Ray object that a pod's labels name."""
    secrets: tuple[str, ...] = ()
    """Oldest first."""
    use: Use | None = None
    runs_ray: bool = False


class OwnerIndex:
    def __init__(self, *, everything: bool) -> None:
        self._everything = everything
        self._members: dict[str, _Member] = {}
        self._named: dict[Name, str] = {}
        """The UIDs of Ray objects."""
        self._below: defaultdict[str | Name, set[str]] = defaultdict(set)
        """UIDs, by their owner's UID and by their host's name."""

    def note(self, obj: Json) -> None:
        uid, kind, secrets = obj["metadata"]["uid"], obj["kind"], list[str]()
        name, before = (kind, _namespace(obj), obj["metadata"]["name"]), self._members.get(uid)
        if kind in RAY_KINDS:
            present = secrets_in(obj, everything=self._everything)
            earlier = before.secrets if before else ()
            secrets = [*[each for each in earlier if each not in present][-REPLACED_KEPT:], *present]
        use = _use(obj, before.use if before else None)
        runs_ray = kind == "Pod" and labels.NODE_TYPE in specs.mapping(obj, "metadata", "labels")
        member = _Member(name, self.owner_of(obj), _host(obj), tuple(secrets), use, runs_ray)
        self.forget(uid)
        self._members[uid] = member
        if kind in RAY_KINDS:
            self._named[name] = uid
        for link in _links(member) if use else ():
            self._below[link].add(uid)

    def forget(self, uid: str) -> None:
        if (member := self._members.pop(uid, None)) is None:
            return
        if self._named.get(member.name) == uid:
            del self._named[member.name]
        for link in _links(member):
            self._below[link].discard(uid)
            if not self._below[link]:
                del self._below[link]

    def owner_of(self, obj: Json) -> str:
        """An Event's owner is its object. Anyone may write any UID, so one from another namespace does not count."""
        if obj["kind"] == "Event":
            uid, allowed = specs.string(obj, "involvedObject", "uid"), {_namespace(obj), ""}
        else:
            controllers = (each for each in obj["metadata"].get("ownerReferences", ()) if each.get("controller"))
            uid, allowed = next((each["uid"] for each in controllers), ""), {_namespace(obj)}
        owner = self._members.get(uid)
        return uid if owner is None or owner.name[1] in allowed else ""

    def secrets_near(self, obj: Json) -> set[str]:
        """Those of the Ray objects that it belongs to or runs on, itself included."""
        return {secret for member in self._above(obj).values() for secret in member.secrets}

    def secrets_of_workload(self, obj: Json) -> set[str]:
        """Also those of the clusters and jobs below them."""
        return {secret for member in self._workload(obj) for secret in member.secrets}

    def uses_near(self, obj: Json) -> tuple[list[Use], bool]:
        """The Secrets of the whole workload, and whether a pod that runs Ray is among those who use them."""
        members = self._workload(obj)
        return [each.use for each in members if each.use], any(each.runs_ray for each in members)

    def _above(self, obj: Json) -> dict[str, _Member]:
        def up(_: str, member: _Member) -> Iterable[str]:
            return member.owner, self._named.get(member.host, "") if member.host else ""

        return self._reach([obj["metadata"]["uid"], self.owner_of(obj)], _namespace(obj), up)

    def _workload(self, obj: Json) -> list[_Member]:
        def down(uid: str, member: _Member) -> Iterable[str]:
            return *self._below.get(uid, ()), *self._below.get(member.name, ())

        return list(self._reach(list(self._above(obj)), _namespace(obj), down).values())

    def _reach(
        self, waiting: list[str], namespace: str, step: Callable[[str, _Member], Iterable[str]]
    ) -> dict[str, _Member]:
        found: dict[str, _Member] = {}
        while waiting:
            member = self._members.get(uid := waiting.pop())
            if member and uid not in found and member.name[1] == namespace:
                found[uid] = member
                waiting += step(uid, member)
        return found


def _links(member: _Member) -> list[str | Name]:
    return [link for link in (member.owner, member.host) if link]


def _use(obj: Json, before: Use | None) -> Use | None:
    if obj["kind"] == "Pod":
        # A pod's references never change, and its status forgets all but its last two runs.
        secrets = before.secrets if before else referenced_secrets(obj.get("spec"))
        return Use(secrets, (before and before.started) or first_start(obj))
    return Use(referenced_secrets(obj.get("spec"))) if obj["kind"] in (*RAY_KINDS, "Job") else None


def _host(obj: Json) -> Name | None:
    if obj["kind"] == "RayJob":
        kind, name = "RayCluster", specs.string(obj, "status", "rayClusterName")
    elif obj["kind"] != "Pod":
        return None
    elif name := specs.string(obj, "metadata", "labels", labels.CLUSTER):
        kind = "RayCluster"
    else:
        kind, name = "RayJob", specs.string(obj, "metadata", "labels", labels.ORIGIN_NAME)
    return (kind, _namespace(obj), name) if name else None


def _namespace(obj: Json) -> str:
    return specs.string(obj, "metadata", "namespace")
