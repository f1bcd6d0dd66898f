"""A crash before and after each write of a scenario, one at a time. It must end as if there had been none."""

import pytest

from tests.simulation.manifests import group, ray_cluster, ray_job, ray_service, serve_config
from tests.simulation.scenarios.cluster import ClusterScenario
from tests.simulation.scenarios.job import JobScenario
from tests.simulation.scenarios.scenario import REDIS
from tests.simulation.scenarios.service import ServiceScenario
from tests.simulation.trial import await_convergence, replay
from tests.simulation.world import World


def cluster(world):
    scenario = ClusterScenario(world, ray_cluster(group(), **REDIS))
    scenario.begin()
    yield scenario
    scenario.delete(for_good=True)
    yield scenario


def service(world):
    scenario = ServiceScenario(world, ray_service(version="2.41.0"))
    scenario.begin()
    yield scenario
    upgrade = {"serveConfigV2": serve_config("b"), "rayClusterConfig": {"rayVersion": "2.42.0"}}
    scenario.edit(upgrade)
    yield scenario


def job(mode, **spec):
    def play(world):
        scenario = JobScenario(world, ray_job(submissionMode=mode, shutdownAfterJobFinishes=True, **spec))
        scenario.begin()
        yield scenario

    return play


def outcome(play, crash_at):
    with World.running() as world:
        world.crash_at = {crash_at}
        for scenario in play(world):
            await_convergence(scenario)
        replay(world)
    done = world.invariants
    made = {kind: count for kind, count in done.created.items() if kind != "Event"}
    return world, (made, done.writes["PUT Ray"], sum(map(len, done.runs.values())))


@pytest.mark.full
@pytest.mark.timeout(1200)
@pytest.mark.parametrize(
    "play",
    [cluster, service, job("HTTPMode", code=1, backoffLimit=1), job("K8sJobMode"), job("SidecarMode", seconds=25)],
    ids=["cluster", "service", "retried job", "job with a submitter", "job with a sidecar"],
)
def test_it_makes_sends_and_runs_as_much_as_without_a_crash(play):
    undisturbed, expected = outcome(play, None)
    print(f"{undisturbed.crash_points} crash points")
    for point in range(1, undisturbed.crash_points + 1):
        world, found = outcome(play, point)
        assert world.log != undisturbed.log, f"nothing crashed at point {point}"
        assert found == expected, f"after a crash at point {point}"
