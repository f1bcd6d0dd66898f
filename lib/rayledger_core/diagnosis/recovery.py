"""Whether an object works again, once no rule finds the fault that it had.

Signs go for many reasons: a Kubernetes Event expires, a kill grows old, Ray stops answering, a failed config is tried
again. None of those is a recovery.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta

from rayledger_core.diagnosis.claims import seen
from rayledger_core.diagnosis.context import ClusterContext, OwnerContext, running_since
from rayledger_core.diagnosis.cron_runs import later_run
from rayledger_core.diagnosis.findings import Finding
from rayledger_core.diagnosis.global_context import GlobalContext
from rayledger_core.diagnosis.health_facts import current_job_state
from rayledger_core.diagnosis.kinds import kind_of
from rayledger_core.diagnosis.outages import ready_endpoints
from rayledger_core.diagnosis.queue_waits import waits_of
from rayledger_core.diagnosis.request_impact import HARMLESS_SHARE
from rayledger_core.diagnosis.requests import Requests, Window
from rayledger_core.diagnosis.rules.queues import STUCK_IN_QUEUE
from rayledger_core.ray.requests import EXPORT_LAG
from rayledger_core.state import Pod, RayObject
from rayledger_core.state.serve import ACCESS_DENIED
from rayledger_proto.incidents import Claim, Incident

FIRST_ANSWER_SECONDS = 60
"""How long an outage's incident waits for a request to succeed. Failures that go on have an incident by then."""
SAME_MOMENT = timedelta(seconds=5)
NO_EVIDENCE = ""
"""In place of a reason, where Ray says nothing either way."""


@dataclass(frozen=True)
class Doubt:
    claim: Claim | None
    """What does not work yet. None if that is not known, and the incident stays as it was."""
    edited: bool = False
    """Whether the spec has changed since the incident opened, so that what is wrong now may be another fault."""
    about_pods: bool = False


def has_gone(owner: OwnerContext) -> bool:
    """Whether it was deleted, suspended or stopped, so that nothing can show any more that it works."""
    if owner.job and owner.ended and not owner.obj.deleted_at:
        return owner.job.status.job_status == "STOPPED" and owner.job_stage == "Complete"
    return not (owner.wanted or (owner.is_open(STUCK_IN_QUEUE.name) and waits_of(owner)))


def doubt_about(owner: OwnerContext, findings: Sequence[Finding], incident: Incident) -> Doubt | None:
    """`findings` are the faults that the owner has now."""
    if incident.severity == "info" or kind_of(incident).ends_with_its_signs or owner.cron_job:
        return None
    # The end of an outage is itself evidence about the replicas and the route.
    reasons = _of_callers(owner) if incident.severity == "critical" else _of_owner(owner, findings, incident)
    if (reason := next(reasons, None)) is None:
        return None
    edit = owner.last_edit()
    return Doubt(
        _not_yet(reason, owner.obj),
        edited=edit is not None and edit.at > incident.opened_at,
        about_pods=any(any(_of_pods(each, incident, has_other_fault=False)) for each in _clusters(owner, incident)),
    )


def doubt_about_node(context: GlobalContext, incident: Incident) -> Doubt | None:
    """A node's loss is over once the pods that went with it have been replaced."""
    if incident.owner.kind != "Node" or incident.severity != "warning":
        return None
    for obj in filter(None, (context.view.objects.get(ref.uid, RayObject) for ref in incident.affected)):
        for cluster in context.owner(obj).clusters:
            if not all(map(running_since, _successors(cluster, incident))):
                return Doubt(_not_yet("some of the pods that replace those on the node do not run", obj))
    return None


def _not_yet(reason: str, obj: RayObject) -> Claim | None:
    return seen(f"It stays open while {reason}.", obj) if reason else None


def _of_callers(owner: OwnerContext) -> Iterator[str]:
    apps = owner.active.history.apps.values() if owner.active else ()
    back = max((each.until for app in apps for each in app.outages), default=None)
    requests = Requests.of(owner)
    if back is None or not requests.has_traffic or owner.timer.passed(back, FIRST_ANSWER_SECONDS):
        return
    last = requests.since(back).records[-1:]
    figures = Window(last).figures
    usual = requests.usual(back).failed_share
    answered = figures.total and figures.failed_share < HARMLESS_SHARE + usual
    if not (answered and last[0].period.until >= back + EXPORT_LAG):
        yield "requests have not been seen to succeed"


