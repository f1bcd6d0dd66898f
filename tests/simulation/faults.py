"""What can go wrong. Each fault takes the scenario, and draws what it needs from the scenario's random source."""

import math

from tests.simulation.gap_invariants import expect_a_gap
from tests.simulation.model.api_server import label, leaving, name_of, owner_of, uid_of
from tests.simulation.model.namespaces import OTHER
from tests.simulation.processes import NAMES

WATCHED = ("Pod", "Pod", "RayCluster", "RayCluster", "Service", "EndpointSlice", "Job")


def lasting(name, longest):
    def inject(scenario):
        scenario.world.inject(name, scenario.random.uniform(1, longest))

    inject.__name__ = name.replace(" ", "_")
    return inject


def crash_at_a_write(scenario):
    scenario.world.crash_at.add(scenario.world.crash_points + scenario.random.randint(1, 12))


def crash(scenario):
    scenario.world.crash(*scenario.random.sample(NAMES, scenario.random.choice((1, 1, 3))))


def stale_watch(scenario):
    """Some last longer than a planner waits to see its own writes."""
    kind = scenario.random.choice((*WATCHED, scenario.kind, scenario.kind))
    scenario.world.inject(f"stale {kind}", scenario.random.choice((2, 5, 10, 40)))


def watch_outage(name):
    def inject(scenario):
        scenario.world.inject(name, seconds := scenario.random.choice((1, 8, 20, 35, 60)))
        expect_a_gap(scenario.world, seconds)

    inject.__name__ = name.replace(" ", "_")
    return inject


def latency(scenario):
    """Every reply of the API server is 2 s late, in half of the cases for good."""
    scenario.world.inject("api latency", scenario.random.choice((10, 40, math.inf, math.inf)))


def pause(scenario):
    world, seconds = scenario.world, scenario.random.choice((2, 8, 20, 40))
    names = scenario.random.sample(NAMES, scenario.random.choice((1, 3)))
    if "watcher" in names and world.is_running("watcher"):
        expect_a_gap(world, seconds)
    world.pause(*names, seconds=seconds)


def lost_namespace(scenario):
    """It is never the scenario's own. Without -n, rayledger has no reason to notice."""
    world = scenario.world
    if OTHER in world.namespaces.deleted:
        world.note(f"create the namespace {OTHER} again")
        world.after(4, 20, world.namespaces.create, OTHER)
    elif scenario.random.random() < 0.7:
        world.namespaces.delete(OTHER, terminating_for=scenario.random.choice((0.1, 3)))
    else:
        world.inject(f"no role in {OTHER}", scenario.random.choice((5, 40, math.inf)))


def stray_400(scenario):
    scenario.world.stray_400s = 1


def lagging_reader(scenario):
    scenario.world.inject(
        f"lagging {scenario.random.choice(('reconciler', 'prober'))}", scenario.random.choice((2, 5, 20))
    )


def repeated_messages(scenario):
    """An acknowledgement is lost, and NATS then stays away until it has forgotten the message's id."""
    scenario.world.inject("lost acks", 8)
    scenario.world.inject("repeated messages", 8)


def stream_wipe(scenario):
    scenario.world.note("wipe the stream")
    scenario.world.nats.wipe()
    if scenario.random.random() < 0.5:
        scenario.world.crash(*NAMES)


def pod_death(scenario):
    world = scenario.world
    pods = [pod for pod in world.kubelet.running() if uid_of(pod) not in world.invariants.foreign]
    if not pods:
        return
    pod = scenario.random.choice(pods + [pod for pod in pods if label(pod, "node-type") == "head"])
    how = scenario.random.choice(("crash", "crash", "out of memory", "evict", "delete", "force-delete"))
    world.note(f"{how} {name_of(pod)}")
    if how == "evict":
        world.kubelet.evict(pod)
    elif how.endswith("delete") and scenario.may_lose(scenario.api.by_uid.get(owner_of(pod))):
        scenario.api.remove(pod, force=how != "delete")
    else:
        world.kubelet.crash(pod, *((137, "OOMKilled") if how == "out of memory" else ()))


def lost_app(scenario):
    rays = [ray for ray in map(scenario.world.kubelet.ray_in, scenario.ours("Pod")) if ray and ray.serving]
    if rays:
        apps = scenario.random.choice(rays).apps
        del apps[name := scenario.random.choice(list(apps))]
        scenario.world.note(f"Ray loses the app {name}")


def deleted_part(scenario):
    parts = [obj for kind in ("Service", "RayCluster", "Job") for obj in scenario.ours(kind) if owner_of(obj)]
    if parts := [obj for obj in parts if not leaving(obj) and (obj["kind"] != "RayCluster" or scenario.may_lose(obj))]:
        part = scenario.random.choice(parts)
        scenario.world.note(f"delete {part['kind']} {name_of(part)}")
        scenario.api.remove(part)


def edit(scenario):
    scenario.edit(scenario.valid_edit())


def invalid_edit(scenario):
    scenario.edit(scenario.invalid_edit(), valid=False)


def deletion(scenario):
    scenario.delete(for_good=scenario.random.random() < 0.3)


DISTURBANCES = {
    crash_at_a_write: 8,
    crash: 3,
    stale_watch: 8,
    lasting("expired watches", 3): 1,
    lasting("broken watches", 15): 1,
    lagging_reader: 3,
    lasting("lost messages", 4): 3,
    lasting("lost acks", 6): 2,
    repeated_messages: 0.5,
    lasting("nats outage", 20): 1,
    stream_wipe: 3,
    lasting("api errors", 10): 6,
    lasting("late writes", 10): 5,
    lasting("slow api", 10): 2,
    lasting("slow heads", 40): 3,
    latency: 4,
    watch_outage("half-open watches"): 3,
    watch_outage("api outage"): 3,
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
