"""What one cluster's head has said over time: whether Ray answers, and how its Serve applications fare."""

from collections.abc import Iterator
from datetime import datetime

from rayledger_core.reports.timeline.entries import Line, Tone
from rayledger_core.reports.timeline.text import counted, detail, duration, some
from rayledger_proto.probes import HeadProbed, ServeApp

FAILURES = {
    "unreachable": "Ray's dashboard stopped answering",
    "timeout": "Ray's dashboard stopped answering in time",
    "unauthorized": "Ray refuses to answer without its token",
    "proxy-forbidden": "The API server does not let rayledger reach the head",
    "error": "Ray's dashboard answers with an error",
}
SILENCES = ("unreachable", "timeout")
BROKEN = ("UNHEALTHY", "DEPLOY_FAILED")


class HeadTimeline:
    def __init__(self) -> None:
        self._last: HeadProbed | None = None
        self._incarnation = ""
        self._restarted = self._has_answered = False
        self._lost_at: datetime | None = None
        self._apps: dict[str, ServeApp] | None = None
        self._down: dict[str, tuple[datetime, str]] = {}
        """For each application that ran and no longer does: since when, and what to call that."""

    def lost(self, time: datetime) -> None:
        """The head died or fell silent. If its applications turn out to be gone, this is when they went."""
        self._lost_at = min(self._lost_at or time, time)

    def tell(self, probe: HeadProbed, time: datetime) -> Iterator[Line]:
        yield from self._contact(probe, time)
        if self._last:
            yield from _casualties(self._last, probe)
        if probe.serve is not None:
            started = {name: app for name, app in probe.serve.apps.items() if app.status != "NOT_STARTED"}
            yield from self._serve(started, time)
            self._apps, self._lost_at, self._restarted = started, None, False
        elif probe.failure:
            self.lost(time)
        else:
            self._lost_at = None
        self._last, self._has_answered = probe, self._has_answered or not probe.failure

    def _contact(self, probe: HeadProbed, time: datetime) -> Iterator[Line]:
        before = self._last.failure if self._last else None
        away = f" after {duration(time - self._lost_at)}" if self._lost_at else ""
        if probe.incarnation and not self._incarnation:
            yield Line("ray-up", f"{f'Ray {probe.ray_version}'.strip()} answers")
        elif probe.incarnation and probe.incarnation != self._incarnation:
            self._restarted = True
            yield Line("ray-restarted", f"Ray is back{away}, started afresh")
        elif before and not probe.failure:
            # A head that is starting answers some questions before it answers all.
            tone: Tone = "recovery" if self._has_answered else "routine"
            yield Line("ray-answers", f"Ray answers again{away}, in the same session", tone)
        if probe.failure and probe.failure != before:
            yield self._failure(probe, probe.failure, before)
        self._incarnation = probe.incarnation or self._incarnation

    def _failure(self, probe: HeadProbed, failure: str, before: str | None) -> Line:
        if failure in ("unauthorized", "proxy-forbidden"):
            return Line("ray-refuses", FAILURES[failure], "trouble")
        # A head that is starting fails in several ways in turn, and of one that died, the death is the news.
        if before in (*SILENCES, "error") or not self._incarnation or (self._lost_at and not before):
            return Line("ray-silent", f"Ray does not answer yet{detail(probe.message)}", "routine")
        return Line("ray-silent", FAILURES[failure] + (detail(probe.message) if failure == "error" else ""), "trouble")

    def _serve(self, apps: dict[str, ServeApp], time: datetime) -> Iterator[Line]:
        before = self._apps or {}
        gone = {name: app for name, app in before.items() if name not in apps}
        for name, app in before.items():
            if app.status == "RUNNING" and (name in gone or (self._restarted and apps[name].status != "RUNNING")):
                self._down.setdefault(name, (self._lost_at or time, "down"))
        if removed := [name for name, app in gone.items() if app.status == "DELETING"]:
            yield Line("apps-removed", f"{_apps(removed, 'was', 'were')} removed")
        if vanished := [name for name in gone if name not in removed]:
            why = ": the new head has none of the old one's state" if self._restarted else ""
            yield Line("apps-gone", f"{_apps(vanished, 'is', 'are')} gone{why}", "trouble")
        for status in sorted({app.status for app in apps.values()}):
            yield from self._progress([name for name, app in apps.items() if app.status == status], status, time)
        for name, app in apps.items():
            yield from self._app(name, before.get(name), app, time)

    def _progress(self, names: list[str], status: str, time: datetime) -> Iterator[Line]:
        """One line for the applications that took an ordinary step together."""
        before = {name: app.status for name, app in (self._apps or {}).items()}
        moved = [name for name in names if before.get(name) != status]
        if status == "RUNNING" and (fresh := [name for name in moved if name not in self._down]):
            yield Line("app-running", f"{_apps(fresh, 'is', 'are')} RUNNING", "recovery")
        elif moved and status not in ("RUNNING", *BROKEN):
            yield Line("app-status", f"{_apps(moved, 'is', 'are')} {status}")
        if status == "DELETING":
            self._down |= {name: (time, "away") for name in moved if before.get(name) == "RUNNING"}

    def _app(self, name: str, old: ServeApp | None, new: ServeApp, time: datetime) -> Iterator[Line]:
        if old and old.status == new.status:
            yield from _replicas(name, old, new)
        elif new.status == "RUNNING" and name in self._down:
            since, state = self._down.pop(name)
            yield Line(
                "app-back", f"Serve app {name} is RUNNING again, after {duration(time - since)} {state}", "recovery"
            )
        elif new.status in BROKEN:
            if old and old.status == "RUNNING":
                self._down.setdefault(name, (time, "unhealthy"))
            blamed = (each.message for each in new.deployments.values() if each.status in BROKEN and each.message)
            yield Line("app-failed", f"Serve app {name} is {new.status}{detail(next(blamed, new.message))}", "trouble")


def _apps(names: list[str], singular: str, plural: str) -> str:
    return f"Serve app {names[0]} {singular}" if len(names) == 1 else f"Serve apps {some(names)} {plural}"


def _replicas(app: str, old: ServeApp, new: ServeApp) -> Iterator[Line]:
    if new.deployed_at != old.deployed_at and old.deployed_at:
        tone: Tone = "routine" if new.status == "RUNNING" else "change"
        yield Line("app-redeployed", f"Serve app {app} was sent a config again while {new.status}", tone)
    for name, now in new.deployments.items():
        if (before := old.deployments.get(name)) and before.running_replicas != now.running_replicas:
            lost = now.running_replicas < min(before.running_replicas, now.target_replicas)
            tone = "trouble" if lost else "routine" if new.status == "DEPLOYING" else "change"
            text = f"Serve app {app}: {name} has {now.running_replicas} of {counted(now.target_replicas, 'replica')}"
            yield Line("replicas-changed", text, tone)


def _casualties(old: HeadProbed, new: HeadProbed) -> Iterator[Line]:
    if old.incarnation != new.incarnation:
        return
    for kill in new.memory_kills:
        if kill not in old.memory_kills:
            yield Line("memory-kill", f"Ray's memory monitor killed {kill.victim}{detail(kill.message)}", "trouble")
    for node in new.nodes or ():
        if not node.alive and old.nodes is not None and node not in old.nodes:
            yield Line("ray-node-dead", f"Ray counts its node {node.ip} as dead{detail(node.death)}")
