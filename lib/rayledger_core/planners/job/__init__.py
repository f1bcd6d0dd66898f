"""The RayJob planner. A job's state is `status.jobDeploymentStatus`, and each step is stored before it is acted on."""

from collections.abc import Callable

from rayledger_core.planners import status_writer
from rayledger_core.planners.job import finished, initializing, running
from rayledger_core.planners.job.context import JobContext
from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.ray import labels
from rayledger_proto.base import Json

STEPS: dict[str, Callable[[JobContext], Json]] = {
    "": initializing.begin,
    "ValidationFailed": initializing.begin,
    "Initializing": initializing.initialize,
    "Waiting": initializing.await_submission,
    "Running": running.follow,
    "Suspending": finished.release,
    "Retrying": finished.release,
    "Suspended": initializing.await_resume,
    "Complete": finished.clean_up,
    "Failed": finished.clean_up,
}
"""Each returns the status fields to set."""


def plan(draft: PlanBuilder) -> None:
    job = draft.owner
    fields: Json = {}
    if job.omitted and "status" not in job.body and not job.deleted_at:
        # Its state is unknown, which must not read as that of a new job.
        draft.check_spec()
        return
    if paused := draft.paused_by():
        draft.report_pause(paused)
        fields = {"message": job.status.get("message") if JobContext.is_over(job) else None}
    elif job.deleted_at:
        finished.let_go(JobContext(draft, valid=True))
        return
    elif labels.JOB_FINALIZER not in job.finalizers:
        draft.set_finalizer(labels.JOB_FINALIZER, present=True, because="its Ray job must be stopped when it goes")
    else:
        run = JobContext(draft, valid=not draft.check_spec())
        if run.state not in STEPS:
            draft.stall("InvalidRayJobStatus", f"status.jobDeploymentStatus is {run.state}, which is not a known state")
        else:
            finished.remove_strays(run)
            fields = run.cluster_status() | STEPS[run.state](run)
    status_writer.write(draft, fields, {})
