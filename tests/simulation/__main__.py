"""`python -m tests.simulation SEED` tells what happens in one seed; `FIRST END` tries each from FIRST up to END."""

import sys
import time
from collections import Counter

from rayledger_proto.decisions import Acted, Decided
from rayledger_proto.incidents import IncidentChanged
from rayledger_proto.jobs import JobProbed
from rayledger_proto.observations import ObjectObserved
from rayledger_proto.probes import HeadProbed
from tests.simulation.invariants import Violation
from tests.simulation.loop import START
from tests.simulation.trial import try_seed

REPORT_EVERY = 500


def describe(data):
    match data:
        case ObjectObserved():
            status = data.body.get("status", {})
            state = status.get("phase") or status.get("jobDeploymentStatus") or ""
            return f"{data.change} {data.ref} v{data.version} {state}"
        case Decided():
            return f"{data.owner}: " + "; ".join(f"{each.do} {each.lane} ({each.because})" for each in data.actions)
        case Acted():
            return f"{data.owner} #{data.index} {data.outcome} {data.message}"
        case HeadProbed():
            apps = {name: app.status for name, app in data.serve.apps.items()} if data.serve else ""
            return f"{data.head} {data.incarnation} {apps} {data.message}"
        case JobProbed():
            return f"{data.head} {data.incarnation} {data.state and data.state.status} {data.failure}"
        case IncidentChanged():
            return f"{data.change} {data.incident.severity} {data.incident.kind}: {data.incident.summary}"
    return getattr(data, "reason", "") or getattr(data, "message", "")


def print_seed(seed):
    worlds, result = [], "every invariant held"
    try:
        try_seed(seed, worlds.append)
    except Violation as violation:
        result = violation
    [world] = worlds
    lines = [(seconds, f"*** {text}") for seconds, text in world.log]
    for each in world.nats.ledger:
        event = each.event
        lines.append(((event.time - START).total_seconds(), f"{type(event.data).__name__} {describe(event.data)}"))
    for seconds, text in sorted(lines, key=lambda line: round(line[0], 6)):
        print(f"{seconds:8.2f} {text}")
    print(result)
    return isinstance(result, Violation)


def try_range(first, end):
    failures, totals = 0, Counter()
    for count, seed in enumerate(range(first, end), 1):
        try:
            world = try_seed(seed)
            totals.update(events=len(world.nats.ledger), writes=world.invariants.writes.total())
            totals.update(seconds=round(world.loop.seconds), faults=world.faults.total())
        except Violation as violation:
            failures += 1
            print(f"seed {seed}: {violation}"[:300], flush=True)
        if count % REPORT_EVERY == 0 or seed == end - 1:
            cost = f"{time.process_time() / count:.3f} CPU s a seed"
            print(f"seeds {first} to {seed}: {failures} failed, {cost}, {dict(totals)}", flush=True)
    return bool(failures)


if __name__ == "__main__":
    numbers = [int(each) for each in sys.argv[1:]]
    sys.exit(print_seed(*numbers) if len(numbers) == 1 else try_range(*numbers) if len(numbers) == 2 else __doc__)
