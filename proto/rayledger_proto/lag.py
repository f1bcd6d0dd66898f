"""When the reconciler was not keeping up."""

from typing import ClassVar

from rayledger_proto.base import Payload, Time


class Lagged(Payload):
    """From `since` until this event, no reconciler kept up with the stream: it was down, frozen, cut off or busy.

    A reconcile pass that decides nothing leaves no event. This event tells replay that no pass ran at all.
    """

    event_type: ClassVar[str] = "io.rayledger.decided.lagged.v1"
    topic: ClassVar[str] = "decided"

    term: str
    since: Time