def _of_owner(owner: OwnerContext, findings: Sequence[Finding], incident: Incident) -> Iterator[str]:
    if owner.ended:
        failure = owner.history.job_failure
        if later := later_run(owner):
            yield from [NO_EVIDENCE] * later.failed
        elif owner.job_stage == "Failed" and failure and incident.opened_at <= failure.at:
            yield "the job has failed"
        return
    clusters = _clusters(owner, incident)
    if not (clusters or owner.job):
        yield "it has no cluster"
    for cluster in clusters:
        named = (each for each in findings if each.severity != "info" and not each.kind.last_resort)
        has_other_fault = any(cluster.ref in each.affected for each in named)
        yield from _of_pods(cluster, incident, has_other_fault=has_other_fault)
        if owner.is_service:
            yield from _of_apps(cluster, incident, has_other_fault=has_other_fault)
        elif cluster.history.incarnation and not _answers(cluster):
            yield NO_EVIDENCE
    if owner.job and owner.job_stage not in ("Running", "Waiting"):
        yield "the job has not started"
    elif owner.job and (state := current_job_state(owner, owner.job)) and state.status in ("PENDING", "FAILED"):
        yield f"Ray has the job as {state.status}"


def _clusters(owner: OwnerContext, incident: Incident) -> list[ClusterContext]:
    """A cluster that has been replaced is judged by the one that took its place."""
    return [each for each in owner.clusters if each.ref in incident.affected] or owner.clusters[-1:]


def _answers(cluster: ClusterContext) -> bool:
    return cluster.probe is not None and cluster.probe.answer.failure in (None, *ACCESS_DENIED)


def _of_pods(cluster: ClusterContext, incident: Incident, *, has_other_fault: bool) -> Iterator[str]:
    if cluster.head_up_since is None:
        yield "the head is not ready"
    if waiting := [pod for pod in _successors(cluster, incident) if not _works(cluster, pod)]:
        yield f"a pod of group {min(pod.group for pod in waiting)} is not ready"
    if not has_other_fault and len(cluster.workers) < cluster.obj.spec.wanted_workers:
        yield "the cluster lacks workers"


def _successors(cluster: ClusterContext, incident: Incident) -> list[Pod]:
    """The pods that the incident names, and those of the same group as any that has gone."""
    named = {ref.name for ref in incident.affected if ref.kind == "Pod"}
    gone = named - {pod.name for pod in cluster.pods if not pod.dead}
    groups = {end.group for end in cluster.history.terminations if end.pod.name in gone}
    prefixes = {name.rpartition("-")[0] for name in gone}
    alike = (pod for pod in cluster.pods if not pod.dead)
    return [pod for pod in alike if pod.name in named or pod.group in groups or pod.name.rpartition("-")[0] in prefixes]


def _works(cluster: ClusterContext, pod: Pod) -> bool:
    """A service's worker is ready only while it holds a replica."""
    idle = cluster.owner.is_service and not any(pod.ip in app.ips for app in cluster.history.apps.values())
    return pod.ready or (pod.is_worker and idle and running_since(pod) is not None)


def _of_apps(cluster: ClusterContext, incident: Incident, *, has_other_fault: bool) -> Iterator[str]:
    if cluster.serve is None:
        yield NO_EVIDENCE
        return
    about_pods = any(ref.kind == "Pod" for ref in incident.affected)
    for name in cluster.apps:
        app, record = cluster.serve.apps.get(name), cluster.history.apps.get(name)
        older = record is not None and record.changed.at < (incident.since or incident.opened_at) - SAME_MOMENT
        if cluster.serves(name) and (about_pods or (app and app.status == "RUNNING")):
            continue
        if not (has_other_fault and older):
            yield f'app "{name}" is {app.status if app else "not deployed"}'
    owner = cluster.owner
    if owner.outage and cluster.active:
        yield "the service does not serve"
    elif not owner.active:
        yield "no cluster has been given the traffic"
    elif cluster.active and not has_other_fault and ready_endpoints(owner) == 0:
        yield "the serve Service has no ready endpoint"
