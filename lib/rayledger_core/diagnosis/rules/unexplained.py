"""Something is stuck or broken, and no named kind fits. `root_cause` asks for this finding when it has no other.

It says only what the symptom is. `reasoning.deepening` adds the suspects.
"""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from rayledger_core.diagnosis.anomalies import Concern, Symptom, Weight
from rayledger_core.diagnosis.claims import seen
from rayledger_core.diagnosis.context import ClusterContext, OwnerContext, changed_at, running_since
from rayledger_core.diagnosis.findings import Finding, IncidentKind, Inconclusive
from rayledger_core.diagnosis.progress import DEPLOY_SECONDS, STUCK_SECONDS, startup_of
from rayledger_core.diagnosis.queue_waits import after_queue, waits_of
from rayledger_core.diagnosis.reasoning.in_ray import absent_from_ray
from rayledger_core.diagnosis.reasoning.walk import CLOCK_SLACK, anomalies_of, is_complaint, walk
from rayledger_core.diagnosis.rules.rollbacks import RELEASE_ROLLED_BACK
from rayledger_core.diagnosis.termination_impact import independent_terminations, series_of
from rayledger_core.diagnosis.text import name_apps, name_workers, timeline_command
from rayledger_core.kube.text import clock, sentence
from rayledger_core.kube.timestamps import EPOCH
from rayledger_core.state import KubeObject, RayService
from rayledger_core.state.history.terminations import EFFECT_WINDOW
from rayledger_core.state.revisions import is_paused
from rayledger_proto.base import Ref

UNEXPLAINED = IncidentKind("Unexplained", severities=("warning",), last_resort=True)


SUSPICIOUS_SECONDS = 45
"""After this long, a wait counts as stuck if a fault is seen that could account for it."""
SHORT_STEP_SECONDS = 90
"""For a step that takes seconds when all is well."""
QUIET_SECONDS = 300
"""For how long a crash keeps the incident open."""
JOB_END_SECONDS = 20
"""A death that ends its job within this time is reported as the job's failure."""
_OF_THE_PLATFORM = ("WORKER_DIED", "OUT_OF_MEMORY", "RUNTIME_ENV", "UNSCHEDULABLE", "OBJECT_", "OUT_OF_DISK")


class _Trouble(NamedTuple):
    what: str
    since: datetime
    concern: Concern
    patience: float = 0
    """How long it may last in ordinary life."""
    affected: tuple[Ref, ...] = ()
    needs_a_fault: bool = False
    """Whether it may last any time in ordinary life."""


def unexplained_trouble(owner: OwnerContext) -> Finding | Inconclusive | None:
    if not owner.wanted or owner.blocker:
        return None
    # Each snapshot makes Ray's state unknown for a moment.
    if owner.is_open(UNEXPLAINED.name) and any(each.head_up_since and not each.probe for each in owner.clusters):
        return Inconclusive(UNEXPLAINED)
    newest_first: list[ClusterContext | None] = [*owner.clusters[::-1]]
    for cluster in newest_first or [None]:
        for trouble in _apart_from_queues(owner, _of_cluster(cluster) if cluster else _without_cluster(owner)):
            if _is_overdue(owner, cluster, trouble) and not _has_other_incident(owner):
                return Finding(
                    kind=UNEXPLAINED,
                    concern=trouble.concern,
                    since=trouble.since,
                    summary=f"{sentence(trouble.what)} The cause is not certain.",
                    impact=(seen(f"That has been so since {clock(trouble.since)}.", cluster.obj if cluster else None),),
                    cause=(),
                    unknown=("The cause. No known kind of failure fits, so the suspects are only what was abnormal.",),
                    remedy="Check the suspects in order, and then read the timeline.",
                    command=timeline_command(owner.ref, "--since 30m"),
                    affected=(*([cluster.ref] if cluster else ()), owner.ref, *trouble.affected),
                )
    return None


def _apart_from_queues(owner: OwnerContext, troubles: Iterator[_Trouble]) -> Iterator[_Trouble]:
    """Pods that wait in a queue are no trouble, and neither are the apps and the work that wait for them."""
    waits, left = waits_of(owner), after_queue(owner, EPOCH)
    queued = {pod.ref for _, wait in waits for pod in wait.pods}
    for trouble in troubles:
        if trouble.concern is Concern.ANY or not (trouble.patience or trouble.needs_a_fault):
            yield trouble
        elif trouble.affected:
            if queued.isdisjoint(trouble.affected):
                yield trouble
        elif not waits:
            yield trouble._replace(since=max(trouble.since, left))


