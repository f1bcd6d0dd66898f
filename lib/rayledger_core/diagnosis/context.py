"""What a rule can read about one top-level Ray object (an owner), and about each of its clusters."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto
from functools import cached_property

from rayledger_core.diagnosis.timer import Timer
from rayledger_core.ray.idle_termination import IdlePeriod
from rayledger_core.ray.kinds import RAY_KINDS
from rayledger_core.state import (
    HeadProbe,
    KubeObject,
    Pod,
    RayCluster,
    RayJob,
    RayObject,
    RayService,
    Service,
    View,
    idleness,
)
from rayledger_core.state.history.records import Edit, History, Inspection, LogTail, TerminationRecord, Timestamped
from rayledger_core.state.history.terminations import is_down
from rayledger_core.state.objects import RayCronJob
from rayledger_core.state.queues import placed_at
from rayledger_core.state.revisions import Revisions, wanted_apps
from rayledger_core.state.rollout import Rollout
from rayledger_core.state.serve import is_unbuilt, serve_state, serves
from rayledger_proto.base import Ref
from rayledger_proto.incidents import Claim, Incident
from rayledger_proto.policy import Policy
from rayledger_proto.probes import ServeState


@dataclass(frozen=True)
class Outage:
    """A RayService that was serving no longer is."""

    since: datetime
    apps: tuple[str, ...]
    """The apps that are down. It is empty if they run, and only the route to them is broken."""
    impact: tuple[Claim, ...]
    requested: bool = False
    """Whether it follows a new Serve config, and so is expected unless something goes wrong."""


class CausalRole(Enum):
    """How a finding relates to the outage of its service, if there is one."""

    TRIGGER = auto()
    """It began the outage."""
    OBSTACLE = auto()
    """It could keep the service from serving."""
    UNRELATED = auto()


@dataclass
class OwnerContext:
    """A RayService, a RayJob, a RayCluster that belongs to neither, or a RayCronJob without its jobs."""

    view: View
    obj: RayObject
    policy: Policy
    timer: Timer
    shared_incidents: tuple[Incident, ...] = ()
    """The open incidents of the whole installation."""
    blocker: Incident | None = None
    """The shared incident that keeps KubeRay from reconciling this object."""
    outage: Outage | None = None
    """Set by `outages.with_outage`, which works it out from the rest."""

    @property
    def ref(self) -> Ref:
        return self.obj.ref

    @property
    def name(self) -> str:
        return self.obj.name

    @property
    def history(self) -> History:
        return self.view.history.of(self.obj.uid)

    @property
    def open_incidents(self) -> dict[str, Incident]:
        return self.view.history.incidents.get(self.obj.uid, {})

    @property
    def service(self) -> RayService | None:
        return self.obj if isinstance(self.obj, RayService) else None

    @property
    def job(self) -> RayJob | None:
        return self.obj if isinstance(self.obj, RayJob) else None

    @property
    def cron_job(self) -> RayCronJob | None:
        return self.obj if isinstance(self.obj, RayCronJob) else None

    @property
    def is_service(self) -> bool:
        return self.service is not None

    @property
    def managed(self) -> bool:
        """Whether rayledger is the operator, and not KubeRay."""
        return self.policy.mode == "manage"

    @property
    def job_stage(self) -> str:
        """A RayJob's jobDeploymentStatus. It is empty for the other kinds."""
        return self.job.status.deployment_status if self.job else ""

    @property
    def ended(self) -> bool:
        return self.job is not None and self.job.status.finished

    @property
    def wanted(self) -> bool:
        """Whether anything is meant to be running."""
        obj = self.obj
        # Its owner has gone, and the garbage collector will delete it.
        orphaned = obj.owner_uid and isinstance(obj, RayCluster) and obj.creator_kind != "RayCluster"
        namespace = self.view.objects.named("Namespace", "", obj.ref.namespace)
        stopped = obj.deleted_at or obj.spec.suspend or self.idle_suspension or (namespace and namespace.deleted_at)
        return not (stopped or self.ended or orphaned or obj.spec.managed_elsewhere)

    @cached_property
    def idle_suspension(self) -> IdlePeriod | None:
        """It lasts until the planner has removed the annotation, even if a reason to resume is there already."""
        period = idleness.recorded_period(self.obj) if self.managed else None
        return period if period and self.view.objects.head(self.obj) is None else None

    @cached_property
    def rollout(self) -> Rollout | None:
        """Only a RayService has one."""
        return Rollout.of(self.view.objects, self.service) if self.service else None

    @cached_property
    def revisions(self) -> Revisions:
        """Empty unless rayledger is the operator of a RayService."""
        return Revisions.of(self.view.objects, self.service) if self.service and self.managed else Revisions()

    @cached_property
    def wanted_apps(self) -> tuple[str, ...] | None:
        return wanted_apps(self.service) if self.service else None

    @property
    def active_name(self) -> str:
        return self.rollout.active_name if self.rollout else ""

    @property
    def pending_name(self) -> str:
        """The next cluster, by the operator's status. KubeRay names it there even if it cannot create it."""
        name = self.service.status.reported_pending.cluster_name if self.service else ""
        return "" if name == self.active_name else name

    @property
    def serve_service(self) -> Service | None:
        return self.rollout.serve_service if self.rollout else None

    @property
    def endpoint_lost(self) -> Timestamped | None:
        """A service that is resumed starts anew, so what it lost by being suspended does not count."""
        lost, resumed = self.history.endpoint_lost, self.obj.condition("Suspended").last_transition_time
        return None if lost and resumed and lost.at.replace(microsecond=0) <= resumed else lost

    @cached_property
    def all_clusters(self) -> list[RayCluster]:
        """Every RayCluster that it has, including those that are replaced, suspended or being deleted."""
        return [self.obj] if isinstance(self.obj, RayCluster) else self.view.objects.children(self.obj, RayCluster)

    @cached_property
    def clusters(self) -> list[ClusterContext]:
        """The clusters to diagnose: the active one, and then the pending one."""
        rollout = self.rollout
        return [
            ClusterContext(self, each, active=rollout is None or each is rollout.active)
            for each in (rollout.in_use if rollout else self.all_clusters)
            if self.wanted and not each.deleted_at and not each.spec.suspend
        ]

    @property
    def active(self) -> ClusterContext | None:
        return next((cluster for cluster in self.clusters if cluster.active), None)

    @property
    def rolling_out(self) -> bool:
        return self.is_service and len(self.clusters) == 2

    @property
    def traffic_split(self) -> str:
        """During a rollout, where the traffic goes while the new cluster has a share of it. Otherwise empty."""
        rollout = self.rollout
        if not (rollout and rollout.pending and (share := rollout.share(rollout.pending))):
            return ""
        return f"{rollout.pending.name} has {share}% of the traffic"

    def inspection(self, cluster: str) -> Inspection:
        """The last that was seen inside the cluster of that name, even if it is gone. A job may have borrowed it."""
        borrowed = self.view.objects.named("RayCluster", self.ref.namespace, cluster)
        return self.view.history.of(top_owner(self.view, borrowed or self.obj).uid).inspection(cluster)

    def last_edit(self, *parts: str) -> Edit | None:
        """The last edit that changed a spec hash whose name begins with one of `parts`, or with none given, any."""
        edits = reversed(self.history.edits)
        return next((edit for edit in edits if any(part.startswith(parts or "") for part in edit.parts)), None)

    def is_open(self, kind: str, detail: str = "") -> bool:
        return incident_key(kind, self.obj.uid, detail) in self.open_incidents

    def overdue(self, kind: str, detail: str, since: datetime, seconds: float) -> bool:
        """Like `timer.passed`, for a wait that every edit restarts. A restart must not resolve an open incident."""
        return self.is_open(kind, detail) or self.timer.passed(since, seconds)


