"""The state of a pod, of a Ray head and of a Serve application, each in a word or two."""

from typing import Literal, NamedTuple

from rayledger_core.reports.timeline.pods import STARTING
from rayledger_core.state.objects import Container, Pod
from rayledger_proto.probes import HeadProbed, ServeApp

Level = Literal["bad", "warn", "unknown", "busy", "good", "idle"]
WORST_FIRST: tuple[Level, ...] = ("bad", "warn", "unknown", "busy", "good", "idle")
APP_LEVELS: dict[str, Level] = {
    "RUNNING": "good",
    "DEPLOYING": "busy",
    "DELETING": "idle",
    "NOT_STARTED": "warn",
    "UNHEALTHY": "bad",
    "DEPLOY_FAILED": "bad",
}


class State(NamedTuple):
    level: Level
    word: str
    detail: str = ""


def pod_state(pod: Pod, was_ready: bool) -> State:
    if pod.deleted_at:
        return State("idle", "terminating")
    if pod.omitted:
        return State("unknown", "not recorded")
    if pod.phase == "Succeeded":
        return State("idle", "completed")
    if fault := next(filter(None, map(_fault, (*pod.init_containers, *pod.containers))), ""):
        return State("bad", fault)
    if pod.phase == "Failed":
        return State("bad", str(pod.status.get("reason") or "failed"))
    if pod.ready:
        return State("good", "ready")
    if pod.phase == "Running":
        return State("warn" if was_ready or pod.restarts else "busy", "not ready")
    return _pending(pod)


def _fault(container: Container) -> str:
    if container.waiting not in STARTING:
        return container.waiting
    if (ended := container.terminated) and ended.exit_code:
        return f"exit {ended.exit_code}" if ended.reason in ("", "Error") else ended.reason
    return ""


def _pending(pod: Pod) -> State:
    if pod.condition("PodScheduled").get("status") == "False":
        return State("busy", "gated") if pod.gates else State("warn", "unschedulable")
    waits_for = next((each.name for each in pod.init_containers if each.running_since), "")
    return State("busy", f"init: {waits_for}" if waits_for else "starting")


def ray_state(probe: HeadProbed, has_answered: bool) -> State:
    if probe.failure is None:
        return State("good", "answers")
    if probe.failure in ("unauthorized", "proxy-forbidden"):
        return State("unknown", probe.failure)
    return State("bad", probe.failure) if has_answered else State("busy", "no answer yet")


def app_state(app: ServeApp) -> State:
    running = sum(each.running_replicas for each in app.deployments.values())
    target = sum(each.target_replicas for each in app.deployments.values())
    level = APP_LEVELS.get(app.status, "unknown")
    if level == "good" and target and not running:
        level = "bad"
    return State(level, f"{app.status} {running}/{target}" if target and level not in ("busy", "idle") else app.status)
