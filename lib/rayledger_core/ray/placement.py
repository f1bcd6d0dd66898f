"""Whether the bundles of a placement group can ever be placed on a cluster's pods."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from rayledger_core.ray.capacity import PodCapacity

Resources = dict[str, float]
_ROUNDING = 1e-6


class Bundle(NamedTuple):
    resources: Resources
    copies: int


class Offer(NamedTuple):
    pod: PodCapacity
    pods: int


def amounts(resources: Resources) -> str:
    return " and ".join(
        f"{amount / 2**30:.3g}Gi of memory" if name == "memory" else f"{amount:g} {name}"
        for name, amount in sorted(resources.items())
    )


def total_of(bundles: Sequence[Bundle]) -> Resources:
    total: Counter[str] = Counter()
    for bundle in bundles:
        total.update({name: amount * bundle.copies for name, amount in bundle.resources.items()})
    return dict(total)


def shortfall(bundles: Sequence[Bundle], strategy: str, offers: Sequence[Offer]) -> str:
    """Why they cannot all be placed even on an empty cluster, as a clause. Empty if they may be.

    Each test is a necessary condition, so it never rules out what would fit.
    """
    for bundle in bundles:
        if lacking := _fits_no_pod(bundle.resources, offers):
            return lacking
    total = total_of(bundles)
    if strategy == "STRICT_PACK" and (lacking := _fits_no_pod(total, offers)):
        return f"STRICT_PACK puts all its bundles in one pod, and {lacking}"
    for name, amount in sorted(total.items()):
        if (most := sum(offer.pod.has(name) * offer.pods for offer in offers)) + _ROUNDING < amount:
            return f"the cluster can have {amounts({name: most})} at most"
    for together in ([*bundles], *([each] for each in bundles)) if strategy == "STRICT_SPREAD" else ():
        pods = sum(offer.pods for offer in offers if any(offer.pod.fits(each.resources) for each in together))
        if pods < sum(each.copies for each in together):
            return f"STRICT_SPREAD needs a pod for each bundle, and the cluster can have only {pods} with room for one"
    for bundle in bundles:
        if (room := sum(_copies_in(offer.pod, bundle.resources) * offer.pods for offer in offers)) < bundle.copies:
            return (
                f"a bundle cannot span pods, and the cluster's pods hold only {room:g} of {amounts(bundle.resources)}"
            )
    return ""


def _fits_no_pod(resources: Resources, offers: Sequence[Offer]) -> str:
    if any(offer.pod.fits(resources) for offer in offers):
        return ""
    for name, amount in sorted(resources.items()):
        if (most := max(offer.pod.has(name) for offer in offers)) < amount:
            return f"the largest pod has {amounts({name: most})}" if most else f"no pod has any {name}"
    return "no one pod has all of that"


def _copies_in(pod: PodCapacity, resources: Resources) -> float:
    copies = min(pod.has(name) / amount for name, amount in resources.items()) + _ROUNDING
    return copies if math.isinf(copies) else math.floor(copies)
