"""Whether anything uses a cluster that has asked for idle termination."""

from typing import ClassVar, Literal

from rayledger_proto.base import Payload, Ref, Time

Work = Literal["serve", "job", "driver", "actor", "hook", "recent"]
"""`hook` is what `RAY_CLUSTER_ACTIVITY_HOOK` reports. `recent` is a job or driver that ended since the last probe."""


class ActivityProbed(Payload):
    """Published when the answer changes, after each snapshot, and at every probe once the idle timeout has passed."""

    event_type: ClassVar[str] = "io.rayledger.probed.activity.v1"
    topic: ClassVar[str] = "probed"

    cluster: Ref
    head: Ref
    restarts: int
    asked_at: Time
    """When the probe's first request was sent."""
    idle_since: Time | None = None
    """Set if every probe since then has been answered in full and has found nothing, with no gap between them."""
    work: tuple[Work, ...] = ()
    held: str = ""
    """What keeps the cluster whatever Ray says, as a clause. Ray was then not asked."""
    unknown: str = ""
    """Why Ray's answer is missing or incomplete."""

    @property
    def about(self) -> Ref:
        return self.cluster