@dataclass
class ClusterContext:
    """One RayCluster of an owner, with its pods, its history and the last probe of its head."""

    owner: OwnerContext
    obj: RayCluster
    active: bool
    """False for a service's cluster that has yet to take traffic."""

    @property
    def ref(self) -> Ref:
        return self.obj.ref

    @property
    def name(self) -> str:
        return self.obj.name

    @property
    def view(self) -> View:
        return self.owner.view

    @property
    def timer(self) -> Timer:
        return self.owner.timer

    @property
    def outage(self) -> Outage | None:
        return self.owner.outage if self.active else None

    @cached_property
    def history(self) -> History:
        return self.view.history.of(self.obj.uid)

    @cached_property
    def pods(self) -> list[Pod]:
        """The pods that are not being deleted, the head first."""
        pods = (pod for pod in self.view.objects.pods(self.obj) if not pod.deleted_at)
        return sorted(pods, key=lambda pod: not pod.is_head)

    @cached_property
    def workers(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.is_worker and not pod.dead]

    @property
    def not_ready_workers(self) -> list[Pod]:
        return [pod for pod in self.workers if not pod.ready]

    @cached_property
    def head(self) -> Pod | None:
        return self.view.objects.head(self.obj)

    @property
    def head_started(self) -> datetime | None:
        return running_since(self.head) if self.head else None

    @cached_property
    def head_up_since(self) -> datetime | None:
        """Since when the head's Ray container has been ready, or None if it is not."""
        head, started = self.head, self.head_started
        if not (head and head.ray and head.ray.ready and started):
            return None
        # Nobody updates the containers' status on a node that has stopped reporting.
        if node_is_lost(self.view, head.node):
            return None
        return max(started, changed_at(head, "Ready")) if head.ready else started

    @property
    def head_terminations(self) -> list[TerminationRecord]:
        return [each for each in self.history.terminations if each.head and each.main]

    @cached_property
    def probe(self) -> HeadProbe | None:
        return self.view.probe(self.obj) if self.head_started else None

    @cached_property
    def inspection(self) -> Inspection:
        """What was seen inside Ray. What an earlier run of the head said of the present is left out."""
        found, head = self.owner.inspection(self.name), self.head
        current = head and self.head_started and found.head_run == (head.uid, head.restarts)
        return found if current else found.past_only()

    @cached_property
    def serve(self) -> ServeState | None:
        """The state of Ray Serve, or None if it is unknown."""
        if not (self.probe and self.owner.service):
            return None
        return serve_state(self.probe.answer, self.owner.service, self.head)

    @property
    def apps_from_status(self) -> bool:
        """Whether `serve` comes from the operator's status, because Ray may not be asked."""
        return self.probe is not None and self.probe.answer.serve is None and self.serve is not None

    @cached_property
    def apps(self) -> tuple[str, ...]:
        """The apps that should run here. During a rollout, the spec names only those of the pending cluster."""
        wanted = self.owner.wanted_apps
        if wanted is not None and not (self.active and self.owner.pending_name):
            return wanted
        served = tuple(sorted(name for name, app in self.history.apps.items() if app.serving_since))
        return served or wanted or ()

    def serves(self, name: str) -> bool:
        """Whether the app could answer a request, going by its replicas."""
        return self.serve is not None and (serves(self.serve.apps.get(name)) or self.serves_old_version(name))

    def serves_old_version(self, name: str) -> bool:
        """Whether the app served until Ray was given code for it that is not built yet, or could not be."""
        record = self.history.apps.get(name)
        unbuilt = self.serve is not None and is_unbuilt(self.serve.apps.get(name))
        return bool(unbuilt and record and record.serving_since and not record.down)

    @property
    def all_serving(self) -> bool:
        return bool(self.apps) and all(map(self.serves, self.apps))

    @property
    def any_serving(self) -> bool:
        return self.serve is not None and any(map(self.serves, self.serve.apps))

    @property
    def role(self) -> CausalRole:
        """The role of a fault in this cluster's pods."""
        return CausalRole.OBSTACLE if self.active else CausalRole.UNRELATED

    def role_of_apps(self, apps: Iterable[str]) -> CausalRole:
        """The role of a fault in these apps. An app that never served is not why others are down."""
        related = self.outage and (set(apps) & set(self.outage.apps) or not self.any_serving)
        return self.role if related else CausalRole.UNRELATED

    def pod(self, end: TerminationRecord) -> Pod | None:
        return next((pod for pod in self.pods if pod.uid == end.pod.uid), None)

    def log_tail(self, end: TerminationRecord) -> LogTail | None:
        return log_tail_of(self.history, end)


