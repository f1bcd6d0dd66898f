"""The evidence about one failed attempt of a job. `blame` draws the conclusion from it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Self

from rayledger_core.causes import submitters
from rayledger_core.causes.error_classes import (
    exception_type,
    final_error,
    mentions,
)
from rayledger_core.causes.pod_settings import Group, groups_of
from rayledger_core.ray.resources import driver_resources
from rayledger_core.state import RayCluster, RayObject, View
from rayledger_core.state.history.records import Inspection, JobFailure, Reported, TerminationRecord
from rayledger_core.state.history.terminations import EFFECT_WINDOW
from rayledger_proto.inspections import DeadActor, FailedTasks
from rayledger_proto.jobs import JobState

_EXIT = re.compile(r"entrypoint command failed with exit code (-?\d+)")
NODE_LOST = r"NodeDied|its node (has died|was terminated)|LocalRayletDied|missing too many heartbeats"
# Ray's exceptions for work that was lost with a node or a process, as opposed to code that raised by itself.
LOST_WORK = (
    rf"{NODE_LOST}|WorkerCrashed|Object(Lost|Reconstruction|FetchTimedOut)|OwnerDied|ActorDied|RayActorError"
    r"|ActorUnavailable|The (actor|worker) died unexpectedly|supervisor actor died|connection error code 2"
)
# Libraries raise these in place of the error of a task or actor.
WRAPPERS = ("TuneError", "TrainingFailedError", "WorkerGroupError", "ControllerError", "RayTaskError", "")


@dataclass(frozen=True)
class FailedAttempt:
    """All that is known of it."""

    failure: JobFailure
    state: JobState | None = None
    """What Ray last reported of it."""
    groups: Sequence[Group] = ()
    """Of its cluster, the head first."""
    driver_on_head: bool = True
    inspection: Inspection = field(default_factory=Inspection)
    submitter_log: str = ""
    submitter_oom_killed: bool = False

    @classmethod
    def of(cls, view: View, job: RayObject, failure: JobFailure) -> Self:
        objects, spec, last = view.objects, job.job_spec, view.history.of(job.uid).job
        holder = (objects.cluster_of(job) if spec.selected_cluster else None) or job
        # A cluster's inspections are kept with its owner, since a job's own cluster is soon gone.
        cluster = objects.named(RayCluster, job.namespace, failure.cluster)
        keeper = (objects.parent(cluster, RayObject) or cluster) if cluster else job
        return cls(
            failure,
            last.state if last and (last.job_id, last.cluster) == (failure.job_id, failure.cluster) else None,
            groups_of(holder.cluster_spec, holder.ref.kind) if holder.cluster_spec else (),
            driver_on_head=not driver_resources(spec),
            inspection=view.history.of(keeper.uid).inspection(failure.cluster),
            submitter_log=submitters.last_error(view, job),
            submitter_oom_killed=submitters.was_oom_killed(view, job),
        )

    @cached_property
    def message(self) -> str:
        return (self.state.message if self.state and self.state.status == "FAILED" else "") or self.failure.message

    @cached_property
    def error(self) -> str:
        return final_error(self.message)

    @property
    def exit_code(self) -> int | None:
        exited = _EXIT.search(self.message)
        return int(exited[1]) if exited else self.state.exit_code if self.state else None

    @property
    def ended(self) -> datetime:
        return (self.state.ended_at if self.state else None) or self.failure.at

    @property
    def never_ran(self) -> bool:
        """Whether its entrypoint is known not to have started."""
        status = self.state.status if self.state else self.failure.job_status
        if status == "FAILED":
            return mentions(r"runtime_env setup failed|actor (could not be scheduled|failed to start)", self.message)
        waited = self.failure.reason == "SubmissionFailed" or self.failure.reason.endswith("DeadlineExceeded")
        return status in ("", "PENDING") and waited and not self.lost_head

    @property
    def lost_head(self) -> TerminationRecord | None:
        """A head that restarted before the job began took nothing with it."""
        began = self.state.started_at if self.state else None
        ends = (end for end in self.failure.terminations if end.head and (began is None or end.at >= began))
        return next((end for end in ends if end.was_ready or self.failure.head_lost), None)

    @property
    def lost_pods(self) -> list[TerminationRecord]:
        """Those whose end came just before the job's, the head first."""
        workers = [end for end in self.failure.terminations if not end.head and self._is_recent(end.at)]
        return [*filter(None, [self.lost_head]), *sorted(workers, key=lambda end: end.reason != "OOMKilled")]

    @property
    def disrupted_worker(self) -> TerminationRecord | None:
        """One that was just evicted, preempted or lost with its node. A plain deletion may be a scale-down."""
        ended = (end for end in self.lost_pods if not end.head and end.how != "exited")
        return next((end for end in ended if end.reason or end.node_fault), None)

    @cached_property
    def lost_work(self) -> Reported[FailedTasks] | Reported[DeadActor] | None:
        """The task or actor that failed last before the job did, if the job's own error may stand for its error."""
        if exception_type(self.error) not in WRAPPERS and not mentions(LOST_WORK, self.error):
            return None
        found: list[tuple[datetime, Reported[FailedTasks] | Reported[DeadActor]]] = [
            *((each.item.failed_at or each.at, each) for each in self.inspection.failed_tasks),
            *((each.item.died_at or each.at, each) for each in self.inspection.dead_actors),
        ]
        # The driver's end takes its tasks and actors along, and those are effects.
        causes = [
            (at, each)
            for at, each in found
            if self._is_recent(at) and each.item.error and not mentions("its owner has died", each.item.error)
        ]
        return max(causes, key=lambda each: each[0])[1] if causes and exception_type(self.error) else None

    @property
    def workers_last_words(self) -> list[str]:
        excerpts = (each for each in self.inspection.excerpts if each.item.process == "worker")
        return [each.item.text for each in excerpts if self._is_recent(each.item.logged_at or each.at)]

    @property
    def crashed_task(self) -> str:
        died = (each for each in self.inspection.failed_tasks if each.item.error_type == "WORKER_DIED")
        return next((each.item.name for each in died if self._is_recent(each.item.failed_at or each.at)), "")

    @property
    def driver_groups(self) -> Sequence[Group]:
        return self.groups[:1] if self.driver_on_head else self.groups

    @property
    def error_groups(self) -> Sequence[Group]:
        """Where the error may have been raised. The log's tail may be too short to show that a task raised it."""
        from_the_top = "Traceback (most recent call last)" in self.message
        remote = mentions(r"RayTaskError|raised in its creation task", self.message)
        return self.driver_groups if from_the_top and not remote else self.groups

    def _is_recent(self, at: datetime) -> bool:
        """On a reused cluster, what came before this attempt's start belongs to the last one."""
        if self.state and self.state.started_at and at < self.state.started_at.replace(microsecond=0):
            return False
        return self.ended - EFFECT_WINDOW <= at <= max(self.ended, self.failure.at)
