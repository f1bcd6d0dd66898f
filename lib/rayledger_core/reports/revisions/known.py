"""What is known of the revisions so far, and which of them each cluster has run."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from rayledger_core.kube.diffs import Change
from rayledger_core.ray.keyed_digests import same_key
from rayledger_core.ray.spec_changes import spec_changes, without_digests
from rayledger_core.reports.revisions.records import RevisionReport
from rayledger_core.state.objects import RayService
from rayledger_core.state.revisions import Revision
from rayledger_core.state.rollout import BuiltFrom, Rollout


@dataclass(eq=False)
class Known:
    index: int
    report: RevisionReport
    cluster: BuiltFrom
    config_id: str
    record: Revision | None = None

    def update(self, **fields: Any) -> None:
        self.report = self.report.model_copy(update=fields)

    def end(self, time: datetime) -> None:
        if self.report.ended_at is None:
            phase = {"Progressing": "Superseded", "Analyzing": "Complete", "RollingBack": "Failed"}
            self.update(ended_at=time, phase=phase.get(self.report.phase, self.report.phase))


class Run(NamedTuple):
    """From `since` until the next one, a cluster ran this revision. None once the cluster is gone."""

    since: datetime
    revision: Known | None


class Roles(NamedTuple):
    """The names of the clusters. A reader who may not see the clusters themselves still has the status."""

    active: str
    pending: str

    @staticmethod
    def of(service: RayService, rollout: Rollout) -> "Roles":
        pending = rollout.pending.name if rollout.pending else service.status.reported_pending.cluster_name
        return Roles(rollout.active_name, "" if pending == rollout.active_name else pending)


def changes_between(old: RayService, new: RayService) -> tuple[Change, ...]:
    """Under another masking key every digest differs, which says nothing of the values."""
    if same_key(old.fingerprints, new.fingerprints):
        return tuple(spec_changes(old.spec, new.spec))
    return tuple(spec_changes(without_digests(dict(old.spec)), without_digests(dict(new.spec))))


class KnownRevisions:
    def __init__(self) -> None:
        self.items: list[Known] = []
        """Oldest first."""
        self.runs: defaultdict[str, list[Run]] = defaultdict(list)
        """By the cluster's name."""

    @property
    def latest(self) -> Known | None:
        return self.items[-1] if self.items else None

    def add(self, report: RevisionReport, cluster: BuiltFrom, config_id: str) -> Known:
        if self.latest:
            self.latest.end(report.started_at)
        self.items.append(Known(len(self.items), report, cluster, config_id))
        return self.items[-1]

    def numbered(self, number: int | None) -> Known | None:
        return next((each for each in reversed(self.items) if each.record and each.record.number == number), None)

    def run_by(self, cluster: str) -> Known | None:
        return runs[-1].revision if (runs := self.runs.get(cluster)) else None

    def assign(self, cluster: str, revision: Known | None, since: datetime) -> None:
        if revision is self.run_by(cluster):
            return
        runs = self.runs[cluster]
        # Publishers' clocks differ, and a run must not go backwards.
        runs.append(Run(max(since, runs[-1].since) if runs else since, revision))
        if revision and cluster not in revision.report.clusters:
            revision.update(clusters=(*revision.report.clusters, cluster))