def _has_other_incident(owner: OwnerContext) -> bool:
    """Whether one is open although its signs have gone, or has only just ended."""
    edit = owner.last_edit()
    own = (each for each in owner.open_incidents.values() if not (edit and edit.at > each.opened_at))
    shared = (each for each in owner.shared_incidents if each.owner.kind == "Node" and owner.ref in each.affected)
    unrelated = (UNEXPLAINED.name, RELEASE_ROLLED_BACK.name)
    if any(each.severity != "info" and each.kind not in unrelated for each in (*own, *shared)):
        owner.timer.look_again_in(SUSPICIOUS_SECONDS)
        return True
    return not (owner.is_open(UNEXPLAINED.name) or owner.timer.passed(_last_recovery(owner), SUSPICIOUS_SECONDS))


def _last_recovery(owner: OwnerContext) -> datetime:
    """When the owner's last incident of another kind ended."""
    ended = owner.view.history.recently_resolved.items()
    own = (each.at for key, each in ended if owner.obj.uid in key and not key.startswith(UNEXPLAINED.name))
    return max(own, default=EPOCH)


def _is_recent(owner: OwnerContext, at: datetime) -> bool:
    """Whether a crash still counts. It does not if another incident has dealt with it."""
    return not owner.timer.passed(at, QUIET_SECONDS) and at > _last_recovery(owner)


def _is_overdue(owner: OwnerContext, cluster: ClusterContext | None, trouble: _Trouble) -> bool:
    # A rollout that is only slow has a deadline of its own.
    slow_rollout = owner.rolling_out and cluster and not cluster.active and trouble.patience >= STUCK_SECONDS
    may_last = slow_rollout or trouble.needs_a_fault
    if not may_last and (not trouble.patience or owner.timer.passed(trouble.since, trouble.patience)):
        return True
    if not owner.timer.passed(trouble.since, SUSPICIOUS_SECONDS):
        return False
    if owner.is_open(UNEXPLAINED.name):
        return True
    pods = frozenset(ref.name for ref in trouble.affected)
    symptom = Symptom(trouble.concern, trouble.since, trouble.since - CLOCK_SLACK / 3, pods=pods)
    found = walk(symptom, anomalies_of(owner, cluster)).suspects
    suspects = [each for each in found if Concern.PODS in trouble.concern or not is_complaint(each)]
    # An init container may just be slow, but an error will not go by waiting.
    return any(each.weight is Weight.DECISIVE or (each.weight is Weight.FAULT and each.error) for each in suspects)


def _without_cluster(owner: OwnerContext) -> Iterator[_Trouble]:
    if owner.job and owner.job.spec.selected_cluster:
        yield from _of_job(owner, owner.obj.created, STUCK_SECONDS)
    elif not (owner.all_clusters or owner.active_name) and owner.job_stage in ("", "Initializing"):
        yield _Trouble("it has no cluster", _last_change(owner, owner.obj), Concern.PODS, SHORT_STEP_SECONDS)


def _of_cluster(cluster: ClusterContext) -> Iterator[_Trouble]:
    yield from _of_parts(cluster)
    yield from _of_startup(cluster.owner)


def _of_startup(owner: OwnerContext) -> Iterator[_Trouble]:
    """Whatever `Health` calls stuck has an incident."""
    if (startup := startup_of(owner)) and startup.is_stuck(owner):
        yield _Trouble(f"it still waits for {startup.waits_for}", startup.since, Concern.ANY)


def _of_parts(cluster: ClusterContext) -> Iterator[_Trouble]:
    yield from _of_crashes(cluster)
    yield from _of_head(cluster)
    yield from _of_conditions(cluster.obj)
    if (up := cluster.head_up_since) is None:
        return
    yield from _of_workers(cluster, up)
    if cluster.owner.is_service:
        yield from _of_apps(cluster, up)
    else:
        if all(pod.ready for pod in cluster.pods):
            ready = max(up, *(changed_at(pod, "Ready") for pod in cluster.pods))
            yield from _of_job(cluster.owner, ready, SHORT_STEP_SECONDS)
        yield from _of_waits(cluster)
    yield from _of_deaths(cluster)


