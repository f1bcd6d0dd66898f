"""Follows the record that rayledger keeps on a RayService as its operator. The ledger outlasts what that forgets."""

from datetime import datetime
from typing import Any

from rayledger_core.kube.diffs import Change
from rayledger_core.planners.service.serve_record import ServeRecord
from rayledger_core.ray import labels
from rayledger_core.reports.revisions.known import Known, KnownRevisions, changes_between
from rayledger_core.reports.revisions.records import RevisionReport
from rayledger_core.state.objects import RayCluster, RayService
from rayledger_core.state.revisions import Revision, Revisions
from rayledger_core.state.rollout import BuiltFrom, Rollout
from rayledger_proto.base import Position

PROGRESS = (
    *("phase", "serving_at", "passed_at", "failed_at", "restored_at", "ended_at"),
    *("failure", "error", "rollback_to", "requests"),
)


class RecordedRevisions:
    def __init__(self, known: KnownRevisions) -> None:
        self._known = known
        self._text = ""
        self._edits: dict[int, RayService] = {}
        """The last version of each generation, which has the latest masking key."""
        self._edited_at: dict[int, Position] = {}
        self._by_start: dict[tuple[int, datetime], Known] = {}
        """A record that is lost counts from 1 again, so the number alone does not tell revisions apart."""

    def is_kept(self, kuberay_wrote_at: datetime | None) -> bool:
        """Whether an edit will get its revision from the record, which stays behind when KubeRay takes over."""
        starts = [started_at for _, started_at in self._by_start]
        return bool(starts) and (kuberay_wrote_at is None or kuberay_wrote_at <= max(starts))

    def observe(self, service: RayService) -> None:
        if not service.omitted:
            self._edits[service.generation] = service
            self._edited_at.setdefault(service.generation, service.position)
        text, before = service.annotations.get(labels.REVISIONS, ""), self._text
        self._text = text
        if text != before and (record := Revisions.on(service)).uid == service.uid:
            for revision in record.items:
                known = self._by_start.get((revision.number, revision.started_at)) or self._add(service, revision)
                if revision != known.record:
                    known.record, known.cluster, known.config_id = revision, revision.cluster, revision.config_id
                    known.update(**_progress(revision, known.report))

    def _add(self, service: RayService, revision: Revision) -> Known:
        known = self._known.latest
        if known is None or known.record or not _is_same(known, revision):
            edited_at = None if revision.retry_of else self._edited_at.get(revision.generation)
            seen = {"position": edited_at or service.position, "changes": self._changes(revision)}
            report = RevisionReport.of(revision).model_copy(update=seen)
            if report.changes and not report.retry_of:
                report = report.model_copy(update={"changed": tuple(each.path for each in report.changes)})
            known = self._known.add(report, revision.cluster, revision.config_id)
        for each in self._known.items:
            if each.record is None and each is not known:
                each.update(number=None)
        known.update(number=revision.number, recorded=True)
        self._by_start[revision.number, revision.started_at] = known
        return known

    def _changes(self, revision: Revision) -> tuple[Change, ...] | None:
        previous = self._known.numbered(revision.number - 1)
        if previous and previous.record:
            old = self._edits.get(min(max(previous.record.stored, previous.record.generation), revision.generation))
            if old is not None and (new := self._edits.get(revision.generation)) is not None:
                return changes_between(old, new)
        return () if revision.number == revision.generation == 1 else None

    def follow(self, latest: Known, rollout: Rollout, time: datetime) -> None:
        """Goes by what each cluster says that it was built from and sent."""
        report = latest.report
        wanted = (self._known.numbered(report.rollback_to) if report.failed_at else None) or latest
        for cluster in (*rollout.in_use, *rollout.retiring):
            running = self._known.run_by(cluster.name)
            # What fails while a rollback is under way is still the failed revision's doing.
            if running and (cluster in rollout.retiring or (running is latest and report.phase == "RollingBack")):
                continue
            candidates = filter(None, (wanted, running, *reversed(self._known.items)))
            self._known.assign(cluster.name, _run_by(cluster, list(candidates)) or running, time)


def _is_same(derived: Known, revision: Revision) -> bool:
    return derived.config_id == revision.config_id and derived.cluster.same_but_for_size(revision.cluster)


def _progress(revision: Revision, before: RevisionReport) -> dict[str, Any]:
    now = RevisionReport.of(revision.model_copy(update={"ended_at": revision.ended_at or before.ended_at}))
    fields = {name: getattr(now, name) for name in PROGRESS}
    # One that rayledger took over had been serving before the record began.
    served_before = before.serving_at is not None and before.serving_at < revision.started_at
    return fields | {"serving_at": before.serving_at} if served_before else fields


def _run_by(cluster: RayCluster, candidates: list[Known]) -> Known | None:
    built_from, sent = BuiltFrom.recorded_on(cluster), ServeRecord.on(cluster).last_sent
    same_config = [each for each in candidates if sent is None or sent.config_id == each.config_id]
    same_pods = (each for each in same_config if built_from and built_from.can_become(each.cluster))
    # A rollback in place keeps a group that the failed revision appended.
    fewer_pods = (each for each in same_config if built_from and sent and each.cluster.can_become(built_from))
    return next(same_pods, None) or next(fewer_pods, None)
