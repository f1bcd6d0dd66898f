"""What is known at one position of the stream. It changes only by folding events."""

from rayledger_core.state.objects import OWNER_KINDS, Container, KubeObject, Pod, Termination
from rayledger_core.state.view import HeadProbe, View

__all__ = ["OWNER_KINDS", "Container", "HeadProbe", "KubeObject", "Pod", "Termination", "View"]
