"""The fields that every Ray kind has."""

from rayledger_core.kube.nested import TypedJson, boolean, field, optional_integer, string, timestamp

OUR_MANAGER = "ray.io/kuberay-operator"
UNWRITTEN_STATUS = {"observedGeneration": 0}
"""What our CRDs give a new object. With no status at all, kstatus would take it for ready."""


class RaySpec(TypedJson):
    suspend = field(boolean, "suspend")
    managed_by = field(string, "managedBy", default=OUR_MANAGER)
    upgrade_strategy = field(string, "upgradeStrategy", "type")

    @property
    def managed_elsewhere(self) -> bool:
        """Whether another controller, such as MultiKueue, is to reconcile the object."""
        return self.managed_by != OUR_MANAGER


class RayStatus(TypedJson):
    observed_generation = field(optional_integer, "observedGeneration")
    last_update_time = field(timestamp, "lastUpdateTime")
    reason = field(string, "reason")
    message = field(string, "message")

    @property
    def unwritten(self) -> bool:
        """Whether no operator has written it yet."""
        return self in ({}, UNWRITTEN_STATUS)
