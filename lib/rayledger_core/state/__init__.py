"""What is known at one position of the stream. It changes only by applying events."""

from rayledger_core.state.current import HeadProbe
from rayledger_core.state.objects import (
    Container,
    EndpointSlice,
    Gateway,
    HTTPRoute,
    KubeObject,
    Pod,
    RayCluster,
    RayCronJob,
    RayJob,
    RayObject,
    RayService,
    Service,
    Termination,
)
from rayledger_core.state.view import View

__all__ = [
    "Container",
    "EndpointSlice",
    "Gateway",
    "HTTPRoute",
    "HeadProbe",
    "KubeObject",
    "Pod",
    "RayCluster",
    "RayCronJob",
    "RayJob",
    "RayObject",
    "RayService",
    "Service",
    "Termination",
    "View",
]
