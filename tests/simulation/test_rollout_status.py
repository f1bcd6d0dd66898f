"""What `rayledger rollout status` says during whole releases, against where the callers' requests really go."""

import pytest

from rayledger.rollout.live import ServiceState, as_service
from rayledger.rollout.progress import progress_of
from tests.simulation.model.gateway import APPLIES_WITHIN, REPORTS_WITHIN
from tests.simulation.releases.scenario import CANARY, IN_PLACE, NEW_CLUSTER, ReleaseScenario
from tests.simulation.world import World


@pytest.mark.parametrize(
    ("way", "fault"), [(IN_PLACE, None), (IN_PLACE, "error"), (NEW_CLUSTER, "error"), (CANARY, None), (CANARY, "error")]
)
def test_it_ends_only_once_the_right_revision_has_all_the_traffic(way, fault):
    with World.running(0) as world:
        scenario, seen = ReleaseScenario(world, way), []
        scenario.serve()
        scenario.release(fault)

        def has_ended():
            seen.append(progress := progress_of(ServiceState(as_service(scenario.live))))
            return progress.outcome != "pending" and progress.phase != "RollingBack"

        scenario.until(has_ended)
        assert (seen[-1].revision, seen[-1].phase) == (2, "RolledBack" if fault else "Complete")
        # A Gateway reports new weights a moment before it uses them.
        world.run(REPORTS_WITHIN + APPLIES_WITHIN if way == CANARY else 0)
        [serving] = scenario.check.shares()
        assert (serving == scenario.old) == (bool(fault) or way == IN_PLACE)
        failed_before = len(scenario.callers.failed())
        world.run(20)
        assert len(scenario.callers.failed()) == failed_before
        assert fault or any("so far" in each.message for each in seen)
