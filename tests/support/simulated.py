"""Short ways to set up and read a simulated world."""

from rayledger_core.kube import nested
from tests.simulation.model.api_server import label, name_of, uid_of
from tests.simulation.processes import NAMES


def begin(world, *objects, seconds=30):
    for obj in objects:
        world.api.create(obj)
    return world.run(seconds)


def only(world, kind):
    [obj] = world.api.all(kind)
    return obj


def names(world, kind):
    return set(map(name_of, world.api.all(kind)))


def pod_uids(world):
    return set(map(uid_of, world.api.all("Pod")))


def head(world):
    [pod] = (pod for pod in world.api.all("Pod") if label(pod, "node-type") == "head")
    return pod


def events(world, reason):
    return [event["message"] for event in world.api.all("Event") if event["reason"] == reason]


def annotation(obj, name):
    return nested.annotation(obj, f"rayledger.io/{name}")


def container(group_spec):
    return group_spec["template"]["spec"]["containers"][0]


def stop(world, seconds=10, *, wipe=True):
    """No operator runs for a while, and the next one may find an empty stream."""
    world.crash(*NAMES, seconds=seconds)
    if wipe:
        world.nats.wipe()
    return world.run(1)


def unmark(world):
    """Leaves the clusters and pods as another operator would have made them."""
    for obj in (*world.api.all("RayCluster"), *world.api.all("Pod")):
        marks = ("built-from", "promoted-at", "serve", "template")
        world.api.edit(obj, metadata={"annotations": {f"rayledger.io/{name}": None for name in marks}})