def incident_key(kind: str, owner_uid: str, detail: str) -> str:
    return f"{kind}/{owner_uid}/{detail}"


def top_owner(view: View, obj: KubeObject) -> KubeObject:
    """The topmost Ray object that this one belongs to, or else the object itself. A RayCronJob's jobs stand alone."""
    chain = view.objects.owner_chain(obj)
    owners = [each for each in chain if each.ref.kind in RAY_KINDS]
    return next((each for each in owners[::-1] if not isinstance(each, RayCronJob)), owners[0] if owners else obj)


def log_tail_of(history: History, end: TerminationRecord) -> LogTail | None:
    """The log of the run that ended, or else of the container's latest run that left one."""
    container = end.pod.uid, end.container
    ended = [each for each in history.log_tails if (each.pod_uid, each.container) == container and each.finished]
    return max(ended, key=lambda each: (bool(each.log), each.finished == end.at, each.at), default=None)


def node_is_lost(view: View, name: str) -> bool:
    """Whether it is down, or had failed and was then deleted. Its pods stay for up to a minute after that."""
    node = view.objects.named("Node", "", name)
    return is_down(node) if node else name in view.history.nodes and view.covers("Node")


def head_was_replaced(cluster: ClusterContext) -> bool:
    """Inferred without a record of it: the head is newer than the Service that was created once it served."""
    service = cluster.owner.serve_service
    threshold = max(cluster.obj.created + timedelta(seconds=10), service.created if service else cluster.obj.created)
    return cluster.head is not None and cluster.head.created > threshold


def running_since(pod: Pod) -> datetime | None:
    return pod.ray.running_since if pod.ray and not pod.dead else None


def changed_at(obj: KubeObject, condition: str) -> datetime:
    """A pod that has just left a queue has no condition of the kubelet's yet."""
    placed = placed_at(obj) if isinstance(obj, Pod) else None
    return obj.condition(condition).last_transition_time or placed or obj.created
