"""Kills one part of the system as a release enters its phases."""

from tests.simulation.model.api_server import name_of
from tests.simulation.processes import NAMES

LOOK_SECONDS = 0.25


def _crash(*names):
    def kill(scenario):
        scenario.world.crash(*names)
        return True

    return kill


def _nats(scenario):
    scenario.world.inject("nats outage", scenario.random.choice((2, 8, 20)))
    return True


def _nats_and_its_data(scenario):
    """Under `rayledger run`, the services end with it."""
    scenario.world.note("wipe the stream")
    scenario.world.nats.wipe()
    if scenario.random.random() < 0.7:
        scenario.world.crash(*NAMES)
    return True


def _at_a_write(scenario):
    scenario.world.crash_at.add(scenario.world.crash_points + scenario.random.randint(1, 6))
    return True


def _masking_key(scenario):
    scenario.world.note("a new masking key")
    scenario.world.masking_key += "+"
    scenario.world.crash(*NAMES)
    return True


def _head(side):
    def kill(scenario):
        if (pod := scenario.head_of(getattr(scenario, side))) is None:
            return False
        how = scenario.random.choice(("crash", "evict", "delete"))
        scenario.world.note(f"{how} {name_of(pod)}, the {side} head")
        kubelet = scenario.world.kubelet
        {"crash": kubelet.crash, "evict": kubelet.evict, "delete": scenario.api.remove}[how](pod)
        return True

    return kill


OF_RAYLEDGER = {
    **{name: _crash(name) for name in NAMES},
    "a writer": _at_a_write,
    "NATS": _nats,
    "NATS and its data": _nats_and_its_data,
    "masking key": _masking_key,
}
HEADS = {"old head": _head("old"), "new head": _head("new")}
VICTIMS = OF_RAYLEDGER | HEADS


class Killer:
    """Strikes once in each of the phases, or in every phase if none is named."""

    def __init__(self, scenario, victim, phases=()):
        self.struck = set()
        self._scenario, self._kill, self._phases = scenario, VICTIMS.get(victim), set(phases)
        self._began = False
        scenario.on_edit = self._begin

    def _begin(self):
        if self._began:
            self._strike()
        else:
            self._began = True
            self._look()

    def _look(self):
        self._strike()
        self._scenario.world.loop.call_outside(LOOK_SECONDS, self._look)

    def _strike(self):
        due = self._scenario.phases() - self.struck
        if (due := due & self._phases if self._phases else due) and (not self._kill or self._kill(self._scenario)):
            self._scenario.world.note(f"in the phase {', '.join(sorted(due))}")
            self.struck |= due
