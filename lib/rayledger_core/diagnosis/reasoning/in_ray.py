"""What is abnormal inside Ray: in Serve, in actors and tasks, in Ray's own processes and in its nodes."""

import re
from datetime import datetime

from rayledger_core.causes.error_families import family_of
from rayledger_core.diagnosis.anomalies import Anomalies, Anomaly, Concern, Layer, Weight
from rayledger_core.diagnosis.claims import Evidence, quoted, seen
from rayledger_core.diagnosis.context import ClusterContext, running_since
from rayledger_core.diagnosis.text import error_line, outline_line
from rayledger_core.kube.text import brief, clock, sentence, some
from rayledger_core.masking.outlines import OMITTED
from rayledger_core.ray.errors import innermost_error, names_a_fault, reports_a_loss
from rayledger_core.ray.placement import amounts
from rayledger_core.state.history.records import Inspection, Reported
from rayledger_proto.incidents import Claim
from rayledger_proto.inspections import LogExcerpt

_DEATHS = {
    "CREATION_FAILED": "failed in its constructor",
    "RUNTIME_ENV_FAILED": "could not get its runtime environment",
    "UNSCHEDULABLE": "could not be scheduled",
    "OUT_OF_MEMORY": "was killed by Ray's memory monitor",
    "NODE_DIED": "died with its node",
    "OWNER_DIED": "died with the process that owned it",
    "WORKER_DIED": "died with its process",
}
_FOLLOWS = ("NODE_DIED", "OWNER_DIED", "ACTOR_DIED", "ACTOR_UNAVAILABLE", "TASK_CANCELLED")
_LOGS = {
    "proxy": (Layer.PROXY, Concern.SERVE),
    "replica": (Layer.REPLICA, Concern.SERVE),
    "serve-controller": (Layer.REPLICA, Concern.SERVE),
    "worker": (Layer.PROCESS, Concern.WORKLOAD),
    "runtime-env-agent": (Layer.RUNTIME_ENV, Concern.WORKLOAD),
    "runtime-env-setup": (Layer.RUNTIME_ENV, Concern.WORKLOAD),
}
_PROCESSES = {
    "proxy": "Serve's proxy",
    "serve-controller": "Serve's controller",
    "dashboard-agent": "Ray's dashboard agent",
    "runtime-env-agent": "Ray's runtime environment agent",
    "runtime-env-setup": "The setup of a runtime environment",
}
# What Ray's processes log in a cluster that works: it has no route out, no GPU and no collector of metrics.
_BACKGROUND = re.compile(
    r"(?i)usage.?(?:stats|report)|metrics? (?:exporter|agent)|opentelemetry|grafana|prometheus|gpustat|nvml|pynvml"
    r"|instance metadata|event.?aggregator|py-spy|memray|export metrics|won't affect Ray"
    r"|Unintentional worker failures|Request ID \S+ not found|Agent info was not found"
)
# What follows when callers give up, or when replicas and nodes are busy.
_AFTERMATH = re.compile(r"CancelledError|(?:get|fetch) queue length|Infeasible queue length|Replica at capacity")
# The dashboard starts before the agents that it calls, and logs each question of ours that comes too early.
TOO_EARLY = re.compile(r"ClientConnectorError|InvalidUrl|InvalidURL|Failed to connect to Ray cluster")
_CRASH = re.compile(r"Fatal Python error|SIG(?:SEGV|ABRT|BUS|ILL|FPE) received")
_SERVE_REPLICA = re.compile(r"ServeReplica:([^:]+):")
_ASK_FOR_LESS = "Ask for less, free what holds those resources, or give the cluster workers that have them."


