"""Whom each watched object belongs to, and so whose secrets its messages may quote."""

from dataclasses import dataclass

from rayledger_core import specs
from rayledger_core.masking import secrets_in
from rayledger_proto.base import Json
from rayledger_watcher.sources import RAY_KINDS

REPLACED_KEPT = 100
"""Of one object. A message outlives the spec whose secret it quotes."""


@dataclass(frozen=True, slots=True)
class _Member:
    namespace: str
    owner: str
    name: str
    host: str = ""
    """The name of the cluster that a RayJob runs on."""
    secrets: tuple[str, ...] = ()
    """Oldest first."""


class Kin:
    def __init__(self, *, everything: bool) -> None:
        self._everything = everything
        self._members: dict[str, _Member] = {}
        self._clusters: dict[tuple[str, str], str] = {}
        """From namespace and name to UID."""

    def note(self, obj: Json) -> None:
        uid, namespace, secrets = obj["metadata"]["uid"], _namespace(obj), list[str]()
        if obj["kind"] in RAY_KINDS:
            present = secrets_in(obj, everything=self._everything)
            earlier = self._members[uid].secrets if uid in self._members else ()
            secrets = [*[each for each in earlier if each not in present][-REPLACED_KEPT:], *present]
        if obj["kind"] == "RayCluster":
            self._clusters[namespace, obj["metadata"]["name"]] = uid
        host = specs.string(obj, "status", "rayClusterName") if obj["kind"] == "RayJob" else ""
        self._members[uid] = _Member(namespace, self.owner_of(obj), obj["metadata"]["name"], host, tuple(secrets))

    def forget(self, uid: str) -> None:
        if (member := self._members.pop(uid, None)) and self._clusters.get((member.namespace, member.name)) == uid:
            del self._clusters[member.namespace, member.name]

    def owner_of(self, obj: Json) -> str:
        """An Event's owner is its object. Anyone may write any UID, so one from another namespace does not count."""
        if obj["kind"] == "Event":
            uid, allowed = specs.string(obj, "involvedObject", "uid"), {_namespace(obj), ""}
        else:
            controllers = (each for each in obj["metadata"].get("ownerReferences", ()) if each.get("controller"))
            uid, allowed = next((each["uid"] for each in controllers), ""), {_namespace(obj)}
        owner = self._members.get(uid)
        return uid if owner is None or owner.namespace in allowed else ""

    def secrets_near(self, obj: Json) -> set[str]:
        """Those of the Ray objects that it belongs to or runs on, itself included."""
        found: set[str] = set()
        waiting, seen = [obj["metadata"]["uid"], self.owner_of(obj)], set[str]()
        while waiting:
            member = self._members.get(uid := waiting.pop())
            if member and uid not in seen and member.namespace == _namespace(obj):
                seen.add(uid)
                found.update(member.secrets)
                waiting += member.owner, self._clusters.get((member.namespace, member.host), "")
        return found


def _namespace(obj: Json) -> str:
    return specs.string(obj, "metadata", "namespace")
