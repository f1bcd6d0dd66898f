"""A RayJob and what belongs to it, as one decision sees them."""

from datetime import datetime, timedelta
from typing import NamedTuple

from rayledger_core.builders import submitter
from rayledger_core.builders.recipes import SUBMITS_TO, submits_to
from rayledger_core.builders.submitter_script import LOST
from rayledger_core.kube.digests import digest
from rayledger_core.planners.job.attempt import ATTEMPT, Attempt
from rayledger_core.planners.plan_builder import PlanBuilder, annotate
from rayledger_core.ray.model import RayManifest
from rayledger_core.ray.model.retries import RetryPolicy, submitter_restarts
from rayledger_core.state import Container, KubeObject, Pod, RayCluster, RayJob, Termination
from rayledger_proto.jobs import JobProbed


class SubmitterEnd(NamedTuple):
    at: datetime
    message: str


class JobContext:
    def __init__(self, plan: PlanBuilder[RayJob], *, valid: bool) -> None:
        job, objects, last_valid = plan.owner, plan.objects, plan.reconcile_state.last_valid
        self.plan, self.job, self.status, self.phase = plan, job, job.status, job.status.deployment_status
        self.valid = valid
        """Whether the job's own spec is valid. Nothing is built from one that is not."""
        self.has_valid_spec = valid or last_valid is not None
        """Whether `spec` is a valid one. If not, the job is only followed: no deadline, retry or clean-up is read."""
        # An invalid edit changes nothing for a job that has begun.
        unknown = {"kind": job.kind, "spec": {"submissionMode": job.spec.mode}}
        self.manifest = RayManifest(job.body if valid else last_valid.body if last_valid else unknown)
        self.spec = self.manifest.job_spec
        self.retry_policy = RetryPolicy.of(self.manifest.body, self.spec)
        self.has_sidecar = self.spec.mode == "SidecarMode"
        self.attempt = Attempt.on(job)
        self.own_clusters = objects.children(job, RayCluster)
        cluster = objects.cluster_of(job)
        self.cluster = cluster if cluster and not cluster.deleted_at else None
        self.head = objects.head(self.cluster) if self.cluster else None
        found = next((each for each in objects.children(job, "Job") if each.name == job.name), None)
        self.stray_submitter = found if found and self._is_of_an_earlier_attempt(found) else None
        self.submitter = None if self.stray_submitter else found
        probe, this_attempt = plan.view.job_probes.get(job.uid), (job.status.job_id, job.status.cluster_name)
        self.last_probe = probe if probe and (probe.answer.job_id, probe.answer.cluster.name) == this_attempt else None
        """Possibly of a head that is gone."""

    def _is_of_an_earlier_attempt(self, submitter: KubeObject) -> bool:
        """One that another operator made does not say, and is taken to be this attempt's."""
        if (made_for := submitter.annotations.get(SUBMITS_TO)) is None:
            return False
        if self.phase == "Running":
            if self.cluster is None or self.spec.selected_cluster:
                return False
            return made_for != submits_to(self.cluster.uid, self.attempt.reused_for if self.attempt else 0)
        return self.phase in ("Suspended", "Initializing")

    @property
    def answer(self) -> JobProbed | None:
        """What the head that runs now says of the job, if it answers."""
        probe, head = self.last_probe, self.head
        current = probe and head and (probe.answer.head.uid, probe.answer.restarts) == (head.uid, head.restarts)
        return probe.answer if probe and current and not probe.answer.failure else None

    @property
    def cluster_spec_digest(self) -> str:
        return digest(self.manifest.cluster_spec)

    def record_attempt(self, attempt: Attempt, because: str) -> None:
        annotations = {ATTEMPT: attempt.text}
        self.plan.do(annotate(self.job, annotations, lane="attempt", because=because, if_unchanged=True))

    def bind_to_head(self, cluster: RayCluster, head: Pod, incarnation: str) -> None:
        reuses = self.retry_policy.reuses_cluster
        attempt = Attempt(
            job_uid=self.job.uid,
            cluster=cluster.name,
            cluster_uid=cluster.uid,
            head_uid=head.uid,
            restarts=head.restarts,
            incarnation=incarnation,
            at=self.plan.now,
            reused_for=self.attempt.reused_for if self.attempt else 0,
            cluster_spec=self.attempt.cluster_spec if self.attempt else self.cluster_spec_digest * reuses,
        )
        self.record_attempt(attempt, "the job may be given to this head, and to no other")

    def deadline_passed(self, seconds: int) -> bool:
        """Counted from this attempt's start. 0 is no deadline."""
        start = self.status.start_time
        return bool(seconds and start and self.plan.is_due(start + timedelta(seconds=seconds)))

    def submitter_pods(self) -> list[Pod]:
        objects = self.plan.objects
        if self.has_sidecar:
            return [pod for cluster in self.own_clusters for pod in objects.pods(cluster) if pod.is_head]
        return sorted(objects.children(self.submitter, Pod), key=lambda pod: pod.created) if self.submitter else []

    def submitter_exits(self) -> list[Termination]:
        """Of a sidecar, only the exit after which it does not run again."""
        if self.has_sidecar:
            return list(filter(None, map(self._last_exit, self.sidecars())))
        return [pod.ray.terminated for pod in self.submitter_pods() if pod.ray and pod.ray.terminated]

    def sidecars(self) -> list[Container]:
        return [each for pod in self.submitter_pods() for each in pod.containers if each.name == submitter.NAME]

    def _last_exit(self, sidecar: Container) -> Termination | None:
        if not sidecar.restarts_alone:
            return sidecar.terminated
        # The kubelet has no limit. One that KubeRay made has no annotation, and gets KubeRay's.
        limit = submitter_restarts(self.manifest.body) or submitter.BACKOFF_LIMIT
        end = sidecar.terminated or (sidecar.last_terminated if sidecar.waiting else None)
        return end if end and (end.exit_code in (0, LOST) or sidecar.restarts >= limit) else None

    def submitter_end(self) -> SubmitterEnd | None:
        """When and how the submitter stopped for good, if it has."""
        exits = self.submitter_exits()
        how = f"it exited with {exits[-1].exit_code} ({exits[-1].reason})" if exits else ""
        if self.has_sidecar:
            return SubmitterEnd(exits[-1].finished or self.job.created, how) if exits else None
        for type in ("Complete", "Failed"):
            if self.submitter and self.submitter.holds(type):
                ended = self.submitter.condition(type)
                return SubmitterEnd(ended.last_transition_time or self.job.created, how or ended.message or type)
        return None
