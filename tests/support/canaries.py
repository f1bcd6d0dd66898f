"""Puts a canary wherever an event carries what a workload printed. The places are listed apart from the product's."""

from rayledger_proto.decisions import Acted
from rayledger_proto.inspections import ClusterInspected, RayLogsInspected
from rayledger_proto.jobs import JobProbed
from rayledger_proto.observations import ObjectObserved
from rayledger_proto.probes import ContainerCaptured, HeadProbed

CANARY = "hunter2-canary"
QUOTING_EVENTS = ("Unhealthy", "ProbeWarning", "FailedToUpdateServeApplications", "FailedPostStartHook")


def marked(text):
    return text and "\n".join(f"{line} {CANARY}" for line in text.splitlines())


def printing(event):
    """The event as it would be had every line of output ended in the canary."""
    data = event.data.model_dump(mode="json")
    match event.data:
        case ContainerCaptured():
            data |= {"log": marked(data["log"]), "message": marked(data["message"])}
        case HeadProbed():
            _mark_messages([data["serve"], data["memory_kills"]])
        case ClusterInspected() | RayLogsInspected():
            for field in ("message", "error", "text"):
                _mark_messages(data, field)
        case JobProbed():
            _mark_messages(data["state"])
        case Acted(outcome="rejected"):
            _mark_messages(data)
        case ObjectObserved():
            _mark_object(event.data.ref.kind, data["body"])
        case _:
            return event
    return event.model_copy(update={"data": type(event.data).model_validate(data)})


def _mark_object(kind, body):
    status = body.get("status") or {}
    if kind == "Event" and body.get("reason") in QUOTING_EVENTS:
        _mark_messages(body)
    elif kind == "RayService":
        sides = (status.get(side) or {} for side in ("activeServiceStatus", "pendingServiceStatus"))
        _mark_messages([side.get("applicationStatuses") for side in sides])
    elif kind == "RayJob" and status.get("reason") in (None, "AppFailed") and status.get("jobStatus"):
        status["message"] = marked(status.get("message"))
    elif kind == "Pod":
        for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
            for state in filter(None, (container.get("state"), container.get("lastState"))):
                if ended := state.get("terminated"):
                    ended["message"] = marked(ended.get("message")) or CANARY


def _mark_messages(value, field="message"):
    if isinstance(value, dict) and value.get(field):
        value[field] = marked(value[field])
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _mark_messages(each, field)
