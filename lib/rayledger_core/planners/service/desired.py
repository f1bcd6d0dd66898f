"""What a service's clusters are to run. It is what the spec says, unless that has failed or is held back."""

from dataclasses import dataclass

from rayledger_core.planners.service.serve_record import ConfigRef
from rayledger_core.state.revisions import Revision
from rayledger_core.state.rollout import BuiltFrom
from rayledger_proto.actions import StoredRevision


@dataclass(frozen=True)
class Desired:
    revision: Revision
    """The latest. If it has failed, the other fields are those of the revision that takes its place."""
    cluster: BuiltFrom
    config: ConfigRef
    cluster_from: StoredRevision | None = None
    config_from: StoredRevision | None = None
    """What to pass to `PlanBuilder.build` as `revision`. None stands for the spec."""
    paused: bool = False
    """Whether traffic must stay where it is. A rollback is never paused."""

    @property
    def rolling_back(self) -> bool:
        return self.revision.failure is not None
