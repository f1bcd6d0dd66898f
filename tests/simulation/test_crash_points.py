"""A crash before and after each write of a story, one at a time. It must end as if there had been none."""

import pytest

from tests.simulation.manifests import group, ray_cluster, ray_job, ray_service, serve_config
from tests.simulation.stories.cluster import ClusterStory
from tests.simulation.stories.job import JobStory
from tests.simulation.stories.service import ServiceStory
from tests.simulation.stories.story import REDIS
from tests.simulation.trial import calm, replay
from tests.simulation.world import World


def cluster(world):
    story = ClusterStory(world, ray_cluster(group(), **REDIS))
    story.begin()
    yield story
    story.delete(for_good=True)
    yield story


def service(world):
    story = ServiceStory(world, ray_service(version="2.41.0"))
    story.begin()
    yield story
    upgrade = {"serveConfigV2": serve_config("b"), "rayClusterConfig": {"rayVersion": "2.42.0"}}
    story.edit(upgrade)
    yield story


def job(mode, **spec):
    def tell(world):
        story = JobStory(world, ray_job(submissionMode=mode, shutdownAfterJobFinishes=True, **spec))
        story.begin()
        yield story

    return tell


def outcome(tell, crash_at):
    with World.running() as world:
        world.crash_at = {crash_at}
        for story in tell(world):
            calm(story)
        replay(world)
    done = world.invariants
    made = {kind: count for kind, count in done.created.items() if kind != "Event"}
    return world, (made, done.writes["PUT Ray"], sum(map(len, done.runs.values())))


@pytest.mark.full
@pytest.mark.parametrize(
    "tell",
    [cluster, service, job("HTTPMode", code=1, backoffLimit=1), job("K8sJobMode"), job("SidecarMode", seconds=25)],
    ids=["cluster", "service", "retried job", "job with a submitter", "job with a sidecar"],
)
def test_it_makes_sends_and_runs_as_much_as_without_a_crash(tell):
    undisturbed, expected = outcome(tell, None)
    print(f"{undisturbed.crash_points} crash points")
    for point in range(1, undisturbed.crash_points + 1):
        world, found = outcome(tell, point)
        assert world.diary != undisturbed.diary, f"nothing crashed at point {point}"
        assert found == expected, f"after a crash at point {point}"
