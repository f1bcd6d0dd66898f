"""How far a RayService's latest release has come, and whether there is anything left to wait for."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from rayledger.rollout.live import ServiceState
from rayledger_core.kube.text import brief
from rayledger_core.ray import labels
from rayledger_core.state import RayService
from rayledger_core.state.release_failures import RequestCounts
from rayledger_core.state.revisions import ROLLED_BACK, Revision, is_asked, is_paused

Outcome = Literal["pending", "succeeded", "failed"]
ROLLBACK_FAILED = "RollbackFailed"


@dataclass(frozen=True)
class ClusterProgress:
    name: str
    role: Literal["active", "pending"]
    traffic_percent: int | None = None
    capacity_percent: int | None = None


@dataclass(frozen=True)
class Progress:
    outcome: Outcome
    phase: str
    message: str
    """What it waits for, or why it failed."""
    revision: int | None = None
    """None until the spec's revision has begun."""
    error: str = ""
    """Ray's own words."""
    requests: RequestCounts | None = None
    clusters: tuple[ClusterProgress, ...] = ()
    draining: str = ""
    """What the old clusters are kept for. Empty if none is left."""
    may_fail_until: datetime | None = None


SUSPENDED = Progress("failed", "Suspended", "it is suspended")


def progress_of(state: ServiceState) -> Progress:
    """For a service that rayledger manages, or that no operator has taken up yet."""
    service, latest = state.service, state.revisions.latest
    if not state.observed:
        found = unobserved(service)
    elif service.spec.suspend:
        found = SUSPENDED
    elif latest and latest.is_spec_of(service) and not _is_being_retried(service, latest):
        found = failure_of(latest, service) or _of_revision(service, latest)
    else:
        found = _not_begun(service)
    return replace(found, clusters=_clusters_of(service), draining=_message_of(service, "Draining"))


def unobserved(service: RayService) -> Progress:
    return Progress("pending", "Pending", f"waiting for the operator to see generation {service.generation}")


def _is_being_retried(service: RayService, latest: Revision) -> bool:
    return latest.failure is not None and is_asked(service, labels.RETRY, latest)


def _not_begun(service: RayService) -> Progress:
    if stall := _stall(service):
        return stall
    if service.annotations.get(labels.PAUSED) == "true":
        return Progress("pending", "Paused", f"the edit waits while the service has the annotation {labels.PAUSED}")
    if is_paused(service):
        return Progress("pending", "Paused", "the edit waits for `rayledger rollout resume`")
    return Progress("pending", "Pending", _message_of(service, "Reconciling") or "waiting for the release to begin")


def failure_of(revision: Revision, service: RayService) -> Progress | None:
    if (failure := revision.failure) is None:
        return None
    stalled, back = service.condition("Stalled"), f"revision {revision.rollback_to}"
    # After a canary, the last good revision serves before it has all the traffic back.
    on_its_way = not revision.ended_at and service.status.reported_pending.traffic_routed_percent
    phase = "RollingBack" if on_its_way else revision.phase
    if phase == "RolledBack":
        sequel = f"; {back} serves again"
    elif revision.ended_at:
        sequel = ""
    else:
        sequel = f"; {stalled.message if stalled.reason == ROLLBACK_FAILED else f'going back to {back}'}"
    message = f"{failure.summary}{sequel}"
    return Progress("failed", phase, message, revision.number, brief(failure.error), revision.requests)


def _of_revision(service: RayService, revision: Revision) -> Progress:
    known = Progress(
        "pending", revision.phase, _message_of(service, "Reconciling"), revision.number, requests=revision.requests
    )
    if stall := _stall(service):
        return replace(stall, revision=revision.number, requests=revision.requests)
    if revision.phase != "Complete":
        held = is_paused(service) and revision.serving_at is None
        return replace(known, phase="Paused") if held else known
    if trouble := why_not_serving(service):
        return replace(known, phase="Waiting", message=known.message or trouble)
    can_fail = revision.serving_at and revision.may_fail(revision.serving_at)
    until = revision.window_ends_at if can_fail else None
    return replace(known, outcome="succeeded", message="", may_fail_until=until)


def _stall(service: RayService) -> Progress | None:
    """The record of revisions is written before the status, which may still tell of an earlier rollback."""
    stalled = service.condition("Stalled")
    if not service.holds("Stalled") or stalled.reason in (ROLLED_BACK, ROLLBACK_FAILED):
        return None
    return Progress("failed", "Stalled", f"{stalled.reason}: {stalled.message}")


def _message_of(service: RayService, condition: str) -> str:
    return service.condition(condition).message if service.holds(condition) else ""


def why_not_serving(service: RayService) -> str:
    """An old CRD drops the conditions, so only one that is there counts."""
    for condition in map(service.condition, ("AppsRunning", "Ready")):
        if condition and condition.status != "True":
            return condition.message or f"{condition.type} is {condition.status} ({condition.reason})"
    pending = service.status.reported_pending.cluster_name
    return f"{pending} does not have all the traffic yet" if pending else ""


def _clusters_of(service: RayService) -> tuple[ClusterProgress, ...]:
    active, pending = service.status.reported_active, service.status.reported_pending
    found = []
    if active.cluster_name:
        share = 100 if active.traffic_routed_percent is None else active.traffic_routed_percent
        found.append(ClusterProgress(active.cluster_name, "active", share, active.target_capacity))
    if pending.cluster_name:
        share = pending.traffic_routed_percent or 0
        found.append(ClusterProgress(pending.cluster_name, "pending", share, pending.target_capacity))
    return tuple(found)
