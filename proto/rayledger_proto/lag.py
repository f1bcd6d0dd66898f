"""When the reconciler was not keeping up."""

from typing import ClassVar

from rayledger_proto.base import Payload, Time


class Lagged(Payload):
    """From `since` until this event, no reconciler kept up with the stream: it was down, frozen, cut off or busy.

    A round that decides nothing leaves no event, so this is how replay tells that from no round at all.
    """

    event_type: ClassVar[str] = "io.rayledger.decided.lagged.v1"
    topic: ClassVar[str] = "decided"

    term: str
    since: Time
