"""The RayJob planner. A job's state is `status.jobDeploymentStatus`, and each step is stored before it is acted on."""

from collections.abc import Callable

from rayledger_core import labels
from rayledger_core.planners import status
from rayledger_core.planners.draft import Draft
from rayledger_core.planners.job import ending, running, starting
from rayledger_core.planners.job.run import Run
from rayledger_proto.base import Json

STEPS: dict[str, Callable[[Run], Json]] = {
    "": starting.begin,
    "ValidationFailed": starting.begin,
    "Initializing": starting.initialize,
    "Waiting": starting.await_submission,
    "Running": running.follow,
    "Suspending": ending.release,
    "Retrying": ending.release,
    "Suspended": starting.await_resume,
    "Complete": ending.clean_up,
    "Failed": ending.clean_up,
}
"""Each returns the status fields to set."""


def plan(draft: Draft) -> None:
    job = draft.owner
    fields: Json = {}
    if job.omitted and "status" not in job.body and not job.deleted_at:
        # Its state is unknown, which must not read as that of a new job.
        draft.check_spec()
        return
    if paused := draft.paused_by():
        draft.report_pause(paused)
        fields = {"message": job.status.get("message") if Run.is_over(job) else None}
    elif job.deleted_at:
        ending.let_go(Run(draft, valid=True))
        return
    elif labels.JOB_FINALIZER not in job.finalizers:
        draft.set_finalizer(labels.JOB_FINALIZER, present=True, because="its Ray job must be stopped when it goes")
    else:
        run = Run(draft, valid=not draft.check_spec())
        if run.state not in STEPS:
            draft.stall("InvalidRayJobStatus", f"status.jobDeploymentStatus is {run.state}, which is not a known state")
        else:
            ending.remove_strays(run)
            fields = run.cluster_status() | STEPS[run.state](run)
    status.write(draft, fields, {})
