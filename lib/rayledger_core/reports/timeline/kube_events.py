"""Timeline entries for Kubernetes Events, which are mostly routine."""

import re
from datetime import datetime

from rayledger_core.kube.nested import at, mapping, string
from rayledger_core.kube.text import brief, detail
from rayledger_core.kube.timestamps import parse_time
from rayledger_core.ray.kinds import kind_of
from rayledger_core.reports.timeline.entries import Line, Tone, earlier
from rayledger_core.state.objects import KubeObject
from rayledger_core.state.revisions import ROLLED_BACK
from rayledger_proto.base import Ref

PROBE_KILL = re.compile(r"Container (\S+) failed (liveness|startup) probe")
NOTABLE = ("Preempted", "TaintManagerEviction")
SHOWN_IN_POD_STATUS = {
    **dict.fromkeys(("BackOff", "FailedScheduling", "Evicted", "ErrImageNeverPull"), "."),
    "Unhealthy": "Readiness|Startup",
    "Failed": r"Error: \w+$|Failed to pull image",
}
"""Warnings that repeat what a pod's status shows: the reason, and a pattern for the start of Kubernetes' message."""


def occurrence(event: KubeObject) -> object:
    """Changes when what the Event reports happens again."""
    return [event.body.get(field) for field in ("count", "series", "lastTimestamp", "message")]


def last_time(event: KubeObject) -> datetime | None:
    body = event.body
    return parse_time(at(body, "series", "lastObservedTime") or body.get("lastTimestamp") or body.get("eventTime"))


def probe_kill(event: KubeObject) -> tuple[str, str] | None:
    """The container that the kubelet is killing, and the probe that it failed."""
    found = PROBE_KILL.match(str(event.body.get("message"))) if event.body.get("reason") == "Killing" else None
    return (found[1], found[2]) if found else None


def describe(event: KubeObject, time: datetime) -> Line:
    body, involved = event.body, mapping(event.body.get("involvedObject"))
    fields = {field: str(involved.get(field, "")) for field in (*Ref.model_fields, "apiVersion")}
    about = Ref(**fields | {"kind": kind_of(fields)}) if involved else None
    when = earlier(last_time(event), time)
    if kill := probe_kill(event):
        return Line(
            "probe-kill", f"Container {kill[0]} failed its {kill[1]} probe, and is killed{when}", "trouble", about
        )
    reason, message = string(body, "reason", default="Event"), brief(body.get("message"))
    in_status = reason in SHOWN_IN_POD_STATUS and re.match(SHOWN_IN_POD_STATUS[reason], message)
    redundant = in_status or reason == ROLLED_BACK
    tone: Tone = "trouble" if (body.get("type") == "Warning" or reason in NOTABLE) and not redundant else "routine"
    return Line("kubernetes-event", f"Event {reason}{detail(message)}{when}", tone, about)
