"""Kubernetes Events, which are mostly routine."""

import re
from datetime import datetime

from rayledger_core.reports.timeline.entries import Line, Tone
from rayledger_core.reports.timeline.text import detail, dig, earlier
from rayledger_core.state.objects import KubeObject, mapping, parse_time
from rayledger_proto.base import Ref

PROBE_KILL = re.compile(r"Container (\S+) failed (liveness|startup) probe")
NOTABLE = ("Preempted", "TaintManagerEviction")
# The pod's status tells these, once.
TOLD_BY_THE_POD = re.compile(
    r"(BackOff|FailedScheduling|Evicted|ErrImageNeverPull):"
    r"|Unhealthy: (Readiness|Startup)|Failed: (Error: \w+$|Failed to pull image)"
)


def occurrence(event: KubeObject) -> object:
    """Changes when what the Event reports happens again."""
    return [event.body.get(field) for field in ("count", "series", "lastTimestamp", "message")]


def happened(event: KubeObject) -> datetime | None:
    body = event.body
    return parse_time(dig(body, "series", "lastObservedTime") or body.get("lastTimestamp") or body.get("eventTime"))


def probe_kill(event: KubeObject) -> tuple[str, str] | None:
    """The container that the kubelet is killing, and the probe that it failed."""
    found = PROBE_KILL.match(str(event.body.get("message"))) if event.body.get("reason") == "Killing" else None
    return (found[1], found[2]) if found else None


def tell(event: KubeObject, time: datetime) -> Line:
    body, involved = event.body, mapping(event.body.get("involvedObject"))
    about = Ref(**{field: str(involved.get(field, "")) for field in Ref.model_fields}) if involved else None
    when = earlier(happened(event), time)
    if kill := probe_kill(event):
        return Line(
            "probe-kill", f"Container {kill[0]} failed its {kill[1]} probe, and is killed{when}", "trouble", about
        )
    text = f"{body.get('reason', 'Event')}{detail(body.get('message'))}"
    notable = body.get("type") == "Warning" or body.get("reason") in NOTABLE
    tone: Tone = "trouble" if notable and not TOLD_BY_THE_POD.match(text) else "routine"
    return Line("kubernetes-event", f"Event {text}{when}", tone, about)
