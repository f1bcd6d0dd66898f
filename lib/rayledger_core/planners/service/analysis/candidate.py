"""The revision that is being judged, on the cluster that is to run it."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.planners.service.analysis.baselines import is_unhealthy
from rayledger_core.planners.service.analysis.past import Past
from rayledger_core.planners.service.serve_record import SentConfig, ServeRecord
from rayledger_core.ray.model.service import INCREMENTAL
from rayledger_core.state import Pod, RayCluster, RayService
from rayledger_core.state.history.records import History, RequestRecord
from rayledger_core.state.history.terminations import is_down
from rayledger_core.state.release_failures import Failure
from rayledger_core.state.revisions import Revision, Revisions
from rayledger_core.state.rollout import Rollout
from rayledger_core.state.serve import is_unbuilt
from rayledger_proto.probes import ServeApp, ServeState
from rayledger_proto.requests import RequestPeriod, RequestsProbed

EXPORT_INTERVAL = timedelta(seconds=10)
"""A period that begins this long after some time holds only requests that ended after it."""


@dataclass(frozen=True)
class Candidate:
    plan: PlanBuilder[RayService]
    rollout: Rollout
    revision: Revision
    cluster: RayCluster

    @cached_property
    def _revisions(self) -> Revisions:
        return Revisions.of(self.plan.objects, self.plan.owner)

    @cached_property
    def past(self) -> Past:
        return Past.before(self.revision.number, self._revisions)

    @cached_property
    def previous(self) -> Revision | None:
        """The one that would take its place."""
        return self._revisions.numbered(self.revision.rollback_to)

    @cached_property
    def is_new_cluster(self) -> bool:
        """Whether the release brought this cluster, and did not only change its Serve config."""
        if self.previous is None or self.cluster is not self.rollout.active:
            return self.cluster is not self.rollout.active
        if self.revision.strategy == INCREMENTAL and self.previous.config_id != self.revision.config_id:
            return True
        return not self.previous.cluster.can_become(self.revision.cluster)

    @cached_property
    def history(self) -> History:
        return self.plan.view.history.of(self.cluster.uid)

    @cached_property
    def old_history(self) -> History:
        """That of the cluster that it replaces, for as long as that is there."""
        others = (each for each in (self.rollout.active, *self.rollout.retiring) if each and each is not self.cluster)
        old = next(others, None) if self.is_new_cluster else None
        return self.plan.view.history.of(old.uid) if old else History()

    @cached_property
    def pods(self) -> list[Pod]:
        return [pod for pod in self.plan.objects.pods(self.cluster) if not pod.deleted_at]

    @cached_property
    def records(self) -> list[RequestRecord]:
        return [each for each in self.service_records if each.cluster == self.cluster.name]

    @property
    def service_records(self) -> list[RequestRecord]:
        return self.plan.view.history.of(self.plan.owner.uid).requests

    def latest_period(self, cluster: RayCluster | None) -> RequestPeriod | None:
        """It holds until now. An idle cluster may have none."""
        probe = self.plan.view.latest(RequestsProbed).get(cluster.uid) if cluster else None
        return probe.answer.period if probe else None

    def has_callers(self, app: str) -> bool:
        period = self.latest_period(self.cluster)
        if period is None:
            return False
        return any(row.app == app for row in period.apps) or any(load.app == app for load in period.deployments)

    @cached_property
    def sent(self) -> SentConfig | None:
        """The last submission, if Ray took it and it was of this revision's config."""
        record = ServeRecord.on(self.cluster)
        both = (each for each in (record.accepted, record.intent) if each)
        return record.accepted if all(each.config_id == self.revision.config_id for each in both) else None

    @cached_property
    def serve(self) -> ServeState | None:
        """What Ray says now, if that is about this revision's config."""
        probe, sent = self.plan.view.probe(self.cluster), self.sent
        serve = probe.answer.serve if probe else None
        if not (probe and serve and sent) or probe.answer.incarnation != sent.incarnation:
            return None
        return None if sent.echoed and serve.config_id != sent.config_id else serve

    @cached_property
    def apps(self) -> dict[str, ServeApp]:
        """Those that Ray lists, and whose failure would be the release's."""
        listed = self.serve.apps if self.serve else {}
        names = (name for name in self.revision.apps if name in listed and name in self.history.apps)
        return {name: listed[name] for name in names if self._is_changed(name) and not self.was_unhealthy(name)}

    def _is_changed(self, app: str) -> bool:
        digest = self.revision.app_digests.get(app)
        if self.is_new_cluster or self.previous is None:
            return True
        if self.previous.config_id == self.revision.config_id:
            return False
        return digest is None or digest != self.previous.app_digests.get(app)

    def was_unhealthy(self, app: str) -> bool:
        """Before the release, or on the old cluster now, which the release has not touched."""
        if app in self.revision.baseline.unhealthy:
            return True
        old = self.old_history.apps.get(app)
        return bool(old and not self.past.is_tainted(old.changed.at, old.changed.at)) and is_unhealthy(
            self.old_history, app
        )

    def took_effect(self, app: str) -> datetime | None:
        """The earliest that its new code or settings can have run. None while Ray has yet to build it."""
        start = self.revision.started_at
        if applied := [at for at in self.history.apps[app].applied if at >= start]:
            # A prober that waits for NATS reports late, and the snapshot that ends such a gap comes after its report.
            return applied[0] if applied[0] > self.plan.view.complete_since else start
        return None if is_unbuilt(self.apps[app]) else start

    @cached_property
    def is_losing_a_node(self) -> bool:
        """Its pods stay for minutes, and only their deletion is recorded."""
        probe, objects = self.plan.view.probe(self.cluster), self.plan.objects
        nodes = (probe.answer.nodes or ()) if probe else ()
        dead = {each.ip for each in nodes if not each.alive} - {each.ip for each in nodes if each.alive}
        running = (pod for pod in self.pods if pod.ray and pod.ray.running_since)
        return any(pod.ip in dead or is_down(objects.named("Node", "", pod.node)) for pod in running)

    def failure(self, reason: str, **facts: object) -> Failure:
        return Failure.model_validate({"reason": reason, "at": self.plan.now, **facts})
