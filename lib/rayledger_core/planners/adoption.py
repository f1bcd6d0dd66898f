"""Whether an edit was still unapplied when another operator's cluster or pod was taken over.

What runs may differ from the spec because of an edit or because of an admission webhook, and only the first should
replace anything. Where the evidence does not tell them apart, nothing is replaced and the owner is stalled.
"""

from typing import Literal

from rayledger_core.kube import nested, quantities
from rayledger_core.ray.spec_hashes import shape
from rayledger_core.state import Pod, RayCluster, RayObject, RayService, View
from rayledger_proto.base import Json

PendingEdit = Literal["no", "maybe", "yes"]


def unobserved(owner: RayObject) -> range:
    """The generations that no operator has reported on."""
    observed = owner.status.observed_generation
    return range((1 if observed is None else observed) + 1, owner.generation + 1)


def pending_edit_of_cluster(view: View, service: RayService, cluster: RayCluster) -> PendingEdit:
    """For a cluster whose spec hashes differ from its service's in a way that needs a new cluster."""
    if _known_unchanged(view, service, "base", "group/"):
        return "no"
    if lacks_part_of_spec(cluster, service) or _known_changed(view, service, "base"):
        return "yes"
    return "maybe" if service.generation > 1 else "no"


def pending_edit_of_pod(view: View, cluster: RayCluster, pod: Pod) -> PendingEdit:
    """KubeRay reports a RayCluster's generation only along with other changes, so a lag alone proves no edit."""
    spec, part = cluster.spec, f"template/{pod.group}"
    if not unobserved(cluster) or cluster.generation == 1 or _known_unchanged(view, cluster, part):
        return "no"
    group = spec.head if pod.is_head else spec.groups_by_name.get(pod.group)
    if pod.ray is None or group is None:
        return "no"
    desired = group.ray_container
    if _is_other_image(desired.image, pod.ray.image) or _known_changed(view, cluster, part):
        return "yes"
    resized = any(
        quantities.parse(amount) != quantities.parse(live.get(name))
        for amounts, live in ((desired.limits, pod.ray.limits), (desired.requests, pod.ray.requests))
        for name, amount in amounts.items()
    )
    # Scaling moves the generation too.
    scaled = spec.autoscaling or spec.wanted_workers != cluster.status.desired_workers
    return "maybe" if resized or not scaled else "no"


def lacks_part_of_spec(cluster: RayCluster, service: RayService) -> bool:
    """A webhook cannot explain that: webhooks add things, and move images to another registry."""
    (base, groups), (live_base, live_groups) = shape(service.body), shape(cluster.body)
    if list(groups)[: len(live_groups)] != list(live_groups):
        return True
    return not (_within(base, live_base) and all(_within(groups[name], live) for name, live in live_groups.items()))


def _known_changed(view: View, owner: RayObject, *parts: str) -> bool:
    """Whether the history shows an unobserved edit of these parts of the spec. One that ends in `/` is a prefix."""
    generations = unobserved(owner)
    edited = (
        each for edit in view.history.of(owner.uid).edits if edit.generation in generations for each in edit.parts
    )
    return any(each == part or (part.endswith("/") and each.startswith(part)) for each in edited for part in parts)


def _known_unchanged(view: View, owner: RayObject, *parts: str) -> bool:
    """Whether the history has every unobserved edit, and none was of these parts."""
    generations, recorded = unobserved(owner), {edit.generation for edit in view.history.of(owner.uid).edits}
    return bool(generations) and recorded.issuperset(generations) and not _known_changed(view, owner, *parts)


def _within(desired: object, live: object) -> bool:
    if isinstance(desired, dict) and isinstance(live, dict):
        return all(_field_within(name, value, live) for name, value in desired.items())
    if isinstance(desired, list) and isinstance(live, list):
        return all(any(_within(item, each) for each in live) for item in desired)
    return desired == live


def _field_within(name: str, value: object, live: Json) -> bool:
    if name == "image" and isinstance(value, str):
        return not _is_other_image(value, nested.string(live, name))
    return _within(value, live.get(name))


def _is_other_image(desired: str, live: str) -> bool:
    """A webhook may name a mirror of the registry, and may pin the tag to a digest."""
    desired, live = desired.rpartition("/")[2], live.rpartition("/")[2]
    if "@" in desired:
        return desired.partition("@")[2] != live.partition("@")[2]
    name = live.partition("@")[0]
    return name not in (desired, f"{desired}:latest") and not ("@" in live and name == desired.partition(":")[0])
