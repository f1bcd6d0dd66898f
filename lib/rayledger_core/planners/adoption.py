"""Whether an edit was still waiting when another operator's cluster or pod was taken over.

What runs may differ from the spec because of an edit or because of an admission webhook, and only the first should
replace anything. Where the evidence does not tell them apart, nothing is replaced and the owner is stalled.
"""

from typing import Literal

from rayledger_core.kube import quantities
from rayledger_core.ray import specs
from rayledger_core.ray.spec_hashes import shape
from rayledger_core.state import KubeObject, Pod, View
from rayledger_proto.base import Json

Pending = Literal["no", "maybe", "yes"]


def unobserved(owner: KubeObject) -> range:
    """The generations of the edits that no operator has reported on."""
    observed = specs.integer(owner.status, "observedGeneration", default=1)
    return range(observed + 1, owner.generation + 1)


def for_cluster(view: View, service: KubeObject, cluster: KubeObject) -> Pending:
    """Of a cluster whose fingerprints differ from its service's in a way that needs a new one."""
    if _all_seen_and_none_changed(view, service, "base", "group/"):
        return "no"
    if contradicts(service, cluster) or _seen_to_change(view, service, "base"):
        return "yes"
    return "maybe" if service.generation > 1 else "no"


def contradicts(service: KubeObject, cluster: KubeObject) -> bool:
    """Whether the spec asks for something that the cluster lacks. Webhooks add things, and move images."""
    (base, groups), (live_base, live_groups) = shape(service.body), shape(cluster.body)
    if list(groups)[: len(live_groups)] != list(live_groups):
        return True
    return not (_within(base, live_base) and all(_within(groups[name], live) for name, live in live_groups.items()))


def for_pod(view: View, cluster: KubeObject, pod: Pod) -> Pending:
    """KubeRay reports a RayCluster's generation only along with other news, so a lag alone proves no edit."""
    part = f"template/{pod.group}"
    if not unobserved(cluster) or cluster.generation == 1 or _all_seen_and_none_changed(view, cluster, part):
        return "no"
    groups = {group.name: group for group in specs.groups(cluster.spec)}
    if pod.ray is None or not (pod.is_head or pod.group in groups):
        return "no"
    wanted = specs.ray_container(specs.head(cluster.spec) if pod.is_head else groups[pod.group].spec)
    if _other_image(specs.string(wanted, "image"), pod.ray.image) or _seen_to_change(view, cluster, part):
        return "yes"
    resized = any(
        quantities.parse(amount) != quantities.parse(live.get(name))
        for section, live in (("limits", pod.ray.limits), ("requests", pod.ray.requests))
        for name, amount in specs.mapping(wanted, "resources", section).items()
    )
    # Scaling moves the generation too.
    workers = sum(group.wanted_replicas * group.hosts for group in groups.values())
    scaled = specs.autoscaling(cluster.spec) or workers != specs.integer(cluster.status, "desiredWorkerReplicas")
    return "maybe" if resized or not scaled else "no"


def _seen_to_change(view: View, owner: KubeObject, *parts: str) -> bool:
    generations = unobserved(owner)
    edits = (edit for edit in view.history.of(owner.uid).edits if edit.generation in generations)
    return any(
        each == part or (part.endswith("/") and each.startswith(part))
        for edit in edits
        for each in edit.parts
        for part in parts
    )


def _all_seen_and_none_changed(view: View, owner: KubeObject, *parts: str) -> bool:
    generations, seen = unobserved(owner), {edit.generation for edit in view.history.of(owner.uid).edits}
    return bool(generations) and seen.issuperset(generations) and not _seen_to_change(view, owner, *parts)


def _within(wanted: object, live: object) -> bool:
    if isinstance(wanted, dict) and isinstance(live, dict):
        return all(_field_within(name, value, live) for name, value in wanted.items())
    if isinstance(wanted, list) and isinstance(live, list):
        return all(any(_within(item, each) for each in live) for item in wanted)
    return wanted == live


def _field_within(name: str, value: object, live: Json) -> bool:
    if name == "image" and isinstance(value, str):
        return not _other_image(value, specs.string(live, name))
    return _within(value, live.get(name))


def _other_image(wanted: str, live: str) -> bool:
    """A webhook may name a mirror of the registry, and may pin the tag to a digest."""
    wanted, live = wanted.rpartition("/")[2], live.rpartition("/")[2]
    if "@" in wanted:
        return wanted.partition("@")[2] != live.partition("@")[2]
    name = live.partition("@")[0]
    return name not in (wanted, f"{wanted}:latest") and not ("@" in live and name == wanted.partition(":")[0])
