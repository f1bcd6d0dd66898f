"""One story of a release, with one victim, after which it must be in the right state, go quiet and replay."""

from dataclasses import dataclass

from rayledger_core.state.revisions import ROLLBACK_WINDOW
from tests.simulation.gap_invariants import await_gaps_closed
from tests.simulation.releases.kills import HEADS, Killer
from tests.simulation.releases.scenario import ReleaseScenario
from tests.simulation.releases.stories import STORIES
from tests.simulation.trial import audit, await_convergence, replay
from tests.simulation.world import World

SETTLES_SECONDS = 30


@dataclass(frozen=True)
class Trial:
    story: str
    victim: str = ""
    phase: str = ""
    """Without one, the victim is killed in every phase."""
    seed: int = 0

    def __str__(self):
        return " ".join(f"'{each}'" for each in (self.story, self.victim, self.phase, self.seed))

    def play(self, watch=lambda world: None):
        """Raises a Violation. Returns the scenario, and the phases in which the victim was killed."""
        way, steps = STORIES[self.story]
        with World.running(self.seed) as world:
            watch(world)
            scenario = ReleaseScenario(world, way)
            killer = Killer(scenario, self.victim, filter(None, [self.phase]))
            steps(scenario)
            self._await_end(scenario)
            scenario.check.audit()
            audit(world)
            replay(world)
        return scenario, killer.struck

    def _await_end(self, scenario):
        world = scenario.world
        scenario.until(lambda: not scenario.why_not_converged())
        # An incident ends only once requests have succeeded again.
        world.run(SETTLES_SECONDS)
        scenario.until(lambda: not (world.longest_remaining or scenario.why_not_converged()))
        world.run(0 if self.victim else ROLLBACK_WINDOW.total_seconds())
        world.crash_at.clear()
        self._require_no_loss(scenario)
        scenario.callers.stop()
        await_gaps_closed(world)
        await_convergence(scenario)

    def _require_no_loss(self, scenario):
        if not scenario.may_lose_requests and self.victim not in HEADS:
            failed = scenario.callers.failed()
            scenario.world.invariants.require(not failed, "no request is lost", f"{len(failed)}, first {failed[:1]}")
