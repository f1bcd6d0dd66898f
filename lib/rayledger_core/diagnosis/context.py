"""What rules see of one top-level Ray object, and of each cluster that it has."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from rayledger_core.diagnosis import outages
from rayledger_core.diagnosis.findings import CausalRole, Inconclusive
from rayledger_core.diagnosis.incident_tracker import AFFECTED_KEPT, key_of
from rayledger_core.diagnosis.timer import Timer
from rayledger_core.ray import specs
from rayledger_core.state import HeadProbe, KubeObject, Pod, View
from rayledger_core.state.history import roles
from rayledger_core.state.history.records import Edit, History, LogTail, TerminationRecord
from rayledger_core.state.history.terminations import is_down
from rayledger_core.state.objects import parse_time
from rayledger_proto.incidents import Incident
from rayledger_proto.policy import Policy
from rayledger_proto.probes import ServeState


@dataclass
class OwnerContext:
    view: View
    owner: KubeObject
    policy: Policy
    timer: Timer
    shared: tuple[Incident, ...] = ()
    """The open incidents of the whole installation."""

    @property
    def history(self) -> History:
        return self.view.history.of(self.owner.uid)

    @property
    def is_service(self) -> bool:
        return self.owner.ref.kind == "RayService"

    @property
    def managed(self) -> bool:
        return self.policy.mode == "manage"

    @property
    def ended(self) -> bool:
        return self.owner.status.get("jobDeploymentStatus") in ("Complete", "Failed")

    @property
    def wanted(self) -> bool:
        """Whether anything is meant to be running."""
        owner = self.owner
        # Its owner has gone, and the garbage collector will follow.
        disowned = owner.owner_uid and owner.ref.kind == "RayCluster" and specs.creator_kind(owner.body) != "RayCluster"
        namespace = self.view.objects.named("Namespace", "", owner.ref.namespace)
        stopped = owner.deleted_at or owner.spec.get("suspend") or (namespace and namespace.deleted_at)
        return not (stopped or self.ended or disowned or specs.managed_elsewhere(owner.body))

    @cached_property
    def active_name(self) -> str:
        return roles.active_name(self.view, self.owner) if self.is_service else ""

    @cached_property
    def clusters(self) -> list[KubeObject]:
        own = self.owner.ref.kind == "RayCluster"
        return [self.owner] if own else self.view.objects.children(self.owner, "RayCluster")

    @cached_property
    def sites(self) -> list[ClusterContext]:
        """The cluster that serves comes first. One that has been replaced is of no interest."""
        live = [each for each in self.clusters if self.wanted and not each.deleted_at and not each.spec.get("suspend")]
        if not self.is_service:
            return [ClusterContext(self, cluster, active=True) for cluster in live]
        active = [each for each in live if each.name == self.active_name]
        pending = [each for each in live if each.name == roles.pending_name(self.owner) and each not in active]
        if not active and not pending:
            pending = sorted(live, key=lambda each: each.created)[-1:]
        return [ClusterContext(self, cluster, active=cluster in active) for cluster in (*active, *pending)]

    @property
    def active(self) -> ClusterContext | None:
        return next((site for site in self.sites if site.active), None)

    @property
    def rolling_out(self) -> bool:
        return self.is_service and len(self.sites) == 2

    @cached_property
    def outage(self) -> outages.Outage | None:
        return outages.find(self) if self.is_service and self.wanted and self.active_name else None

    @property
    def blocker(self) -> Incident | None:
        """The open incident that keeps KubeRay from looking after this object."""
        blocking = (each for each in self.shared if each.kind in ("OperatorDegraded", "VersionSkew"))
        own = (each for each in blocking if self.owner.ref in each.affected or len(each.affected) == AFFECTED_KEPT)
        return None if self.managed else next((each for each in own if each.kind != "VersionSkew" or each.stuck), None)

    def last_edit(self, *parts: str) -> Edit | None:
        """The last to change a fingerprint that begins with one of these, or any."""
        edits = reversed(self.history.edits)
        return next((edit for edit in edits if any(part.startswith(parts or "") for part in edit.parts)), None)

    def is_open(self, kind: str, detail: str = "") -> bool:
        return key_of(Inconclusive(kind, detail), self.owner.uid) in self.view.history.incidents.get(self.owner.uid, {})

    def overdue(self, kind: str, detail: str, since: datetime, seconds: float) -> bool:
        """For a wait that starts again with every edit, which must not end an incident that is open."""
        return self.is_open(kind, detail) or self.timer.passed(since, seconds)


@dataclass
class ClusterContext:
    case: OwnerContext
    cluster: KubeObject
    active: bool
    """False for a service's cluster that has yet to take traffic."""

    @property
    def view(self) -> View:
        return self.case.view

    @property
    def timer(self) -> Timer:
        return self.case.timer

    @cached_property
    def history(self) -> History:
        return self.view.history.of(self.cluster.uid)

    @cached_property
    def pods(self) -> list[Pod]:
        """Those that are not being deleted, the head first."""
        pods = (pod for pod in self.view.objects.pods(self.cluster) if not pod.deleted_at)
        return sorted(pods, key=lambda pod: not pod.is_head)

    @cached_property
    def workers(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.is_worker and not pod.dead]

    @cached_property
    def head(self) -> Pod | None:
        return self.view.objects.head(self.cluster)

    @property
    def head_started(self) -> datetime | None:
        return running_since(self.head) if self.head else None

    @cached_property
    def head_up_since(self) -> datetime | None:
        """None unless Ray's container in the head is ready."""
        head, started = self.head, self.head_started
        if not (head and head.ray and head.ray.ready and started):
            return None
        # Nobody updates the containers' status on a node that has fallen silent.
        if is_down(self.view.objects.named("Node", "", head.node)):
            return None
        return max(started, changed_at(head, "Ready")) if head.ready else started

    @cached_property
    def probe(self) -> HeadProbe | None:
        return self.view.probe(self.cluster) if self.head_started else None

    @cached_property
    def serve(self) -> ServeState | None:
        """None is unknown."""
        if not (self.probe and self.case.is_service):
            return None
        return roles.serve_state(self.probe.answer, self.case.owner, self.head)

    @cached_property
    def apps(self) -> tuple[str, ...]:
        """Those that should run here. During a rollout the spec speaks only for the new cluster."""
        config = self.case.owner.serve
        if config and not config.error and not (self.active and roles.pending_name(self.case.owner)):
            return config.apps
        served = tuple(sorted(name for name, app in self.history.apps.items() if app.serving_since))
        return served or (config.apps if config else ())

    @property
    def all_serving(self) -> bool:
        serve = self.serve
        return serve is not None and bool(self.apps) and all(roles.serves(serve.apps.get(name)) for name in self.apps)

    @property
    def any_serving(self) -> bool:
        return self.serve is not None and any(map(roles.serves, self.serve.apps.values()))

    @property
    def part(self) -> CausalRole:
        """That of a fault in this cluster's pods."""
        return CausalRole.OBSTACLE if self.active else CausalRole.ASIDE

    def part_of(self, apps: Iterable[str]) -> CausalRole:
        """That of a fault in these apps. One that never served is not why others are down."""
        outage = self.outage
        return self.part if outage and (set(apps) & set(outage.apps) or not self.any_serving) else CausalRole.ASIDE

    @property
    def outage(self) -> outages.Outage | None:
        return self.case.outage if self.active else None

    @property
    def head_deaths(self) -> list[TerminationRecord]:
        return [death for death in self.history.terminations if death.head and death.main]

    def pod(self, death: TerminationRecord) -> Pod | None:
        return next((pod for pod in self.pods if pod.uid == death.pod.uid), None)

    def last_words(self, death: TerminationRecord) -> LogTail | None:
        return last_words(self.history, death)


def last_words(history: History, death: TerminationRecord) -> LogTail | None:
    """Those of that very run, or else of the container's latest run that left any."""
    own = [each for each in history.log_tails if (each.pod_uid, each.container) == (death.pod.uid, death.container)]
    ended = [each for each in own if each.finished]
    return max(ended, key=lambda each: (bool(each.log), each.finished == death.at, each.at), default=None)


def running_since(pod: Pod) -> datetime | None:
    return pod.ray.running_since if pod.ray and not pod.dead else None


def changed_at(obj: KubeObject, condition: str) -> datetime:
    return parse_time(obj.condition(condition).get("lastTransitionTime")) or obj.created
