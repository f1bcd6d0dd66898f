"""A placement group is called impossible only if it is."""

import itertools
import random

import pytest

from rayledger_core.ray.capacity import PodCapacity
from rayledger_core.ray.placement import Bundle, Offer, shortfall, total_of


@pytest.mark.parametrize(
    ("gpus", "copies", "strategy", "said"),
    [
        (1, 6, "PACK", ""),
        (1, 7, "SPREAD", "the cluster can have 6 GPU at most"),
        (4, 1, "PACK", "the largest pod has 3 GPU"),
        (1, 4, "STRICT_PACK", "STRICT_PACK puts all its bundles in one pod, and the largest pod has 3 GPU"),
        (1, 3, "STRICT_SPREAD", "STRICT_SPREAD needs a pod for each bundle, and the cluster can have only 2"),
        (2, 3, "PACK", "a bundle cannot span pods, and the cluster's pods hold only 2 of 2 GPU"),
    ],
)
def test_each_strategy_on_two_pods_of_three_gpus(gpus, copies, strategy, said):
    found = shortfall([Bundle({"GPU": gpus}, copies)], strategy, [Offer(PodCapacity({"GPU": 3}), 2)])
    assert found.startswith(said) and bool(found) == bool(said)


def can_be_placed(bundles, strategy, pods):
    singles = [Bundle(each.resources, 1) for each in bundles for _ in range(each.copies)]
    for places in itertools.product(range(len(pods)), repeat=len(singles)):
        used = {"STRICT_PACK": 1, "STRICT_SPREAD": len(singles)}.get(strategy, len(set(places)))
        loads = ([each for each, at in zip(singles, places, strict=True) if at == pod] for pod in range(len(pods)))
        if len(set(places)) == used and all(pod.fits(total_of(load)) for pod, load in zip(pods, loads, strict=True)):
            return True
    return False


def test_nothing_that_fits_is_ruled_out():
    rng, verdicts = random.Random(1), set()
    for _ in range(300):
        pods = [PodCapacity({"CPU": rng.randint(0, 4), "GPU": rng.randint(0, 2)}) for _ in range(rng.randint(1, 3))]
        shapes = ({"CPU": rng.choice([0.1, 1, 2])}, {"CPU": 1, "GPU": rng.choice([0.5, 1])})
        bundles = [Bundle(shape, rng.randint(1, 2)) for shape in rng.sample(shapes, rng.randint(1, 2))]
        strategy = rng.choice(["PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD"])
        ruled_out = bool(shortfall(bundles, strategy, [Offer(pod, 1) for pod in pods]))
        assert not (ruled_out and can_be_placed(bundles, strategy, pods)), (bundles, strategy, pods)
        verdicts.add(ruled_out)
    assert verdicts == {True, False}