def _of_crashes(cluster: ClusterContext) -> Iterator[_Trouble]:
    ends = independent_terminations(cluster) if cluster.history.terminations else []
    for end in [each for each in ends if each.how == "exited" and each.exit_code][-1:]:
        if (edit := cluster.owner.last_edit()) and edit.at > end.at:
            # The edit may have mended it. If not, it will crash again.
            return
        series = series_of(cluster, end)
        # The autoscaler ends idle workers, and a container may need a second try to start.
        counts = len(series) > 1 or (end.main and end.was_ready and not (end.head or cluster.obj.spec.autoscaling))
        if counts and _is_recent(cluster.owner, end.at) and cluster.timer.passed(series[0].at, SUSPICIOUS_SECONDS):
            what = f"container {end.container} of group {end.group} has crashed{' more than once' * (len(series) > 1)}"
            yield _Trouble(what, series[0].at, Concern.PODS, affected=(end.pod,))


def _of_head(cluster: ClusterContext) -> Iterator[_Trouble]:
    head = cluster.head
    if head is None:
        lost = [each.at for each in cluster.head_terminations]
        since = max([_last_change(cluster.owner, cluster.obj), *lost])
        yield _Trouble(f"cluster {cluster.name} has no head pod", since, Concern.PODS, SHORT_STEP_SECONDS)
    elif not head.ready:
        started = running_since(head)
        since = max(started, changed_at(head, "Ready")) if started else max(head.created, changed_at(head, "Ready"))
        what = f"head {head.name} {'runs, but is not ready' if started else 'has not started'}"
        yield _Trouble(what, since, Concern.PODS, SHORT_STEP_SECONDS if started else STUCK_SECONDS, (head.ref,))


def _of_workers(cluster: ClusterContext, up: datetime) -> Iterator[_Trouble]:
    absent = absent_from_ray(cluster)
    for pod in cluster.workers:
        started = running_since(pod)
        # A service's worker is ready only while it holds a replica.
        waits_for_replica = cluster.owner.is_service and all(each.ready or each is pod.ray for each in pod.containers)
        if not started:
            since = max(up, pod.created, changed_at(pod, "Ready"))
            yield _Trouble(f"{name_workers([pod])} has not started", since, Concern.PODS, STUCK_SECONDS, (pod.ref,))
        elif pod.name in absent or not (pod.ready or waits_for_replica):
            what = f"{name_workers([pod])} runs, but {'is not in Ray' if pod.name in absent else 'is not ready'}"
            since = max(up, started, changed_at(pod, "Ready"))
            yield _Trouble(what, since, Concern.PODS, SHORT_STEP_SECONDS, (pod.ref,))


def _of_conditions(obj: KubeObject) -> Iterator[_Trouble]:
    for each in map(obj.condition, ("Stalled", "ReplicaFailure")):
        if each.status == "True" and each.last_transition_time:
            what = f"the operator reports {obj.ref} as {each.type} ({each.reason})"
            yield _Trouble(what, each.last_transition_time, Concern.ANY, SHORT_STEP_SECONDS)


def _last_change(owner: OwnerContext, obj: KubeObject) -> datetime:
    """A wait for the operator begins again with each of these."""
    history = owner.history
    records = filter(None, (*history.edits, history.resumed, history.cluster_lost, history.job_failure))
    transitions = filter(None, (each.last_transition_time for each in obj.conditions))
    started = owner.job.status.start_time if owner.job else None
    return max([obj.created, started or obj.created, *transitions, *(each.at for each in records)])


def _moves_in_its_own_time(service: RayService) -> bool:
    return service.spec.incremental or is_paused(service)


