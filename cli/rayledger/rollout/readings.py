"""One look at a release: in Kubernetes if rayledger manages the service, and otherwise in the ledger."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from rayledger.rollout.live import NotFound, ServiceState, Unavailable
from rayledger.rollout.progress import (
    SUSPENDED,
    ClusterProgress,
    Progress,
    failure_of,
    progress_of,
    unobserved,
    why_not_serving,
)
from rayledger.rollout.sources import Sources
from rayledger_core.kube.text import brief, some
from rayledger_core.reports.revisions import RevisionReport
from rayledger_core.state import RayService
from rayledger_core.state.release_failures import RequestCounts
from rayledger_query.http_ledger import NoStore
from rayledger_query.lookup import ObjectSelector, find_objects, require_recorded
from rayledger_query.reader import LedgerReader
from rayledger_query.revisions import RevisionFollower, RevisionHistory
from rayledger_query.times import TimeRange
from rayledger_runtime.errors import UserError
from rayledger_runtime.kubeconfig import NoCluster

DELETED = Progress("failed", "Deleted", "it was deleted")
NOT_RECORDED = Progress("pending", "Pending", "waiting for the ledger to record the last edit")


@dataclass(frozen=True)
class Reading:
    progress: Progress
    latest: int = 0
    """The number of the last revision that has begun."""
    failures: Mapping[int, Progress] = field(default_factory=dict)
    """Of each revision that has failed, by its number."""
    history: RevisionHistory | None = None
    """Set if the ledger was read."""


class Readings:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._uid: str | None = None
        self._follower: RevisionFollower | None = None
        self.from_kubernetes = not sources.only_ledger and _has_cluster(sources)

    @property
    def can_change(self) -> bool:
        return self.from_kubernetes or self._sources.reader.live

    def take(self, timeout: float) -> Reading:
        """Raises Unavailable if the next try may do better."""
        sources = self._sources
        if not self.from_kubernetes:
            return self._of_ledger(sources.reader, sources.target, None)
        try:
            state = sources.live.read(timeout)
        except NotFound:
            if self._uid is None:
                raise
            return Reading(DELETED)
        self._uid = self._uid or state.service.uid
        if state.service.uid != self._uid or state.service.deleted_at:
            return Reading(DELETED)
        if state.managed is not False:
            return reading_of(state)
        return self._of_ledger(sources.reader_for_unmanaged(), sources.target_of(sources.live), state.service)

    def _of_ledger(self, opened: LedgerReader, target: ObjectSelector, live: RayService | None) -> Reading:
        # A reader works out only once how current its ledger is.
        reader = LedgerReader(opened.ledger) if opened.live else opened
        try:
            if self._follower is None:
                if live and not _is_recorded(reader, target, live):
                    return Reading(NOT_RECORDED)
                self._follower = RevisionFollower(target)
            history = self._follower.read(reader)
        except NoStore as absence:
            raise Unavailable(absence.problem, exit_code=1) from None
        progress, recorded = _of_history(history), history.service
        if live and (recorded is None or recorded.uid != live.uid or recorded.generation < live.generation):
            progress = NOT_RECORDED
        elif reader.live and history.reliability.is_doubtful and progress.outcome == "succeeded":
            progress = replace(progress, outcome="pending", message="rayledger cannot see all that happens now")
        failures = {each.number: _of_report(each, "") for each in history.revisions if each.failure and each.number}
        latest = (history.revisions[-1].number or 0) if history.revisions else 0
        return Reading(progress, latest, failures, history=history)


def _has_cluster(sources: Sources) -> bool:
    """With no cluster configured, a store may still answer."""
    try:
        return bool(sources.live)
    except UserError as error:
        if not (sources.server or isinstance(error, NoCluster)):
            raise
        try:
            return not sources.reader
        except NoStore:
            raise error from None


def _is_recorded(reader: LedgerReader, target: ObjectSelector, live: RayService) -> bool:
    """A new object takes a moment to reach the ledger. One in a namespace that is not watched never does."""
    require_recorded(reader, TimeRange(), target.namespaces)
    try:
        return any(each.uid == live.uid for each in find_objects(reader, target))
    except NoStore:
        raise
    except UserError:
        return False


def reading_of(state: ServiceState) -> Reading:
    record = state.revisions
    failures = {each.number: found for each in record.items if (found := failure_of(each, state.service))}
    latest = record.latest.number if record.latest else 0
    return Reading(progress_of(state), latest, failures)


def _of_history(history: RevisionHistory) -> Progress:
    service, rollout = history.service, history.rollout
    if service is None or service.deleted_at:
        return DELETED
    latest = history.revisions[-1] if history.revisions else None
    if latest and latest.recorded:
        return progress_of(ServiceState(service))
    if latest is None or rollout is None or not rollout.observed:
        found = unobserved(service)
    elif service.spec.suspend:
        found = SUSPENDED
    else:
        found = _of_report(latest, rollout.waiting_for)
        if found.outcome == "succeeded" and (trouble := why_not_serving(service)):
            found = replace(found, outcome="pending", phase="Waiting", message=trouble)
    clusters = rollout.clusters if rollout else ()
    in_use = [
        ClusterProgress(each.name, each.role, each.percent, each.target_capacity)
        for each in clusters
        if each.role != "retiring"
    ]
    old = some(each.name for each in clusters if each.role == "retiring")
    return replace(found, clusters=tuple(in_use), draining=old and f"the operator has yet to delete {old}")


def _of_report(report: RevisionReport, waiting_for: str) -> Progress:
    served = report.requests
    requests = RequestCounts(total=served.total, failed=served.failed) if served else None
    if report.failure:
        return Progress("failed", report.phase, report.failure, report.number, brief(report.error), requests)
    if report.phase == "Complete":
        return Progress("succeeded", report.phase, "", report.number, requests=requests)
    return Progress("pending", report.phase, waiting_for, report.number, requests=requests)
