"""How each part of a Ray object fared over time, and how the whole stands now."""

from rayledger_core.reports.lanes.health import SUCCEEDED, health, speaking_cluster
from rayledger_core.reports.lanes.projection import Lane, Lanes, Span, ray_key
from rayledger_core.reports.lanes.states import WORST_FIRST, Level, State, app_state

__all__ = [
    "SUCCEEDED",
    "WORST_FIRST",
    "Lane",
    "Lanes",
    "Level",
    "Span",
    "State",
    "app_state",
    "health",
    "ray_key",
    "speaking_cluster",
]