def _of_apps(cluster: ClusterContext, up: datetime) -> Iterator[_Trouble]:
    if cluster.serve is None:
        if cluster.owner.active is None:
            yield _Trouble("the service has not begun to serve", up, Concern.APPS, STUCK_SECONDS)
        return
    records = {name: cluster.history.apps[name] for name in cluster.apps if name in cluster.history.apps}
    if waiting := {name: each.changed.at for name, each in records.items() if each.status != "RUNNING"}:
        patience = DEPLOY_SECONDS if any(each.serving_since for each in records.values()) else STUCK_SECONDS
        what = f"the deployment of {name_apps(sorted(waiting))} has not finished"
        yield _Trouble(what, max(up, min(waiting.values())), Concern.APPS, patience)
    elif cluster.owner.rolling_out and cluster.owner.service and _moves_in_its_own_time(cluster.owner.service):
        return
    elif records and cluster.all_serving and not cluster.active:
        since = max(each.changed.at for each in records.values())
        what = f"the apps of {cluster.name} run, but it has not been given the traffic"
        patience = STUCK_SECONDS if cluster.owner.active else SUSPICIOUS_SECONDS
        yield _Trouble(what, since, Concern.APPS | Concern.PODS, patience)
    elif not records and not cluster.active:
        yield _Trouble(f"Ray runs no app on {cluster.name}", up, Concern.APPS, STUCK_SECONDS)
    if (report := cluster.inspection.serve) and any(each.status == "UNHEALTHY" for each in report.item.proxies):
        yield _Trouble("one of Serve's proxies is unhealthy", max(up, report.at), Concern.SERVE, SHORT_STEP_SECONDS)
    for name, record in records.items():
        if (short := record.under_replicated_since) and not waiting:
            yield _Trouble(f'app "{name}" has fewer replicas than it wants', short.at, Concern.APPS, STUCK_SECONDS)


def _of_job(owner: OwnerContext, ready: datetime, patience: float) -> Iterator[_Trouble]:
    job = owner.job
    if job is None or job.spec.mode == "InteractiveMode" or job.status.job_status not in ("", "PENDING"):
        return
    last = owner.history.job
    if last and last.job_id == job.status.job_id and last.state.status != "PENDING":
        return
    # A job is PENDING while its packages are installed.
    patience = STUCK_SECONDS if job.status.job_status or last else patience
    since = max(ready, job.status.start_time or ready)
    yield _Trouble("the job has not started", since, Concern.WORK | Concern.DASHBOARD, patience)


def _of_deaths(cluster: ClusterContext) -> Iterator[_Trouble]:
    """Tasks raise in ordinary life, and Serve replaces its replicas. Other deaths are worth a warning."""
    inspection, deaths = cluster.inspection, []
    for actor in inspection.dead_actors:
        if actor.item.reason not in ("NODE_DIED", "OWNER_DIED") and "ServeReplica" not in actor.item.class_name:
            deaths.append((actor.item.died_at or actor.at, f"actor {actor.item.class_name} has died"))
    for task in () if cluster.owner.is_service else inspection.failed_tasks:
        # Ray tries a task again when its process dies.
        retried = (task.item.error_type, task.item.count) == ("WORKER_DIED", 1)
        if task.item.error_type.startswith(_OF_THE_PLATFORM) and not retried:
            deaths.append((task.item.failed_at or task.at, f"task {task.item.name} has failed"))
    # What went with a pod is part of that pod's loss.
    ends = [each.at for each in cluster.history.terminations if each.main]
    for at, what in sorted(deaths):
        alone = not any(abs(at - end) < EFFECT_WINDOW for end in ends)
        if alone and _is_recent(cluster.owner, at) and cluster.timer.passed(at, JOB_END_SECONDS):
            yield _Trouble(what, at, Concern.WORKLOAD)


def _of_waits(cluster: ClusterContext) -> Iterator[_Trouble]:
    """Tasks queue for CPUs in ordinary life, and an actor's constructor may be slow."""
    inspection, starts = cluster.inspection, [running_since(pod) for pod in cluster.pods]
    if not all(starts):
        return
    settled = max(filter(None, starts))
    unplaced = cluster.history.demand_since and not cluster.obj.spec.autoscaling
    for actors in inspection.pending_actors:
        what, patience = (
            f"actor {actors.item.class_name} waits to be created",
            SHORT_STEP_SECONDS if unplaced else STUCK_SECONDS,
        )
        yield _Trouble(what, max(settled, actors.at), Concern.WORK, patience)
    for tasks in (each for each in inspection.pending_tasks if "OBJ_STORE" in each.item.state):
        what = f"task {tasks.item.name} waits for room in the object store"
        yield _Trouble(what, max(settled, tasks.at), Concern.WORK, SHORT_STEP_SECONDS)
    for tasks in (each for each in inspection.pending_tasks if each.item.state == "PENDING_NODE_ASSIGNMENT"):
        if not cluster.history.demand_since:
            what = f"task {tasks.item.name} waits to start"
            yield _Trouble(what, max(settled, tasks.at), Concern.WORK, needs_a_fault=True)
    for env in (each for each in inspection.runtime_envs if each.item.state == "creating"):
        yield _Trouble("a runtime environment is still being set up", env.at, Concern.WORK, STUCK_SECONDS)
