"""How far the watch of each kind in each namespace has got, and who waits for it to get further."""

from collections import defaultdict
from heapq import heappop, heappush

from rayledger_proto.base import Ref
from rayledger_proto.decisions import Written


class ResourceVersions:
    """Each kind's changes arrive in the order of their versions."""

    def __init__(self) -> None:
        self._versions: dict[tuple[str, str], int] = {}
        self._waiting: defaultdict[tuple[str, str], list[tuple[int, str]]] = defaultdict(list)

    def passed(self, write: Written) -> bool:
        return self._versions.get(_scope(write.ref), 0) >= _number(write.version)

    def wait(self, write: Written, owner_uid: str) -> None:
        if not self.passed(write):
            heappush(self._waiting[_scope(write.ref)], (_number(write.version), owner_uid))

    def advance(self, ref: Ref, version: str) -> list[str]:
        """Returns the UIDs of the owners that waited for it to get this far."""
        scope, released = _scope(ref), []
        self._versions[scope] = reached = max(self._versions.get(scope, 0), _number(version))
        waiting = self._waiting.get(scope)
        while waiting and waiting[0][0] <= reached:
            released.append(heappop(waiting)[1])
        return released


def _scope(ref: Ref) -> tuple[str, str]:
    return ref.kind, ref.namespace


def _number(version: str) -> int:
    # Versions of one kind are increasing integers on every API server backed by etcd.
    return int(version) if version.isdecimal() else 0
