"""Tells what happened in a world, event by event."""

from rayledger_proto.decisions import Acted, Decided
from rayledger_proto.incidents import IncidentChanged
from rayledger_proto.jobs import JobProbed
from rayledger_proto.observations import ObjectObserved
from rayledger_proto.probes import HeadProbed
from rayledger_proto.requests import RequestsProbed
from tests.simulation.invariants import Violation
from tests.simulation.loop import START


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
        case RequestsProbed():
            statuses = [dict(each.statuses) for each in data.period.apps]
            return f"{data.cluster} since {data.period.since:%M:%S} {statuses} open {data.period.open}"
    return getattr(data, "reason", "") or getattr(data, "message", "")


def narrate(play):
    """`play` takes a function to hand its world to. Returns whether an invariant was violated."""
    worlds, result = [], "every invariant held"
    try:
        play(worlds.append)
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
