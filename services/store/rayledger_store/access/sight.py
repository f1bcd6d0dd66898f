"""What one caller may see."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sight:
    user: str = ""
    """Empty if the store asks for no token."""
    namespaces: frozenset[str] | None = None
    """None is all of them, with what belongs to none."""
    logs: frozenset[str] | None = None
    """The namespaces whose log tails may be read. None is all."""

    @property
    def is_whole(self) -> bool:
        return self.namespaces is None and self.logs is None

    def covers(self, namespace: str) -> bool:
        return self.namespaces is None or namespace in self.namespaces

    def covers_logs(self, namespace: str) -> bool:
        return self.logs is None or namespace in self.logs
