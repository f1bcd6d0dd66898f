"""NATS JetStream: one stream, which gives all events one order."""

from rayledger_runtime.bus.connection import Bus, StreamState, TooLarge
from rayledger_runtime.bus.follow import Delivery, follow, share_decoded_events
from rayledger_runtime.bus.retry import until_answered

__all__ = ["Bus", "Delivery", "StreamState", "TooLarge", "follow", "share_decoded_events", "until_answered"]