def in_serve(cluster: ClusterContext) -> Anomalies:
    serve, pods = cluster.serve, {pod.ip: pod.name for pod in cluster.pods}
    for name, app in sorted(serve.apps.items()) if serve else ():
        since = record.changed.at if (record := cluster.history.apps.get(name)) else None
        states = [(f'deployment {each} of app "{name}"', it) for each, it in sorted(app.deployments.items())]
        states = [(who, it) for who, it in states if it.status != "HEALTHY"]
        for who, state in (*states, *([(f'app "{name}"', app)] if app.status != "RUNNING" else ())):
            # A slow start is reported again and again, with other figures.
            error = state.message if state.status in ("DEPLOY_FAILED", "UNHEALTHY") else ""
            error = state.message if names_a_fault(state.message) else error
            claim = _saying(f"Ray has {who} as {state.status}", error, cluster.probe)
            layer, weight = (Layer.REPLICA, Weight.FAULT) if names_a_fault(error) else (Layer.STATUS, Weight.REACTION)
            yield Anomaly(layer, weight, claim, since, lasts=True, explains=Concern.SERVE, app=name, error=error)
    for ip, status in sorted(serve.proxies.items()) if serve else ():
        if status == "UNHEALTHY":
            claim = seen(f"Serve's proxy on {pods.get(ip, ip)} is {status}.", cluster.probe)
            yield Anomaly(Layer.PROXY, Weight.CIRCUMSTANCE, claim, None, lasts=True, pod=pods.get(ip, ""))
    if serve and serve.apps and cluster.probe and cluster.probe.answer.proxy_healthy is False:
        claim = seen("The head's Serve proxy does not answer on the pod's serve port.", cluster.probe)
        yield Anomaly(Layer.PROXY, Weight.CIRCUMSTANCE, claim, None, lasts=True, explains=Concern.SERVE)
    yield from _proxy_options(cluster)
    yield from _starting_replicas(cluster)


def _proxy_options(cluster: ClusterContext) -> Anomalies:
    if not (report := cluster.inspection.serve):
        return
    options = report.item.options
    if options.proxy_location in ("Disabled", "NoServer"):
        text = f"Serve runs with proxy_location {options.proxy_location}, so no pod has a proxy to take requests."
        remedy = "Remove proxy_location from spec.serveConfigV2. Serve reads it only on a new cluster."
    elif options.host in ("127.0.0.1", "localhost", "::1"):
        text = f"Serve's proxies listen on {options.host}, which nothing outside the pod can reach."
        remedy = "Set http_options.host to 0.0.0.0. Serve reads it only on a new cluster."
    else:
        return
    yield Anomaly(Layer.PROXY, Weight.DECISIVE, seen(text, report), None, lasts=True, remedy=remedy)


def _starting_replicas(cluster: ClusterContext) -> Anomalies:
    report = cluster.inspection.serve
    for each in report.item.deployments if report else ():
        if placed := next((it for it in each.replicas if it.state == "STARTING" and it.pod), None):
            text = f'A replica of {each.name} in app "{each.app}" is placed, and has not finished its constructor.'
            yield Anomaly(
                Layer.REPLICA,
                Weight.CIRCUMSTANCE,
                seen(text, report),
                None,
                lasts=True,
                explains=Concern.SERVE,
                pod=placed.pod,
                app=each.app,
                remedy=f"Read the log of the replica of {each.name}, to see what its constructor waits for.",
            )


def in_work(inspection: Inspection) -> Anomalies:
    yield from _failed_work(inspection)
    yield from _waiting_work(inspection)
    for env in inspection.runtime_envs:
        failed, fields = env.item.state == "failed", some(env.item.fields) or "no fields"
        lead = f"A runtime environment ({fields}) {'could not be' if failed else 'is still being'} set up"
        yield Anomaly(
            Layer.RUNTIME_ENV,
            Weight.FAULT if failed else Weight.CIRCUMSTANCE,
            _saying(lead, env.item.error, env),
            env.at,
            lasts=not failed,
            explains=Concern.WORKLOAD,
            error=env.item.error,
            remedy="" if failed else "Read runtime_env_setup*.log in the pod, and let it reach what it downloads.",
        )


def _failed_work(inspection: Inspection) -> Anomalies:
    for report in inspection.dead_actors:
        actor, at = report.item, report.item.died_at or report.at
        replica = _SERVE_REPLICA.match(actor.class_name)
        how = _DEATHS.get(actor.reason, "died" if actor.state == "DEAD" else "died and was restarted")
        yield Anomaly(
            Layer.WORK,
            Weight.CIRCUMSTANCE if actor.reason in _FOLLOWS else Weight.FAULT,
            _saying(f"Actor {actor.class_name}{_on(actor.pod)} {how} at {clock(at)}", actor.error, report, at),
            at,
            explains=Concern.WORKLOAD,
            pod=actor.pod,
            app=replica[1] if replica else "",
            names=(actor.id, actor.class_name),
            error=actor.error,
        )
    for failure in inspection.failed_tasks:
        task, at = failure.item, failure.item.failed_at or failure.at
        given_up = task.name.startswith("ServeReplica:") and _AFTERMATH.search(error_line(task.error))
        if given_up or _BACKGROUND.search(error_line(task.error)):
            continue
        # Code often catches what its tasks raise.
        usual = task.error_type in (*_FOLLOWS, "TASK_EXECUTION_EXCEPTION")
        yield Anomaly(
            Layer.WORK,
            Weight.CIRCUMSTANCE if usual else Weight.FAULT,
            _saying(f"Task {task.name}{_on(task.pod)} failed with {task.error_type}", task.error, failure),
            at,
            explains=Concern.WORKLOAD,
            pod=task.pod,
            names=(task.name,),
            error=task.error,
        )


