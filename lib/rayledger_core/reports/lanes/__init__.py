"""How each part of a Ray object fared over time, and how the whole stands now."""

from rayledger_core.reports.lanes.health import SUCCEEDED, health
from rayledger_core.reports.lanes.projection import Lane, Lanes, Span, app_key, ray_key, workload_cluster_name
from rayledger_core.reports.lanes.states import WORST_FIRST, Level, State, app_state

__all__ = [
    "SUCCEEDED",
    "WORST_FIRST",
    "Lane",
    "Lanes",
    "Level",
    "Span",
    "State",
    "app_key",
    "app_state",
    "health",
    "ray_key",
    "workload_cluster_name",
]
