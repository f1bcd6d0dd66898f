"""The facts that `rayledger why` lists under an object's state."""

from collections.abc import Iterator
from datetime import timedelta

from rayledger_core.diagnosis.certificate_waits import certificate_facts
from rayledger_core.diagnosis.claims import from_status, inferred, seen
from rayledger_core.diagnosis.context import ClusterContext, OwnerContext
from rayledger_core.diagnosis.cron_runs import schedule_facts
from rayledger_core.diagnosis.idle_facts import idle_facts
from rayledger_core.diagnosis.network_policies import network_facts
from rayledger_core.diagnosis.outages import ready_endpoints
from rayledger_core.diagnosis.progress import startup_of
from rayledger_core.diagnosis.provenance import credit_status
from rayledger_core.diagnosis.queue_waits import queue_facts
from rayledger_core.diagnosis.request_facts import request_facts
from rayledger_core.diagnosis.retried_jobs import failed_attempts
from rayledger_core.diagnosis.termination_impact import caused_by_head_loss
from rayledger_core.diagnosis.termination_text import how_it_ended, name_terminated
from rayledger_core.diagnosis.text import name_workers
from rayledger_core.kube.text import clock, counted, duration, sentence
from rayledger_core.state import Pod, RayJob
from rayledger_proto.incidents import Claim
from rayledger_proto.jobs import JobState

APPS_SHOWN = 10


def facts_about(owner: OwnerContext) -> tuple[Claim, ...]:
    obj = owner.obj
    if owner.cron_job:
        return tuple(schedule_facts(owner, owner.cron_job))
    if owner.job and owner.ended and not obj.deleted_at:
        status = owner.job.status
        text = f"The job is {status.deployment_status}, and Ray last had it as {status.job_status or 'unknown'}."
        return (*failed_attempts(owner.job, owner.job.status.failed), from_status(seen(text, obj), obj))
    if not owner.wanted:
        why = "being deleted" if obj.deleted_at else "suspended" if obj.spec.suspend else "not run here any more"
        return (*queue_facts(owner), *idle_facts(owner)) or (seen(f"It is {why}.", obj),)
    facts = [
        *credit_status(owner, owner.outage.impact if owner.outage else ()),
        *queue_facts(owner),
        *_startup_facts(owner),
        *request_facts(owner),
        *idle_facts(owner),
        *(fact for cluster in owner.clusters for fact in _cluster_facts(cluster)),
        *(_job_facts(owner, owner.job) if owner.job else ()),
    ]
    if owner.is_service and owner.active and (endpoints := ready_endpoints(owner)) is not None:
        facts.append(seen(f"The serve Service has {counted(endpoints, 'ready endpoint')}."))
    return tuple(facts) or (seen("It has no cluster yet.", obj),)


def current_job_state(owner: OwnerContext, job: RayJob) -> JobState | None:
    """What Ray last said of this attempt, if the head that said it still runs."""
    probe = owner.view.job_probes.get(job.uid)
    if probe is None or probe.answer.job_id != job.status.job_id:
        return None
    head = owner.view.objects.get(probe.answer.head.uid, Pod)
    return probe.answer.state if head and head.restarts == probe.answer.restarts else None


def _startup_facts(owner: OwnerContext) -> Iterator[Claim]:
    if startup := startup_of(owner):
        limit, since = duration(timedelta(seconds=startup.limit)), clock(startup.since)
        if startup.is_stuck(owner):
            yield inferred(
                f"It is stuck: it has waited for {startup.waits_for} since {since}, over {limit}.", owner.obj
            )
        else:
            yield seen(
                f"It has waited for {startup.waits_for} since {since}, and counts as stuck after {limit}.", owner.obj
            )


def _job_facts(owner: OwnerContext, job: RayJob) -> Iterator[Claim]:
    yield from failed_attempts(job, job.status.failed)
    if state := current_job_state(owner, job):
        yield seen(f"Ray has the job as {state.status}.", owner.view.job_probes[job.uid])
    elif stage := job.status.job_status or job.status.deployment_status:
        yield from_status(seen(f"The job is {stage}.", job), job)


def _cluster_facts(cluster: ClusterContext) -> Iterator[Claim]:
    wanted, ready = cluster.obj.spec.wanted_workers, sum(pod.ready for pod in cluster.workers)
    head = "ready" if cluster.head_up_since else "not ready" if cluster.head else "missing"
    workers = f"{ready} of {counted(wanted, 'worker')} ready" if wanted else "no workers"
    yield seen(f"{'Cluster' if cluster.active else 'New cluster'} {cluster.name}: head {head}, {workers}.", cluster.obj)
    for group in cluster.obj.spec.groups if cluster.obj.spec.autoscaling else ():
        if 0 < group.wanted_replicas == group.min_replicas < group.max_replicas:
            text = f"Group {group.name} is at its minReplicas, {group.min_replicas}, so idle workers stay."
            yield seen(text, cluster.obj)
    if cluster.owner.is_service and cluster.serve is None and cluster.head_started:
        yield seen("Ray has not said how its apps are.", cluster.probe)
    elif cluster.head_started and cluster.probe is None:
        yield seen("Ray has not answered yet.")
    if cluster.probe and cluster.probe.answer.failure:
        yield seen(f"Ray gave no answer when asked ({cluster.probe.answer.failure}).", cluster.probe)
    yield from (*certificate_facts(cluster), *network_facts(cluster))
    for name in cluster.apps[:APPS_SHOWN] if cluster.serve else ():
        text, obj = f'App "{name}" {_app(cluster, name)}.', cluster.owner.obj
        yield from_status(seen(text, obj), obj) if cluster.apps_from_status else seen(text, cluster.probe)
    for last in cluster.head_terminations[-1:]:
        when = f"on {last.at:%Y-%m-%d} at {clock(last.at)}"
        yield seen(sentence(f"{name_terminated(last)} {how_it_ended(cluster, last)} {when}"), last)
        yield from _worker_restarts(cluster)


def _worker_restarts(cluster: ClusterContext) -> Iterator[Claim]:
    """People often notice a worker's restart first, and it can come after the incident is resolved."""
    if restarts := [end for end in cluster.history.terminations if caused_by_head_loss(cluster, end)]:
        names = name_workers(each.pod for each in restarts)
        yield inferred(sentence(f"{names} restarted at {clock(restarts[-1].at)} as an effect of that"), *restarts)


def _app(cluster: ClusterContext, name: str) -> str:
    if cluster.serve is None or (app := cluster.serve.apps.get(name)) is None:
        return "has not been deployed yet"
    if cluster.serves_old_version(name):
        return f"is {app.status}, and Ray has left its old version running"
    running = sum(each.running_replicas for each in app.deployments.values())
    wanted = sum(each.target_replicas for each in app.deployments.values())
    return f"is {app.status}" + (f", with {running} of {counted(wanted, 'replica')}" if wanted else "")