def _waiting_work(inspection: Inspection) -> Anomalies:
    waiting: list[tuple[str, dict[str, float], Evidence, datetime]] = []
    for group in inspection.placement_groups:
        if group.item.state in ("PENDING", "RESCHEDULING"):
            bundles = some(f"{each.count} x {amounts(each.resources)}" for each in group.item.bundles)
            text = f"a placement group of {bundles} ({group.item.strategy or group.item.state}) waits to be placed"
            waiting.append((text, {name: 1 for it in group.item.bundles for name in it.resources}, group, group.at))
    for actors in inspection.pending_actors:
        needs = f", and asks for {amounts(actors.item.resources)}" if actors.item.resources else ""
        text = f"actor {actors.item.class_name} is {actors.item.state}{needs}"
        waiting.append((text, actors.item.resources, actors, actors.at))
    for tasks in inspection.pending_tasks:
        needs = f", and asks for {amounts(tasks.item.resources)}" if tasks.item.resources else ""
        waiting.append((f"task {tasks.item.name} is {tasks.item.state}{needs}", tasks.item.resources, tasks, tasks.at))
    for text, resources, evidence, at in waiting:
        lacking = _shortage(inspection, resources)
        yield Anomaly(
            Layer.WORK,
            Weight.FAULT if lacking else Weight.CIRCUMSTANCE,
            seen(sentence(text) + lacking, evidence),
            at,
            lasts=True,
            explains=Concern.WORKLOAD,
            remedy=_ASK_FOR_LESS if lacking else "",
        )


def _shortage(inspection: Inspection, resources: dict[str, float]) -> str:
    if inspection.capacity is None:
        return ""
    capacity = inspection.capacity.item
    for name, amount in sorted(resources.items()):
        total = capacity.total.get(name, 0)
        if "_group_" not in name and amount > total - capacity.used.get(name, 0):
            return (
                f" The cluster has {amounts({name: total})}, with too little free."
                if total
                else f" No node has {name}."
            )
    return ""


def in_processes(inspection: Inspection) -> Anomalies:
    yield from map(_logged, (each for each in inspection.excerpts if not _is_background(each.item)))
    for report in inspection.dead_nodes:
        node, at = report.item, report.item.died_at or report.at
        claim = _saying(f"Ray marked the node of {node.pod or node.ip} dead at {clock(at)}", node.message, report, at)
        weight = Weight.REACTION if node.expected else Weight.FAULT
        yield Anomaly(Layer.RAY_NODE, weight, claim, at, pod=node.pod, names=(node.id,), error=node.message)
    for unread in inspection.unread_logs:
        if unread.item.agent_down:
            claim = seen(f"The head cannot reach Ray's agent on {unread.item.pod or unread.item.ip}.", unread)
            yield Anomaly(Layer.PROCESS, Weight.CIRCUMSTANCE, claim, unread.at, lasts=True, pod=unread.item.pod)
    if capacity := inspection.capacity:
        failed = [each for each in capacity.item.launches if each.state == "failed"]
        said = [(f"The autoscaler could not start a worker of group {each.group}", each.message) for each in failed[:2]]
        for lead, error in said + [("The autoscaler reports", capacity.item.error)] * bool(capacity.item.error):
            yield Anomaly(Layer.PROCESS, Weight.FAULT, _saying(lead, error, capacity), capacity.at, error=error)


def _is_background(excerpt: LogExcerpt) -> bool:
    of_ray = excerpt.process not in ("replica", "worker", "serve-controller") and excerpt.level != "fatal"
    error = error_line(excerpt.text)
    if excerpt.process == "dashboard" and TOO_EARLY.search(error):
        return True
    # Python says this of errors in finalizers, which harm nothing.
    if "Exception ignored" in excerpt.text and excerpt.level != "fatal":
        return True
    # That is how Serve stops a replica that it has given up on.
    if "`ray.kill`" in error and (excerpt.process in ("proxy", "serve-controller") or "ServeReplica" in excerpt.text):
        return True
    if of_ray and excerpt.level == "warning" and outline_line(excerpt.text) == OMITTED:
        return True
    return _AFTERMATH.search(error) is not None or (
        of_ray and "already in use" not in excerpt.text and _BACKGROUND.search(excerpt.text) is not None
    )


