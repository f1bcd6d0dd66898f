"""A RayJob and what belongs to it, as one decision sees them."""

from datetime import datetime, timedelta
from typing import NamedTuple

from rayledger_core.builders import submitter
from rayledger_core.builders.recipes import SUBMITS_TO
from rayledger_core.planners.job.attempt import ATTEMPT, Attempt
from rayledger_core.planners.plan_builder import PlanBuilder, annotate
from rayledger_core.ray import specs
from rayledger_core.ray.job_spec import JobSpec
from rayledger_core.state import KubeObject, Pod, Termination
from rayledger_core.state.objects import format_time, parse_time
from rayledger_proto.base import Json
from rayledger_proto.jobs import JobProbed

OVER = ("Complete", "Failed")


class Ended(NamedTuple):
    at: datetime
    message: str


class JobContext:
    def __init__(self, draft: PlanBuilder, *, valid: bool) -> None:
        job, objects, kept = draft.owner, draft.view.objects, draft.memory.last_valid
        self.draft, self.job, self.valid = draft, job, valid
        # An invalid edit changes nothing for a job that has begun.
        self.trusted = valid or kept is not None
        """Whether `spec` is a valid one. If not, the job is only followed: no deadline, retry or clean-up is read."""
        self.spec = JobSpec.of(job.body if valid else kept.body if kept else _mode_only(job))
        self.state = specs.string(job.status, "jobDeploymentStatus")
        self.job_id = specs.string(job.status, "jobId")
        self.job_status = specs.string(job.status, "jobStatus")
        self.attempt = Attempt.on(job)
        self.own_clusters = objects.children(job, "RayCluster")
        self.cluster_name = specs.string(job.status, "rayClusterName")
        found = objects.named("RayCluster", job.ref.namespace, self.cluster_name)
        self.cluster = found if found and not found.deleted_at else None
        self.head = objects.head(self.cluster) if self.cluster else None
        named = next((each for each in objects.children(job, "Job") if each.name == job.name), None)
        self.stray_submitter = named if named and self._is_of_an_earlier_attempt(named) else None
        self.submitter = None if self.stray_submitter else named
        probe = draft.view.job_probes.get(job.uid)
        same = probe and (probe.answer.job_id, probe.answer.cluster.name) == (self.job_id, self.cluster_name)
        self.last_probe = probe if same else None
        """Possibly of a head that is gone."""

    def _is_of_an_earlier_attempt(self, submitter: KubeObject) -> bool:
        """One that another operator made does not say, and is taken to be this attempt's."""
        if (cluster_uid := submitter.annotations.get(SUBMITS_TO)) is None:
            return False
        if self.state == "Running":
            return self.cluster is not None and self.cluster.uid != cluster_uid and not self.spec.selected_cluster
        return self.state in ("Suspended", "Initializing")

    @staticmethod
    def is_over(job: KubeObject) -> bool:
        return job.status.get("jobDeploymentStatus") in OVER

    @property
    def answer(self) -> JobProbed | None:
        """What the head that runs now says of the job, if it answers."""
        probe, head = self.last_probe, self.head
        current = probe and head and (probe.answer.head.uid, probe.answer.restarts) == (head.uid, head.restarts)
        return probe.answer if probe and current and not probe.answer.failure else None

    def cluster_status(self) -> Json:
        return {"rayClusterStatus": self.cluster.status} if self.cluster else {}

    def record(self, attempt: Attempt, because: str) -> None:
        self.draft.do(
            annotate(self.job, {ATTEMPT: attempt.model_dump_json()}, lane="attempt", because=because, cas=True)
        )

    def bind(self, cluster: KubeObject, head: Pod, incarnation: str) -> None:
        attempt = Attempt(
            job_uid=self.job.uid,
            cluster=cluster.name,
            cluster_uid=cluster.uid,
            head_uid=head.uid,
            restarts=head.restarts,
            incarnation=incarnation,
            at=self.draft.now,
        )
        self.record(attempt, "the job may be given to this head, and to no other")

    def passed(self, seconds: int) -> bool:
        """Whether a deadline, counted from this attempt's start, is set and has passed."""
        start = parse_time(self.job.status.get("startTime"))
        return bool(seconds and start and self.draft.due(start + timedelta(seconds=seconds)))

    def fail(self, reason: str, message: str) -> Json:
        failed = specs.integer(self.job.status, "failed") + 1
        again = failed <= self.spec.backoff_limit and reason != "DeadlineExceeded"
        fields = {"failed": failed, "reason": reason, "message": message or reason}
        if reason == "HeadLost":
            # Ray will never say so itself, and `RUNNING` would stay there for ever.
            fields["jobStatus"] = "FAILED"
        if again:
            return fields | {"jobDeploymentStatus": "Retrying"}
        return fields | {"jobDeploymentStatus": "Failed", "endTime": format_time(self.draft.now)}

    def submitter_pods(self) -> list[Pod]:
        objects = self.draft.view.objects
        if self.spec.mode == "SidecarMode":
            return [pod for cluster in self.own_clusters for pod in objects.pods(cluster) if pod.is_head]
        pods = objects.children(self.submitter, "Pod") if self.submitter else []
        return sorted((pod for pod in pods if isinstance(pod, Pod)), key=lambda pod: pod.created)

    def submitter_exits(self) -> list[Termination]:
        sidecar = self.spec.mode == "SidecarMode"
        mine = (
            each
            for pod in self.submitter_pods()
            for each in pod.containers
            if (each.name == submitter.NAME if sidecar else each is pod.ray)
        )
        return [each.terminated for each in mine if each.terminated]

    def submitter_ended(self) -> Ended | None:
        """When and how the submitter stopped for good."""
        exits = self.submitter_exits()
        how = f"it exited with {exits[-1].exit_code} ({exits[-1].reason})" if exits else ""
        if self.spec.mode == "SidecarMode":
            return Ended(exits[-1].finished or self.job.created, how) if exits else None
        for type in ("Complete", "Failed"):
            if self.submitter and self.submitter.holds(type):
                condition = self.submitter.condition(type)
                at = parse_time(condition.get("lastTransitionTime")) or self.job.created
                return Ended(at, how or condition.get("message", type))
        return None


def _mode_only(job: KubeObject) -> Json:
    return {"spec": {"submissionMode": job.spec.get("submissionMode")}}
