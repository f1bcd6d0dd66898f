"""Timeline entries for what was seen inside one cluster. Each thing gets an entry when it is first reported."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from rayledger_core.diagnosis.reasoning.in_ray import TOO_EARLY
from rayledger_core.kube.text import counted, detail, some
from rayledger_core.ray.errors import innermost_error
from rayledger_core.ray.placement import amounts
from rayledger_core.reports.timeline.entries import Line, Tone, earlier
from rayledger_proto.inspections import ClusterInspected, LogExcerpt, NodeHolder, RayLogsInspected, ServeInspected

NOTHING_NEW = Line("inspected", "Ray was inspected; nothing of note has changed", "routine")
SERVE_ACTORS = ("ServeController", "ProxyActor", "ServeReplica:")
"""They wait for a moment at every start. A longer wait shows in the state of their app."""
PROCESSES = {
    "serve-controller": "Serve's controller",
    "proxy": "Serve's proxy",
    "worker": "A worker process",
    "gcs_server": "The GCS",
    "raylet": "The raylet",
    "dashboard": "The dashboard",
    "dashboard-agent": "The dashboard agent",
    "runtime-env-agent": "The runtime environment agent",
    "runtime-env-setup": "The setup of a runtime environment",
    "autoscaler": "The autoscaler",
}


class InspectionTimeline:
    def __init__(self) -> None:
        self._serve: ServeInspected | None = None
        self._standing: dict[str, set[object]] = {}
        """For each field of the events, the keys of what it last held."""

    def describe_serve(self, serve: ServeInspected) -> list[Line]:
        before, self._serve = self._serve, serve
        return list(_serve_changes(before, serve) if before and before.restarts == serve.restarts else ()) or [
            NOTHING_NEW
        ]

    def describe_state(self, state: ClusterInspected, time: datetime) -> list[Line]:
        fields = _failures(state, time) | _waits(state)
        fields["unavailable"] = [
            (name, Line("not-inspected", f"Ray's {name.replace('_', ' ')} could not be read: {why}", "routine"))
            for name, why in state.unavailable.items()
        ]
        lines = (self._new(name, found) for name, found in fields.items() if getattr(state, name) is not None)
        return [line for each in lines for line in each] or [NOTHING_NEW]

    def describe_logs(self, logs: RayLogsInspected, time: datetime) -> list[Line]:
        unread = (
            (each.ip, Line("logs-unread", f"The logs of {each.pod or each.ip} cannot be read: {each.reason}", tone))
            for each in logs.unread
            for tone in [_tone(each.agent_down)]
        )
        return [*(_logged(each, time) for each in logs.excerpts), *self._new("unread", unread)] or [NOTHING_NEW]

    def _new(self, field: str, found: Iterable[tuple[object, Line]]) -> list[Line]:
        lines, known = dict(found), self._standing.get(field, set())
        self._standing[field] = set(lines)
        return [line for key, line in lines.items() if key not in known]


def _serve_changes(before: ServeInspected, after: ServeInspected) -> Iterator[Line]:
    triggers = {(each.app, each.name): each.trigger for each in before.deployments}
    for each in after.deployments:
        if each.trigger == "HEALTH_CHECK_FAILED" and triggers.get((each.app, each.name)) != each.trigger:
            text = f"Serve app {each.app}: a replica of {each.name} failed its health check"
            yield Line("health-check-failed", text, "trouble", app=each.app)
    statuses = {each.actor_id: each.status for each in before.proxies}
    for proxy in after.proxies:
        if proxy.status in ("UNHEALTHY", "DRAINING") and statuses.get(proxy.actor_id) != proxy.status:
            text = f"Serve's proxy on {proxy.pod or proxy.ip} is {proxy.status}"
            yield Line("proxy-status", text, _tone(proxy.status == "UNHEALTHY"))


def _failures(state: ClusterInspected, time: datetime) -> dict[str, list[tuple[object, Line]]]:
    found: dict[str, list[tuple[object, Line]]] = {"dead_actors": [], "failed_tasks": [], "runtime_envs": []}
    for actor in state.dead_actors or ():
        what = "died" if actor.state == "DEAD" else f"was restarted {counted(actor.restarts, 'time')}"
        text = f"Actor {actor.class_name}{_on(actor.pod)} {what}{earlier(actor.died_at, time)}{_error(actor.error)}"
        found["dead_actors"].append(((actor.id, actor.restarts), Line("actor-died", text, "trouble")))
    for tasks in state.failed_tasks or ():
        text = f"Task {tasks.name}{_on(tasks.pod)} failed{earlier(tasks.failed_at, time)}"
        line = Line("task-failed", text + (_error(tasks.error) or detail(tasks.error_type)), "trouble")
        found["failed_tasks"].append(((tasks.name, tasks.error_type, tasks.job_id), line))
    for env in state.runtime_envs or ():
        failed = env.state == "failed"
        what = f"could not be set up{_error(env.error)}" if failed else "is being set up"
        line = Line("runtime-env", f"A runtime environment{_on(env.pod)} {what}", _tone(failed))
        found["runtime_envs"].append(((env.state, env.fields, env.ip), line))
    return found


def _waits(state: ClusterInspected) -> dict[str, list[tuple[object, Line]]]:
    actors = (each for each in state.pending_actors or () if not each.class_name.startswith(SERVE_ACTORS))
    waiting = {
        "pending_actors": [(f"Actor {x.class_name}", amounts(x.resources)) for x in actors],
        "pending_tasks": [(f"Task {x.name}", amounts(x.resources)) for x in state.pending_tasks or ()],
        "placement_groups": [
            (
                f"Placement group {x.name or x.id[:8]}",
                ", ".join(f"{b.count} x {amounts(b.resources)}" for b in x.bundles),
            )
            for x in state.placement_groups or ()
            if x.state != "CREATED"
        ],
    }
    found: dict[str, list[tuple[object, Line]]] = {
        field: [
            (who, Line("waiting", f"{who} waits" + (f", and needs {needs}" if needs else ""))) for who, needs in each
        ]
        for field, each in waiting.items()
    }
    held = (each for each in state.node_holders or () if _holdings(each))
    found["node_holders"] = [
        (each.node_id, Line("node-held", f"{each.pod} uses no CPU or GPU, but holds {some(_holdings(each))}"))
        for each in held
    ]
    error = state.capacity.error if state.capacity else ""
    failed = Line("autoscaler-failed", f"Ray's autoscaler failed{_error(error)}", "trouble")
    return found | {"capacity": [(error, failed)] if error else []}


def _holdings(holder: NodeHolder) -> list[str]:
    return [
        *(f"actor {name}" for name in holder.actors),
        *(f"task {name}" for name in holder.tasks),
        *(f"placement group {name}" for name in holder.placement_groups),
        *(["objects"] if holder.object_bytes else []),
    ]


def _logged(excerpt: LogExcerpt, time: datetime) -> Line:
    who = PROCESSES.get(excerpt.process) or f"A replica of {excerpt.deployment}"
    text = f"{who}{_on(excerpt.pod)} logged{earlier(excerpt.logged_at, time)}{_error(excerpt.text)}"
    # Serve logs a failed health check as a warning, and its proxies repeat what the replicas raise.
    grave = (excerpt.level != "warning" or excerpt.process == "serve-controller") and excerpt.process != "proxy"
    at_start = excerpt.process == "dashboard" and TOO_EARLY.search(excerpt.text)
    return Line("ray-logged", text, "trouble" if grave and not at_start else "routine", app=excerpt.app)


def _error(text: str) -> str:
    return detail(error.line if (error := innermost_error(text)) else text.partition("\n")[0].rpartition(" -- ")[2])


def _on(pod: str) -> str:
    return f" on {pod}" if pod else ""


def _tone(trouble: bool) -> Tone:
    return "trouble" if trouble else "change"
