"""What one caller may see."""

from collections.abc import Mapping
from dataclasses import dataclass

from rayledger_core.ray.kinds import WATCHED_KINDS
from rayledger_proto.base import Ref

Namespaces = frozenset[str] | None
"""Namespaces. None is all of them, and includes cluster-scoped objects."""


@dataclass(frozen=True)
class Permissions:
    user: str = ""
    """Empty if the store asks for no token."""
    namespaces: Namespaces = None
    """Where the caller may list some kind of Ray object."""
    logs: Namespaces = None
    """Where they may read log data."""
    kinds: Mapping[str, Namespaces] | None = None
    """Where they may read each kind. One that is absent is hidden. None is every kind, within `namespaces`."""

    @property
    def is_whole(self) -> bool:
        """Whether they may read everything, even kinds and event types that this release does not know."""
        return self.namespaces is None and self.logs is None and self.kinds is None

    @property
    def limited_kinds(self) -> list[str]:
        """Those that they may not read everywhere."""
        return [kind for kind in WATCHED_KINDS if self.places(kind) is not None]

    def places(self, kind: str) -> Namespaces:
        return self.namespaces if self.kinds is None else self.kinds.get(kind, frozenset())

    def covers(self, namespace: str) -> bool:
        return self.namespaces is None or namespace in self.namespaces

    def covers_logs(self, namespace: str) -> bool:
        return self.logs is None or namespace in self.logs

    def covers_kind(self, kind: str, namespace: str) -> bool:
        return (places := self.places(kind)) is None or namespace in places

    def may_read(self, ref: Ref) -> bool:
        return self.covers_kind(ref.kind, ref.namespace)
