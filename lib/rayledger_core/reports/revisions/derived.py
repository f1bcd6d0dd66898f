"""Derives revisions where the operator records none: from edits, Serve's states, and where the traffic goes."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from rayledger_core.kube.text import some
from rayledger_core.ray import labels
from rayledger_core.ray.keyed_digests import same_key
from rayledger_core.ray.model.service import ReportedApp
from rayledger_core.reports.revisions.known import Known, KnownRevisions, Roles, changes_between
from rayledger_core.reports.revisions.records import RevisionReport
from rayledger_core.state.cache import Cache
from rayledger_core.state.objects import RayCluster, RayService
from rayledger_core.state.rollout import BuiltFrom
from rayledger_proto.base import Position
from rayledger_proto.probes import HeadProbed, ServeApp, ServeState

BROKEN = ("DEPLOY_FAILED", "UNHEALTHY")


class _Answer(NamedTuple):
    serve: ServeState
    position: Position

    @property
    def deployed_at(self) -> datetime | None:
        return max((app.deployed_at for app in self.serve.apps.values() if app.deployed_at), default=None)


class DerivedRevisions:
    def __init__(self, known: KnownRevisions, objects: Cache) -> None:
        self._known, self._objects = known, objects
        self._answers: dict[str, _Answer] = {}
        """By the cluster's name, while its head answers."""
        self._deployed_before: dict[str, datetime | None] = {}
        """When each cluster had last been sent a config, as of the latest edit."""
        self.waiting_for = ""

    def probe(self, probe: HeadProbed, position: Position) -> None:
        self._answers.pop(probe.cluster.name, None)
        if probe.serve is not None:
            self._answers[probe.cluster.name] = _Answer(probe.serve, position)

    def forget(self, cluster: str) -> None:
        self._answers.pop(cluster, None)

    def observe(self, old: RayService | None, new: RayService, time: datetime, *, late: bool) -> None:
        """`old` is the last version whose spec is known."""
        latest, config_id = self._known.latest, new.serve.config_id if new.serve else ""
        if latest and (old is None or not _is_release(old, new)):
            # The masking key may have changed, and every digest with it.
            latest.cluster, latest.config_id = BuiltFrom.of(new), config_id
            return
        changes = changes_between(old, new) if old else None if new.generation > 1 else ()
        cause = new.annotations.get(labels.CHANGE_CAUSE, "")
        report = RevisionReport(
            number=(latest.report.number or 0) + 1 if latest else 1,
            generation=new.generation,
            position=new.position,
            found=late,
            started_at=time,
            manager=new.manager,
            change_cause=cause,
            changes=changes,
            changed=tuple(each.path for each in changes or ()),
        )
        added = self._known.add(report, BuiltFrom.of(new), config_id)
        self._deployed_before = {cluster: answer.deployed_at for cluster, answer in self._answers.items()}
        if new.serve and new.serve.error:
            added.update(phase="Failed", failed_at=time, failure=f"its Serve config is invalid: {new.serve.error}")

    def follow(self, latest: Known, service: RayService, roles: Roles, time: datetime) -> None:
        self.waiting_for = ""
        if service.serve and service.serve.error:
            return
        cluster = self._target(latest, service, roles)
        running = self._known.run_by(cluster)
        if cluster and (running is None or running.config_id == latest.config_id or self._was_sent(service, cluster)):
            self._known.assign(cluster, latest, time)
        if latest.report.serving_at:
            return
        if not cluster:
            self.waiting_for = "the operator has yet to create a cluster for it"
        elif self._known.run_by(cluster) is not latest:
            self.waiting_for = f"cluster {cluster} is not seen to have the new Serve config"
        else:
            self._judge(latest, service, cluster, time, has_traffic=cluster == roles.active)

    def _target(self, latest: Known, service: RayService, roles: Roles) -> str:
        """The cluster that is to run the latest revision, if there is one yet."""

        def fits(name: str, *, if_new: bool) -> bool:
            running, cluster = self._known.run_by(name), self._objects.named(RayCluster, service.namespace, name)
            built = (running and running.cluster, cluster and BuiltFrom.of(cluster))
            return (if_new and running is None) or any(each and each.can_become(latest.cluster) for each in built)

        if roles.pending and fits(roles.pending, if_new=True):
            return roles.pending
        is_only = not roles.pending and (latest.index == 0 or latest.report.found)
        stays = service.spec.upgrade_strategy == "None"
        return roles.active if stays or fits(roles.active, if_new=is_only) else ""

    def _was_sent(self, service: RayService, cluster: str) -> bool:
        """Whether the cluster was sent a config since the latest edit. Ray dates each one."""
        report = self._known.items[-1].report
        if (answer := self._answers.get(cluster)) is None:
            return (service.status.observed_generation or 0) >= report.generation
        if report.found:
            return report.position is not None and answer.position > report.position
        if answer.deployed_at is None:
            return False
        if cluster in self._deployed_before:
            return self._deployed_before[cluster] != answer.deployed_at
        return answer.deployed_at >= report.started_at

    def _judge(self, latest: Known, service: RayService, cluster: str, time: datetime, *, has_traffic: bool) -> None:
        answer = self._answers.get(cluster)
        apps: Mapping[str, ServeApp | ReportedApp]
        apps = answer.serve.apps if answer else service.status.report_on(cluster).apps
        wanted = service.serve.apps if service.serve else tuple(apps)
        waiting = [name for name in wanted if name not in apps or apps[name].status != "RUNNING"]
        if not waiting and has_traffic:
            latest.update(phase="Complete", serving_at=time, failed_at=None, failure="", error="")
        elif not waiting:
            latest.update(phase="Progressing", failed_at=None, failure="", error="")
            self.waiting_for = f"the traffic has yet to move to cluster {cluster}"
        else:
            self.waiting_for = f"cluster {cluster} does not run its apps yet: {some(waiting)}"
            broken = next((name for name in waiting if name in apps and apps[name].status in BROKEN), None)
            if broken and not latest.report.failed_at:
                failure = f'app "{broken}" is {apps[broken].status}'
                latest.update(phase="Failed", failed_at=time, failure=failure, error=_error(apps[broken]))


def _error(app: ServeApp | ReportedApp) -> str:
    messages = (each.message for each in app.deployments.values() if each.status in BROKEN and each.message)
    return next(messages, app.message)


def _is_release(old: RayService, new: RayService) -> bool:
    """As when rayledger is the operator: a change to the Serve config, or to the cluster's spec apart from its size."""
    if old.generation == new.generation:
        return False
    if old.fingerprints and new.fingerprints and same_key(old.fingerprints, new.fingerprints):
        return old.serve != new.serve or not BuiltFrom.of(old).same_but_for_size(BuiltFrom.of(new))
    paths = (change.path for change in changes_between(old, new))
    return any(
        path.startswith(("serveConfigV2", "rayClusterConfig")) and not path.endswith("].replicas") for path in paths
    )
