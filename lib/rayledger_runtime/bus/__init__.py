"""The event bus: a single NATS JetStream stream, which puts all events in one order."""

from rayledger_runtime.bus.connection import Bus, StreamState, TooLarge, until_answered
from rayledger_runtime.bus.follow import Delivery, follow, share_decoded_events

__all__ = ["Bus", "Delivery", "StreamState", "TooLarge", "follow", "share_decoded_events", "until_answered"]
