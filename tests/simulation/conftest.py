import pytest

from tests.simulation.world import World


@pytest.fixture
def world():
    """With no faults but those that the test brings about."""
    with World.running() as world:
        yield world
