"""What a service's clusters are to run. It is what the spec says, unless that has failed or is held back."""

from dataclasses import dataclass, replace

from rayledger_core.planners.service.serve_record import ConfigRef, StoredConfig
from rayledger_core.ray import names
from rayledger_core.state import RayService
from rayledger_core.state.revisions import Revision, Revisions, is_paused
from rayledger_core.state.rollout import BuiltFrom
from rayledger_proto.actions import StoredRevision


@dataclass(frozen=True)
class Desired:
    revision: Revision
    """The latest. If it has failed, the other fields are those of the revision that takes its place."""
    cluster: BuiltFrom
    config: ConfigRef
    cluster_from: StoredRevision | None = None
    """Where the cluster's spec is kept. None if it is the RayService's own."""
    paused: bool = False
    """Whether traffic must stay where it is. A rollback is never paused."""

    @property
    def rolling_back(self) -> bool:
        return self.revision.failure is not None

    @property
    def required(self) -> ConfigRef:
        """What a cluster must run to take the traffic. A rollback waits for no app that was broken before."""
        return self.config.without(self.revision.baseline.unhealthy if self.rolling_back else ())


def desired_of(service: RayService, revisions: Revisions, *, valid: bool) -> Desired | None:
    """None if each cluster is to stay as it is."""
    if (latest := revisions.latest) is None:
        return None
    if valid and latest.is_spec_of(service):
        own = Desired(latest, BuiltFrom.of(service), ConfigRef(config_id=latest.config_id, apps=latest.apps))
    else:
        own = _stored(service, latest)
    if latest.failure and (good := revisions.numbered(latest.rollback_to)):
        back = replace(_stored(service, good), revision=latest)
        # Taking an appended group away would need a new cluster, and the callers cannot wait for one.
        appended = good.cluster.groups != latest.cluster.groups and good.cluster.can_become(latest.cluster)
        # A canary has appended it to its own cluster only.
        appended = appended and not service.spec.incremental
        return replace(own, config=back.config) if appended or own.cluster == back.cluster else back
    if not valid or (own.cluster_from and not latest.stored):
        return None
    return replace(own, paused=is_paused(service))


def stored_config(service: RayService, revision: Revision) -> StoredConfig:
    source = StoredRevision(number=revision.number, secret=names.revision_secret(service.name, revision.slot))
    return StoredConfig(config_id=revision.config_id, apps=revision.apps, revision=source)


def _stored(service: RayService, revision: Revision) -> Desired:
    cluster = revision.cluster.model_copy(update={"annotations": BuiltFrom.passed_on_by(service)})
    config = stored_config(service, revision)
    return Desired(revision, cluster, config, config.revision)
