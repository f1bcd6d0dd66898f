"""The whole installation, as the rules about shared causes see it."""

from collections.abc import Iterable
from dataclasses import dataclass

from rayledger_core.diagnosis.context import OwnerContext
from rayledger_core.diagnosis.timer import Timer
from rayledger_core.state import OWNER_KINDS, KubeObject, View
from rayledger_proto.policy import Policy


@dataclass(frozen=True)
class GlobalContext:
    view: View
    policy: Policy
    timer: Timer

    def existing(self, uids: Iterable[str]) -> list[KubeObject]:
        found = filter(None, map(self.view.objects.get, uids))
        return sorted(found, key=lambda each: (each.ref.namespace, each.name, each.uid))

    def tops(self, objects: Iterable[KubeObject]) -> list[KubeObject]:
        """The top-level Ray objects that these belong to."""
        return self.existing({top(self.view, each).uid for each in objects})

    def everyone(self) -> list[KubeObject]:
        return self.tops(self.view.objects.of_kind(*OWNER_KINDS))

    def case(self, owner: KubeObject) -> OwnerContext:
        return OwnerContext(self.view, owner, self.policy, self.timer)


def top(view: View, obj: KubeObject) -> KubeObject:
    return next((each for each in view.objects.owner_chain(obj)[::-1] if each.ref.kind in OWNER_KINDS), obj)


def named(owners: list[KubeObject]) -> list[str]:
    return [f"{each.ref.namespace}/{each.ref}" for each in owners]
