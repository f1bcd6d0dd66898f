"""The signs of trouble that the prober can see by itself, and that make it look inside a cluster."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import NamedTuple

from rayledger_core.kube import nested
from rayledger_core.ray.requests import figures_of
from rayledger_core.state import Pod, RayCluster, View
from rayledger_proto.inspections import ServeInspected
from rayledger_proto.probes import HeadProbed
from rayledger_proto.requests import RequestsProbed

SLOW_START = timedelta(seconds=20)
IDLE_TIMEOUT_SECONDS = 60
"""Ray's default."""
IDLE_SLACK_SECONDS = 15
MANY_FAILURES = 0.1


class Need(Enum):
    """What a symptom calls for."""

    EVERYTHING = auto()
    SERVE_LOGS = auto()
    NODE_HOLDERS = auto()


class Symptom(NamedTuple):
    """One whose detail changes counts as new."""

    name: str
    detail: object = None
    need: Need = Need.EVERYTHING


def symptoms_of(view: View, cluster: RayCluster, probe: HeadProbed, now: datetime) -> set[Symptom]:
    pods = [pod for pod in view.objects.pods(cluster) if not pod.deleted_at]
    return {
        *_of_head(probe),
        *_of_apps(probe, now),
        *_of_requests(view, cluster),
        *_of_jobs(view, cluster, now),
        *_of_incidents(view, cluster),
        *(Symptom("unready", pod.name) for pod in pods if _is_unready(pod, now)),
        *(Symptom("surplus", pod.name, Need.NODE_HOLDERS) for pod in _surplus_workers(cluster, pods, now)),
    }


def unhealthy_proxies(serve: ServeInspected | None) -> set[Symptom]:
    return {Symptom("proxy", each.ip) for each in (serve.proxies if serve else ()) if each.status == "UNHEALTHY"}


def losses(before: HeadProbed | None, after: HeadProbed) -> set[Symptom]:
    """A node that died or a process that was killed, since the last answer."""
    if before is None:
        return set()
    died = before.nodes is not None and any(not node.alive and node not in before.nodes for node in after.nodes or ())
    killed = any(kill not in before.memory_kills for kill in after.memory_kills)
    return {Symptom("loss")} if died or killed else set()


def lost_replicas(before: ServeInspected, after: ServeInspected) -> set[str]:
    """Those that stopped for another reason than scaling."""
    triggers = {(each.app, each.name): each.trigger for each in after.deployments}
    staying = {replica.id for each in after.deployments for replica in each.replicas if replica.state != "STOPPING"}
    return {
        replica.id
        for each in before.deployments
        if not any(word in triggers.get((each.app, each.name), "DELETING") for word in ("SCAL", "DELETING"))
        or each.trigger == triggers.get((each.app, each.name))
        for replica in each.replicas
        if replica.state != "STOPPING" and replica.id not in staying and not after.partial
    }


def _of_head(probe: HeadProbed) -> Iterator[Symptom]:
    if probe.failure:
        yield Symptom("head", probe.failure)
    yield from (Symptom("demand", tuple(each.resources.items())) for each in probe.demands or ())


def _of_apps(probe: HeadProbed, now: datetime) -> Iterator[Symptom]:
    for name, app in probe.serve.apps.items() if probe.serve else ():
        messages = (app.message, *(each.message for each in app.deployments.values()))
        failed = app.status in ("DEPLOY_FAILED", "UNHEALTHY") or any("Traceback" in each for each in messages)
        if failed or (app.status != "RUNNING" and app.deployed_at and now - app.deployed_at > SLOW_START):
            yield Symptom("app", (name, app.status))


def _of_requests(view: View, cluster: RayCluster) -> Iterator[Symptom]:
    if not (latest := view.latest(RequestsProbed).get(cluster.uid)):
        return
    period = latest.answer.period
    figures = figures_of([period])
    for each in period.deployments:
        if each.errors:
            yield Symptom("exceptions", (each.app, each.deployment), Need.SERVE_LOGS)
    if figures.failed:
        yield Symptom("requests", need=Need.EVERYTHING if figures.failed_share >= MANY_FAILURES else Need.SERVE_LOGS)


def _of_jobs(view: View, cluster: RayCluster, now: datetime) -> Iterator[Symptom]:
    """A job that fails is not among them: its poller asks for an inspection before anyone learns of the failure."""
    for uid in view.objects.jobs_on(cluster):
        probe = view.job_probes.get(uid)
        if probe and probe.answer.state and probe.answer.state.status == "PENDING" and now - probe.at > SLOW_START:
            yield Symptom("job", probe.answer.job_id)


def _of_incidents(view: View, cluster: RayCluster) -> Iterator[Symptom]:
    owners = {each.uid for each in view.objects.owner_chain(cluster)} | view.objects.jobs_on(cluster)
    for uid in owners:
        for incident in view.history.incidents.get(uid, {}).values():
            if incident.severity != "info":
                yield Symptom("incident", incident.id)


def _is_unready(pod: Pod, now: datetime) -> bool:
    return bool(pod.ray and not pod.ray.ready and pod.ray.running_since and now - pod.ray.running_since > SLOW_START)


def _surplus_workers(cluster: RayCluster, pods: list[Pod], now: datetime) -> Iterator[Pod]:
    """Those that the autoscaler would have removed by now, had they been idle."""
    usual = nested.integer(cluster.spec.autoscaler_options, "idleTimeoutSeconds", default=IDLE_TIMEOUT_SECONDS)
    for group in cluster.spec.groups if cluster.spec.autoscaling else ():
        limit = nested.integer(group, "idleTimeoutSeconds", default=usual) + IDLE_SLACK_SECONDS
        workers = [pod for pod in pods if pod.is_worker and pod.group == group.name]
        for pod in workers if len(workers) > group.min_replicas * group.hosts else ():
            if pod.ray and pod.ray.running_since and (now - pod.ray.running_since).total_seconds() > limit:
                yield pod
