"""Whether requests are left on a cluster or a worker that is to be deleted."""

from typing import ClassVar, Literal

from rayledger_proto.base import Model, Payload, Ref


class Drain(Model):
    mark: str
    """The value of the annotation that began this drain. What was seen in an earlier one proves nothing."""
    state: Literal["busy", "unread", "settling", "quiet"]
    """`settling`: no request is seen, but Ray has yet to export its metrics twice more."""
    open: int = 0
    """Requests that a proxy has taken or a replica runs, and that have not finished."""
    arriving: bool = False
    """Whether a proxy has finished a request within the last two exports."""
    unread: str = ""
    """A pod whose metrics cannot be read, and why."""


class DrainProbed(Payload):
    """Published only during a drain: when a state changes, and at most every 30 seconds for the other fields."""

    event_type: ClassVar[str] = "io.rayledger.probed.drain.v1"
    topic: ClassVar[str] = "probed"

    cluster: Ref
    whole: Drain | None = None
    """Set while the cluster is retiring and has lost the traffic."""
    workers: dict[str, Drain] = {}
    """By pod name."""

    @property
    def about(self) -> Ref:
        return self.cluster
