"""What can go wrong. Each fault takes the story, and draws what it needs from the story's chance."""

import math

from tests.simulation.blindness import expect_a_gap
from tests.simulation.model.api_server import label, leaving, name_of, owner_of, uid_of
from tests.simulation.model.namespaces import OTHER
from tests.simulation.processes import NAMES

WATCHED = ("Pod", "Pod", "RayCluster", "RayCluster", "Service", "EndpointSlice", "Job")


def spell(name, longest):
    def cast(story):
        story.world.cast(name, story.random.uniform(1, longest))

    cast.__name__ = name.replace(" ", "_")
    return cast


def crash_at_a_write(story):
    story.world.crash_at.add(story.world.crash_points + story.random.randint(1, 12))


def crash(story):
    story.world.crash(*story.random.sample(NAMES, story.random.choice((1, 1, 3))))


def stale_watch(story):
    """Some last longer than a planner waits to see its own writes."""
    kind = story.random.choice((*WATCHED, story.kind, story.kind))
    story.world.cast(f"stale {kind}", story.random.choice((2, 5, 10, 40)))


def blinding(name):
    def cast(story):
        story.world.cast(name, seconds := story.random.choice((1, 8, 20, 35, 60)))
        expect_a_gap(story.world, seconds)

    cast.__name__ = name.replace(" ", "_")
    return cast


def latency(story):
    """Every reply of the API server is 2 s late, in half of the cases for good."""
    story.world.cast("api latency", story.random.choice((10, 40, math.inf, math.inf)))


def pause(story):
    world, seconds = story.world, story.random.choice((2, 8, 20, 40))
    names = story.random.sample(NAMES, story.random.choice((1, 3)))
    if "watcher" in names and world.is_running("watcher"):
        expect_a_gap(world, seconds)
    world.pause(*names, seconds=seconds)


def lost_namespace(story):
    """It is never the story's own. Without -n, rayledger has no reason to notice."""
    world = story.world
    if OTHER in world.namespaces.deleted:
        world.note(f"create the namespace {OTHER} again")
        world.after(4, 20, world.namespaces.create, OTHER)
    elif story.random.random() < 0.7:
        world.namespaces.delete(OTHER, terminating_for=story.random.choice((0.1, 3)))
    else:
        world.cast(f"no role in {OTHER}", story.random.choice((5, 40, math.inf)))


def stray_400(story):
    story.world.stray_400s = 1


def lagging_reader(story):
    story.world.cast(f"lagging {story.random.choice(('reconciler', 'prober'))}", story.random.choice((2, 5, 20)))


def repeated_messages(story):
    """An acknowledgement is lost, and NATS then stays away until it has forgotten the message's id."""
    story.world.cast("lost acks", 8)
    story.world.cast("repeated messages", 8)


def stream_wipe(story):
    story.world.note("wipe the stream")
    story.world.nats.wipe()
    if story.random.random() < 0.5:
        story.world.crash(*NAMES)


def pod_death(story):
    world = story.world
    pods = [pod for pod in world.kubelet.running() if uid_of(pod) not in world.invariants.foreign]
    if not pods:
        return
    pod = story.random.choice(pods + [pod for pod in pods if label(pod, "node-type") == "head"])
    how = story.random.choice(("crash", "crash", "out of memory", "evict", "delete", "force-delete"))
    world.note(f"{how} {name_of(pod)}")
    if how == "evict":
        world.kubelet.evict(pod)
    elif how.endswith("delete") and story.may_lose(story.api.by_uid.get(owner_of(pod))):
        story.api.remove(pod, force=how != "delete")
    else:
        world.kubelet.crash(pod, *((137, "OOMKilled") if how == "out of memory" else ()))


def lost_app(story):
    rays = [ray for ray in map(story.world.kubelet.ray_in, story.ours("Pod")) if ray and ray.serving]
    if rays:
        apps = story.random.choice(rays).apps
        del apps[name := story.random.choice(list(apps))]
        story.world.note(f"Ray loses the app {name}")


def deleted_part(story):
    parts = [obj for kind in ("Service", "RayCluster", "Job") for obj in story.ours(kind) if owner_of(obj)]
    if parts := [obj for obj in parts if not leaving(obj) and (obj["kind"] != "RayCluster" or story.may_lose(obj))]:
        part = story.random.choice(parts)
        story.world.note(f"delete {part['kind']} {name_of(part)}")
        story.api.remove(part)


def edit(story):
    story.edit(story.valid_edit())


def invalid_edit(story):
    story.edit(story.invalid_edit(), valid=False)


def deletion(story):
    story.delete(for_good=story.random.random() < 0.3)


DISTURBANCES = {
    crash_at_a_write: 8,
    crash: 3,
    stale_watch: 8,
    spell("expired watches", 3): 1,
    spell("broken watches", 15): 1,
    lagging_reader: 3,
    spell("lost messages", 4): 3,
    spell("lost acks", 6): 2,
    repeated_messages: 0.5,
    spell("nats outage", 20): 1,
    stream_wipe: 3,
    spell("api errors", 10): 6,
    spell("late writes", 10): 5,
    spell("slow api", 10): 2,
    spell("slow heads", 40): 3,
    latency: 4,
    blinding("half-open watches"): 3,
    blinding("api outage"): 3,
    pause: 4,
    lost_namespace: 4,
    stray_400: 4,
}
CHANGES = {
    pod_death: 12,
    lost_app: 2,
    deleted_part: 2,
    edit: 14,
    invalid_edit: 4,
    deletion: 2,
}
