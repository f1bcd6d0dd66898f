"""Drains and deletes the clusters that a service no longer needs. Nothing here keeps one from serving again."""

from datetime import datetime, timedelta

from rayledger_core.kube.text import clock
from rayledger_core.kube.timestamps import format_time, parse_time
from rayledger_core.planners import draining
from rayledger_core.planners.plan_builder import PlanBuilder, Reason, annotate
from rayledger_core.planners.service.serve_record import ServeRecord
from rayledger_core.ray import labels
from rayledger_core.state import RayCluster, RayService, View, drains
from rayledger_core.state.release_failures import REQUESTS_HANG
from rayledger_core.state.revisions import ROLLBACK_WINDOW, Revision, Revisions, rolls_back_by_itself
from rayledger_core.state.rollout import BuiltFrom, Rollout
from rayledger_core.state.serve import FAILED
from rayledger_proto.drains import Drain


def retire(plan: PlanBuilder[RayService], rollout: Rollout) -> None:
    """Every time follows from an annotation of the cluster, so a restart neither resets nor shortens it."""
    service = plan.owner
    for cluster in rollout.retiring:
        retire_at = parse_time(cluster.annotations.get(labels.RETIRE_AT))
        sender = drains.sender_to(plan.objects, service, rollout, cluster)
        if not sender and not _may_have_served(service, cluster, rollout):
            _delete(plan, cluster, "it is no longer wanted, and has never served")
            continue
        if retire_at is None:
            # Rounded up, since the annotation holds whole seconds.
            delay = timedelta(seconds=max(0, service.spec.deletion_delay_seconds) + 1)
            annotations = {labels.RETIRE_AT: format_time(plan.now + delay)}
            plan.do(annotate(cluster, annotations, lane=_lane(cluster), because="another cluster has taken its place"))
            continue
        drain = drains.of_cluster(plan.view, cluster)
        if rollout.active and not sender and draining.drain_deadline(service):
            draining.close_connections(plan, cluster, f"close/{cluster.name}/{format_time(retire_at)}", [drain])
        if not plan.is_due(retire_at):
            _report(plan, "DeletionDelay", f"{cluster.name} is kept until {clock(retire_at)}, for its deletion delay")
        elif sender:
            plan.wait("RetirementHeld", f"{cluster.name} is kept while {sender.ref} sends requests to it")
        elif rollout.active and not rollout.ready_endpoints:
            plan.wait("RetirementHeld", f"{cluster.name} is kept until {rollout.active.name} has an endpoint")
        else:
            _delete_once_drained(plan, cluster, retire_at, drain)


def _delete_once_drained(
    plan: PlanBuilder[RayService], cluster: RayCluster, retire_at: datetime, drain: Drain | None
) -> None:
    revisions, limit = Revisions.of(plan.objects, plan.owner), draining.drain_deadline(plan.owner)
    revision = next((each for each in reversed(revisions.items) if _runs(cluster, each)), None)
    if _cannot_answer(plan.view, cluster) and not (drain and drain.open and _may_run_requests(plan.view, cluster)):
        _delete(plan, cluster, "it was replaced, and can answer no request")
    elif judged := _stands_by_for(plan, cluster, revisions):
        _report(plan, "KeptForRollback", f"{cluster.name} is kept until revision {judged.number} has passed")
    elif drain and drain.state == "quiet" and not _is_waking(plan.view, cluster):
        _delete(plan, cluster, "it was replaced, its deletion delay has run, and no request is open on it")
    elif revision and revision.failure and revision.failure.reason == REQUESTS_HANG:
        if drain and drain.open:
            message = f"{cluster.name} is not drained, since the requests of revision {revision.number} hang"
            plan.record_event("DrainSkipped", f"{message}; {drains.describe(drain)}", key=cluster.uid)
        _delete(plan, cluster, f"revision {revision.number} failed, and its requests hang")
    elif plan.is_due(retire_at + limit):
        if limit or (drain and drain.open):
            draining.report_deadline(plan, cluster, limit, drain)
        _delete(plan, cluster, "it was replaced, and its drain deadline has passed")
    else:
        quiet, unread = drain and drain.state == "quiet", drain is None or drain.state == "unread"
        left = "a deployment is starting for a request that may wait" if quiet else drains.describe(drain)
        message = f"{cluster.name} is kept until {clock(retire_at + limit)} at the latest: {left}"
        _report(plan, "RequestsUnknown" if unread else "WaitingForRequests", message)


def _lane(cluster: RayCluster) -> str:
    return f"retire/{cluster.name}"


def _delete(plan: PlanBuilder[RayService], cluster: RayCluster, because: str) -> None:
    plan.delete([cluster], lane=_lane(cluster), noun="RayCluster", because=because)


def _report(plan: PlanBuilder[RayService], reason: str, message: str) -> None:
    plan.drains.append(Reason(reason, message))


def _may_have_served(service: RayService, cluster: RayCluster, rollout: Rollout) -> bool:
    """The traffic may have come and gone while we were away. One that was given up is newer than the active one."""
    marked = any(key in cluster.annotations for key in (labels.PROMOTED_AT, labels.RETIRE_AT, labels.TRAFFIC))
    reported = service.status.reported_active.cluster_name == cluster.name
    superseded = rollout.active is not None and cluster.created < rollout.active.created
    return marked or reported or superseded or labels.BUILT_FROM not in cluster.annotations


def _runs(cluster: RayCluster, revision: Revision) -> bool:
    built_from, sent = BuiltFrom.recorded_on(cluster), ServeRecord.on(cluster).last_sent
    return bool(
        built_from and sent and built_from.can_become(revision.cluster) and sent.config_id == revision.config_id
    )


def _stands_by_for(plan: PlanBuilder[RayService], cluster: RayCluster, revisions: Revisions) -> Revision | None:
    """The revision that is still being judged, if this cluster would take the traffic back from it."""
    latest = revisions.latest
    if not (latest and latest.serving_at and latest.phase == "Analyzing" and rolls_back_by_itself(plan.owner)):
        return None
    good = revisions.numbered(latest.rollback_to)
    watched_since = max(latest.serving_at, plan.view.complete_since)
    return latest if good and _runs(cluster, good) and not plan.is_due(watched_since + ROLLBACK_WINDOW) else None


def _cannot_answer(view: View, cluster: RayCluster) -> bool:
    """Whether Ray has lost or given up all its replicas or, where Ray does not say, no pod is ready."""
    probe = view.probe(cluster)
    if probe is None or (serve := probe.answer.serve) is None:
        return not any(pod.ready for pod in view.objects.pods(cluster))
    if not serve.apps:
        return not serve.proxies
    # An app that is being built lists no deployments, and may yet have the replicas of its last build.
    return all(
        app.deployments
        and all(each.status in FAILED and not each.running_replicas for each in app.deployments.values())
        for app in serve.apps.values()
    )


def _may_run_requests(view: View, cluster: RayCluster) -> bool:
    """Replicas go on with their requests while the head is away. If it answers, it has said that there are none."""
    probe = view.probe(cluster)
    running = any(pod.ray and pod.ray.running_since for pod in view.objects.pods(cluster))
    return running and (probe is None or probe.answer.serve is None)


def _is_waking(view: View, cluster: RayCluster) -> bool:
    """Ray 2.61 stops showing a request that has long waited for a deployment's first replica."""
    probe = view.probe(cluster)
    apps = probe.answer.serve.apps.values() if probe and probe.answer.serve else ()
    return any(
        each.status == "UPSCALING" and not each.running_replicas for app in apps for each in app.deployments.values()
    )
