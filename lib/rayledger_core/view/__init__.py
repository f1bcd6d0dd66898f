"""What is known at one position of the stream. It changes only by folding events."""

from rayledger_core.view.objects import OWNER_KINDS, Container, Pod, Seen, Termination
from rayledger_core.view.view import Probe, View

__all__ = ["OWNER_KINDS", "Container", "Pod", "Probe", "Seen", "Termination", "View"]
