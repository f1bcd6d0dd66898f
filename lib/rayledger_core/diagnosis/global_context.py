"""What a global rule can read: the whole installation."""

from collections.abc import Iterable
from dataclasses import dataclass

from rayledger_core.diagnosis.context import OwnerContext, top_owner
from rayledger_core.diagnosis.outages import with_outage
from rayledger_core.diagnosis.timer import Timer
from rayledger_core.state import KubeObject, RayObject, View
from rayledger_proto.policy import Policy


@dataclass(frozen=True)
class GlobalContext:
    view: View
    policy: Policy
    timer: Timer

    def existing(self, uids: Iterable[str]) -> list[KubeObject]:
        """The objects with these UIDs that still exist, sorted by namespace and name."""
        found = filter(None, map(self.view.objects.get, uids))
        return sorted(found, key=lambda each: (each.ref.namespace, each.name, each.uid))

    def top_owners(self, objects: Iterable[KubeObject]) -> list[RayObject]:
        """The top-level Ray objects that these belong to."""
        owners = self.existing({top_owner(self.view, each).uid for each in objects})
        return [each for each in owners if isinstance(each, RayObject)]

    def all_owners(self) -> list[RayObject]:
        return self.top_owners(self.view.objects.ray_objects())

    def owner(self, obj: RayObject) -> OwnerContext:
        return with_outage(OwnerContext(self.view, obj, self.policy, self.timer))
