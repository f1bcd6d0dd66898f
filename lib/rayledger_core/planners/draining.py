"""What draining a cluster and draining a worker share: the deadline, and moving kept-alive clients away."""

from collections.abc import Sequence
from datetime import timedelta

from rayledger_core.kube.text import duration
from rayledger_core.planners.plan_builder import PlanBuilder, backoff, duration_annotation, prober_timeout
from rayledger_core.ray import labels
from rayledger_core.ray.requests import is_idle
from rayledger_core.state import Pod, RayCluster, RayObject, RayService, drains
from rayledger_proto.actions import CloseConnections
from rayledger_proto.drains import Drain
from rayledger_proto.requests import RequestsProbed

OF_CLUSTERS = timedelta(minutes=10)
"""Counted from the end of the deletion delay."""
OF_WORKERS = timedelta(minutes=5)
LONGEST = timedelta(days=7)
JOB_PREFIX = "rayledger-close-connections-"


def drain_deadline(service: RayService, default: timedelta = OF_CLUSTERS) -> timedelta:
    """For how long requests may hold up a deletion."""
    asked = duration_annotation(service, labels.DRAIN_DEADLINE)
    return default if asked is None else min(max(asked, timedelta(0)), LONGEST)


def report_deadline(
    plan: PlanBuilder[RayObject], doomed: RayCluster | Pod, limit: timedelta, drain: Drain | None
) -> None:
    message = (
        f"{doomed.name} is deleted at its drain deadline of {duration(limit)}, though {drains.describe(drain)}. "
        f"Requests that are open on it may be cut. {labels.DRAIN_DEADLINE} on the RayService sets the deadline."
    )
    plan.record_event("DrainDeadlineExceeded", message, key=doomed.uid)


def close_connections(
    plan: PlanBuilder[RayObject], cluster: RayCluster, lane: str, seen: Sequence[Drain | None], pods: Sequence[Pod] = ()
) -> None:
    """Has the proxies in those pods, or in all, end their connections. It is done again while requests still arrive.

    A Service decides only where new connections go, so a busy client would otherwise stay until it is cut off.
    """
    head, probe = plan.objects.head(cluster), plan.view.probe(cluster)
    if head is None or probe is None or probe.answer.serve is None:
        return
    last = plan.reconcile_state.ray_actions.get(lane)
    if last is None:
        # The metrics lag, so this does not wait for them to show that a client has stayed.
        wanted = _has_had_requests(plan, cluster) or any(each and each.state == "busy" for each in seen)
    elif last.outcome in ("failed", "unknown", "stale"):
        if last.outcome == "failed" and last.count > 1:
            message = f"Kept-alive clients may stay on {cluster.name} until they are cut off: {last.message}"
            plan.record_event("FailedToCloseConnections", message, key=lane)
        wanted = any(each is None or each.state != "quiet" for each in seen)
        wanted = wanted and plan.is_due(last.at + backoff(last.count, 10, 600))
    else:
        pause = backoff(last.count, 75 if last.outcome else 180, 600)
        wanted = any(each and each.arriving for each in seen) and plan.is_due(last.at + pause)
    if wanted:
        close = CloseConnections(
            lane=lane,
            because="kept-alive clients would stay there",
            cluster=cluster.ref,
            head=head.ref,
            job_id=JOB_PREFIX + plan.name_suffix(lane),
            addresses=tuple(pod.ip for pod in pods),
            expires_at=plan.now + prober_timeout(last),
        )
        plan.do(close)


def _has_had_requests(plan: PlanBuilder[RayObject], cluster: RayCluster) -> bool:
    latest = plan.view.latest(RequestsProbed).get(cluster.uid)
    return latest is not None and (bool(latest.answer.period.unread) or not is_idle(latest.answer.period))
