"""Applies the events of a RayService's family, and reports its revisions and where its traffic went."""

from contextlib import suppress
from datetime import datetime

from rayledger_core.reports.revisions.derived import DerivedRevisions
from rayledger_core.reports.revisions.known import Known, KnownRevisions, Roles
from rayledger_core.reports.revisions.recorded import RecordedRevisions
from rayledger_core.reports.revisions.records import (
    ClusterState,
    RevisionReport,
    RolloutState,
    Served,
    Share,
    TrafficPart,
    TrafficSplit,
)
from rayledger_core.reports.revisions.requests import Period, served_by
from rayledger_core.reports.unreadable import UNREADABLE
from rayledger_core.state.cache import Cache
from rayledger_core.state.coverage import is_only_noticed
from rayledger_core.state.objects import RayService, read
from rayledger_core.state.revisions import is_paused
from rayledger_core.state.rollout import Rollout
from rayledger_proto.base import Position, Ref
from rayledger_proto.envelope import Stored
from rayledger_proto.observations import ObjectObserved
from rayledger_proto.probes import HeadProbed
from rayledger_proto.requests import RequestsProbed

KINDS = ("RayService", "RayCluster", "Service", "HTTPRoute")
"""Those whose versions it reads."""


class RevisionTracker:
    def __init__(self) -> None:
        self.service: RayService | None = None
        """The latest version, or None if it is gone."""
        self.known = KnownRevisions()
        self.splits: list[TrafficSplit] = []
        self._objects = Cache()
        self._recorded = RecordedRevisions(self.known)
        self._derived = DerivedRevisions(self.known, self._objects)
        self._whole: RayService | None = None
        """The latest version that has its spec."""
        self._periods: list[Period] = []

    def apply(self, stored: Stored) -> bool:
        """Returns whether the event may have changed a revision or the shares. Most are about pods."""
        time = stored.event.time
        with suppress(*UNREADABLE):
            match data := stored.event.data:
                case ObjectObserved(change="deleted") if data.ref.kind in KINDS:
                    self.remove(data.ref, time, stored.position)
                case ObjectObserved() if data.ref.kind in KINDS:
                    self._objects.put(obj := read(data, stored.position))
                    if isinstance(obj, RayService):
                        self._observe(obj, data, time)
                    self._follow(time, stored.position)
                case HeadProbed():
                    self._derived.probe(data, stored.position)
                    self._follow(time, stored.position)
                case RequestsProbed() if (period := Period.of(data)).total:
                    self._periods.append(period)
                case _:
                    return False
        return True

    def remove(self, ref: Ref, time: datetime, position: Position) -> None:
        if self._objects.get(ref.uid) is None:
            return
        self._objects.remove(ref.uid)
        if ref.kind == "RayService":
            self.service = None
            if self.known.latest:
                self.known.latest.end(time)
            self._split({}, time, position)
        with suppress(*UNREADABLE):
            self._follow(time, position)
        if ref.kind == "RayCluster":
            self._derived.forget(ref.name)
            self.known.assign(ref.name, None, time)

    def _observe(self, service: RayService, data: ObjectObserved, time: datetime) -> None:
        self.service = service
        self._recorded.observe(service)
        if service.omitted:
            return
        if not self._recorded.is_kept(data.kuberay_wrote_at):
            late = is_only_noticed(data) or (self._whole is None and data.change != "added")
            self._derived.observe(self._whole, service, time, late=late)
        self._whole = service

    def _follow(self, time: datetime, position: Position) -> None:
        if self.service is None or (latest := self.known.latest) is None:
            return
        rollout = Rollout.of(self._objects, self.service)
        if latest.record:
            self._recorded.follow(latest, rollout, time)
        elif not self.service.omitted:
            self._derived.follow(latest, self.service, Roles.of(self.service, rollout), time)
        self._split(rollout.shares, time, position)

    def _split(self, shares: dict[str, int], time: datetime, position: Position) -> None:
        running = {cluster: self.known.run_by(cluster) for cluster in sorted(shares) if shares[cluster]}
        found = (
            TrafficPart(cluster, known.index if known else None, shares[cluster]) for cluster, known in running.items()
        )
        parts = tuple(sorted(found, key=lambda part: -1 if part.revision is None else part.revision))
        if parts != (self.splits[-1].parts if self.splits else ()):
            self.splits.append(TrafficSplit(max(time, self.splits[-1].time) if self.splits else time, position, parts))

    def reports(self) -> list[RevisionReport]:
        """Oldest first."""
        served, shares = served_by(self._periods, self.known.runs), self._shares()
        return [
            each.report.model_copy(update={"requests": _fullest(each, served.get(each)), "shares": shares[each.index]})
            for each in self.known.items
        ]

    def _shares(self) -> list[tuple[Share, ...]]:
        shares: list[tuple[Share, ...]] = [() for _ in self.known.items]
        before: dict[int, int] = {}
        for split in self.splits:
            indexes = {part.revision for part in split.parts if part.revision is not None}
            now = {index: sum(part.percent for part in split.parts if part.revision == index) for index in indexes}
            for index in before.keys() | now.keys():
                if before.get(index) != now.get(index):
                    shares[index] += (Share(time=split.time, percent=now.get(index, 0)),)
            before = now
        return shares

    def rollout(self) -> RolloutState | None:
        """None if the RayService is gone, or its spec has never been seen."""
        if (service := self.service) is None or (latest := self.known.latest) is None:
            return None
        rollout, reconciling = Rollout.of(self._objects, service), service.condition("Reconciling")
        clusters = (
            ClusterState(
                name=each.name,
                role="active" if each is rollout.active else "pending" if each is rollout.pending else "retiring",
                revision=known.report.number if (known := self.known.run_by(each.name)) else None,
                percent=rollout.share(each),
                target_capacity=service.status.report_on(each.name).target_capacity,
            )
            for each in (*rollout.in_use, *rollout.retiring)
        )
        # KubeRay writes no status for an edit that changes nothing else in it.
        acted = latest.record is None and bool(latest.report.clusters or latest.report.failure)
        derived = "" if latest.record else self._derived.waiting_for
        return RolloutState(
            revision=latest.report.number,
            phase=latest.report.phase,
            paused=latest.record is not None and is_paused(service),
            observed=acted or (service.status.observed_generation or 0) >= service.generation,
            waiting_for=reconciling.message if reconciling.status == "True" else derived,
            clusters=tuple(clusters),
        )


def _fullest(known: Known, in_ledger: Served | None) -> Served | None:
    """The record's own counts outlast a ledger that was pruned or lost, but they end when the revision fails."""
    counts = known.report.requests
    if counts and in_ledger and counts.total > in_ledger.total and counts.failed >= in_ledger.failed:
        return in_ledger.model_copy(update={"total": counts.total, "failed": counts.failed, "estimated": False})
    return in_ledger or counts
