"""One seed: a scenario under faults, after which it must converge, go quiet and replay."""

from rayledger_core.engine.replay import Replayer
from rayledger_proto.decisions import Decided
from rayledger_proto.incidents import IncidentChanged
from rayledger_runtime.lease import DURATION
from tests.simulation.faults import CHANGES, DISTURBANCES
from tests.simulation.gap_invariants import await_gaps_closed, require_closed_gaps
from tests.simulation.model.api_server import NAMESPACE
from tests.simulation.model.namespaces import OTHER
from tests.simulation.observing import recorded
from tests.simulation.scenarios.cluster import ClusterScenario
from tests.simulation.scenarios.job import JobScenario
from tests.simulation.scenarios.service import ServiceScenario
from tests.simulation.world import World

SCENARIOS = (ClusterScenario, ServiceScenario, JobScenario)
SCOPES = ({}, {"named": (NAMESPACE, OTHER)}, {}, {"leases": True}, {}, {"named": (OTHER, NAMESPACE)}, {})
"""With no Lease to wait for, a crashed reconciler's successor starts while its writes are still under way."""
CONVERGES_SECONDS = 600
QUIET_SECONDS = 12
RESYNC_SECONDS = 20
LONG_REST_SECONDS = 900


def try_seed(seed, watch=lambda world: None, scenario_class=None):
    """Raises a Violation. `watch` is handed the world before anything happens in it."""
    with World.running(seed, **SCOPES[seed % len(SCOPES)]) as world:
        watch(world)
        scenario = (scenario_class or SCENARIOS[seed % len(SCENARIOS)])(world)
        run_faults(scenario)
        await_convergence(scenario)
        audit(world)
        if seed % 100 < len(SCENARIOS):
            rest(scenario)
        replay(world)
    return world


def run_faults(scenario):
    world, random = scenario.world, scenario.random
    if scenario.kind != "RayJob" and random.random() < 0.08:
        world.note("the CRDs are old")
        world.api.pruned = {"RayCluster": ["conditions"], "RayService": ["conditions"]}
    if random.random() < 0.3:
        scenario.add_foreign_object()
    # A seed that has only some kinds of disturbance meets each of them more often.
    disturbances = {
        fault: DISTURBANCES[fault] for fault in random.sample(list(DISTURBANCES), min(6, len(DISTURBANCES)))
    }
    for change in [None, *_draw(random, CHANGES, random.randint(1, 5))]:
        # It mostly takes a disturbance while rayledger is at work to show anything, so each change comes with some.
        faults = _draw(random, disturbances, random.choice((0, 1, 1, 2)))
        faults.insert(random.randint(0, len(faults)), change)
        for fault in faults:
            if fault:
                world.faults[fault.__name__] += 1
                fault(scenario)
            else:
                scenario.begin()
            world.run(random.uniform(0, random.choice((0, 0.1, 0.1, 3))))
        world.run(random.uniform(0, random.choice((1, 6, 15)) if change else 20))
    scenario.end_faults()
    world.run(3)
    world.crash_at.clear()
    while world.longest_remaining:
        world.run(world.longest_remaining + 0.001)
    await_gaps_closed(world)


def await_convergence(scenario):
    world, check = scenario.world, scenario.world.invariants
    world.run(1)
    deadline = world.loop.seconds + CONVERGES_SECONDS
    short_at = 0  # Under old CRDs only Ray shows that it has converged, and the prober has yet to hear of it.
    while (why_not_converged := scenario.why_not_converged()) or world.loop.seconds < max(
        check.active_at, short_at
    ) + QUIET_SECONDS:
        short_at = world.loop.seconds if why_not_converged else short_at
        check.require(
            world.loop.seconds < deadline,
            *(("it converges", why_not_converged) if why_not_converged else _noise(world)),
        )
        world.run(2)
    own = (each for each in open_incidents(world) if each.owner.name != OTHER)
    critical = [each.summary for each in own if each.severity == "critical" and not each.quiet_since]
    check.require(not critical or scenario.kind == "RayJob", "no outage is left open", critical)
    world.run(0)


def audit(world):
    """The ledger admits what was not seen, and holds nothing open that is over."""
    check = world.invariants
    require_closed_gaps(world)
    if _orphans(world):
        world.run(RESYNC_SECONDS)
    check.require(not _orphans(world), "no incident is left open", _orphans(world))
    if OTHER in world.named:
        is_lost = OTHER in world.namespaces.deleted or world.namespaces.forbids(OTHER)
        reported = any(each.kind == "NamespaceLost" for each in _open_in_the_ledger(world))
        check.require(reported or not is_lost, "a lost namespace is reported", OTHER)
    world.run(0)


def _orphans(world):
    """Open in the ledger, but unknown to the reconciler, so that nothing would ever end them."""
    known = {
        each.id for filed in world.service("reconciler")._view.history.incidents.values() for each in filed.values()
    }
    return [each.key for each in _open_in_the_ledger(world) if each.id not in known]


def _open_in_the_ledger(world):
    latest = {each.incident.id: each.incident for each in recorded(world, IncidentChanged)}
    return [each for each in latest.values() if each.state == "open"]


def rest(scenario):
    """Long enough for every timer to run out. After that, not even a restart makes it write."""
    world, check = scenario.world, scenario.world.invariants
    world.run(LONG_REST_SECONDS)
    check.require(check.active_at < world.loop.seconds - LONG_REST_SECONDS / 3, *_noise(world))
    writes = check.writes.copy()
    world.crash("watcher", "reconciler", "prober", seconds=1)
    world.run(QUIET_SECONDS + (2 * DURATION if world.has_leases else 0))
    check.require(check.writes == writes, "it goes quiet", f"a restart made it write {dict(check.writes - writes)}")
    check.require(not scenario.why_not_converged(), "it converges", scenario.why_not_converged())
    world.run(0)


def replayed(world):
    replayer = Replayer()
    for stored in world.nats.ledger:
        replayer.feed(stored)
    return replayer.finish(until=world.loop.now())


def replay(world):
    report, check = replayed(world), world.invariants
    check.require(not report.differences, "it replays", "".join(each.diff for each in report.differences[:1]))
    had_work = recorded(world, Decided | IncidentChanged)
    check.require(not (report.unusable and had_work) or world.nats.losses, "it replays", report.unusable)
    check.require(not report.skipped or world.nats.losses, "it replays", f"{report.skipped} were skipped")
    world.run(0)
    return report


def open_incidents(world):
    """As the newest stream has them."""
    changes = (each.stored.event.data for each in world.nats.messages)
    latest = {each.incident.key: each.incident for each in changes if isinstance(each, IncidentChanged)}
    return [each for each in latest.values() if each.state == "open"]


def _noise(world):
    return "it goes quiet", f"the last event is {type(world.nats.ledger[-1].event.data).__name__}"


def _draw(random, weights, count):
    return random.choices(list(weights), weights.values(), k=count)