def _logged(report: Reported[LogExcerpt]) -> Anomaly:
    excerpt = report.item
    layer, explains = _LOGS.get(excerpt.process, (Layer.PROCESS, Concern.ANY))
    family = family_of(error_line(excerpt.text))
    # Ray's own processes warn of every call that they retry.
    retried = excerpt.level == "warning" and layer is Layer.PROCESS
    telling = (family and family.of_platform) if retried else (family or names_a_fault(excerpt.text))
    telling = telling and not reports_a_loss(excerpt.text)
    weight = Weight.FAULT if telling else Weight.CIRCUMSTANCE
    crashed = excerpt.level == "fatal" or _CRASH.search(error_line(excerpt.text))
    process = _PROCESSES.get(excerpt.process, f"Ray's {excerpt.process}")
    who = f"A replica of {excerpt.deployment}" if excerpt.deployment else f"{process}{_on(excerpt.pod)}"
    return Anomaly(
        layer,
        Weight.DECISIVE if crashed and layer is Layer.PROCESS else weight,
        _saying(f"{who} logged", excerpt.text, report),
        excerpt.logged_at or report.at,
        explains=explains,
        # The controller writes of replicas on other pods.
        pod="" if excerpt.process == "serve-controller" else excerpt.pod,
        app=excerpt.app,
        error=excerpt.text,
    )


def in_answers(cluster: ClusterContext) -> Anomalies:
    """From the head's answers to the prober."""
    pods = {pod.ip: pod for pod in cluster.pods}
    for kill in cluster.history.memory_kills:
        pod = pods[kill.ip].name if kill.ip in pods else ""
        lead = f"Ray's memory monitor killed {kill.victim}{_on(pod)} at {clock(kill.at)}"
        yield Anomaly(
            Layer.RAY_NODE,
            Weight.DECISIVE,
            _saying(lead, kill.message, kill, kill.at),
            kill.at,
            explains=Concern.WORKLOAD,
            pod=pod,
            names=(kill.victim,),
            error=kill.message,
        )
    if not (probe := cluster.probe):
        return
    if (failing := cluster.history.failing_since) and probe.answer.failure and cluster.head_up_since:
        claim = seen(f"Ray's dashboard has not answered since {clock(failing.at)} ({probe.answer.failure}).", probe)
        yield Anomaly(Layer.STATUS, Weight.CIRCUMSTANCE, claim, failing.at, lasts=True, explains=Concern.WORKLOAD)
    if (demanding := cluster.history.demand_since) and probe.answer.demands:
        wanted = some(sorted({amounts(each.resources) for each in probe.answer.demands if each.resources}), 3, "; ")
        claim = seen(f"Work has waited for resources since {clock(demanding.at)}: {wanted}.", probe)
        yield Anomaly(Layer.STATUS, Weight.CIRCUMSTANCE, claim, demanding.at, lasts=True, explains=Concern.WORKLOAD)
    for pod in absent_from_ray(cluster)[:2]:
        claim = seen(f"Ray's container runs in {pod}, and Ray lists no live node at its address.", probe)
        yield Anomaly(Layer.RAY_NODE, Weight.CIRCUMSTANCE, claim, None, lasts=True, pod=pod)


def absent_from_ray(cluster: ClusterContext) -> list[str]:
    """The running workers that Ray does not list. Nothing is concluded if it knows the head by another address."""
    nodes = cluster.probe.answer.nodes if cluster.probe else None
    alive = {node.ip for node in nodes or () if node.alive}
    if not (cluster.head and cluster.head.ip in alive) or len(alive) > len(cluster.workers):
        return []
    return [pod.name for pod in cluster.workers if pod.ip and pod.ip not in alive and running_since(pod)]


def _on(pod: str) -> str:
    return f" on {pod}" if pod else ""


def _saying(lead: str, error: str, evidence: Evidence | None, at: datetime | None = None) -> Claim:
    if not error.strip():
        return seen(sentence(lead), evidence, at=at)
    return quoted(lead, error, evidence, at=at, pick=error_line if innermost_error(error) else brief)
