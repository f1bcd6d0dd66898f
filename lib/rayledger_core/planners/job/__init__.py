"""The RayJob planner. A job's phase is `status.jobDeploymentStatus`, and each phase is stored before it is acted on."""

from collections.abc import Callable

from rayledger_core.planners import gangs, status_writer
from rayledger_core.planners.job import failing, finished, initializing, retrying, running, sidecar
from rayledger_core.planners.job.context import JobContext
from rayledger_core.planners.plan_builder import PlanBuilder
from rayledger_core.ray import labels
from rayledger_core.state import RayJob
from rayledger_proto.base import Json

PHASES: dict[str, Callable[[JobContext], Json]] = {
    "": initializing.begin_attempt,
    "ValidationFailed": initializing.begin_attempt,
    "Initializing": initializing.await_cluster,
    "Waiting": initializing.await_job_id,
    "Running": running.reconcile,
    "Suspending": finished.release_cluster,
    "Retrying": retrying.reconcile,
    "Suspended": initializing.await_resume,
    "Complete": finished.clean_up,
    "Failed": finished.clean_up,
}
"""Each plans the actions of its phase, and returns the status fields to set."""


def reconcile(plan: PlanBuilder[RayJob]) -> None:
    job = plan.owner
    if job.omitted and "status" not in job.body and not job.deleted_at:
        # Its phase is unknown, which must not read as that of a new job.
        plan.check_valid()
    elif plan.check_paused():
        status_writer.write(plan, {"message": (job.status.finished and job.status.message) or None}, {})
    elif job.deleted_at:
        finished.finalize(JobContext(plan, valid=True))
    elif labels.JOB_FINALIZER not in job.finalizers:
        plan.add_finalizer(labels.JOB_FINALIZER, "its Ray job must be stopped when it goes")
        status_writer.write(plan, {}, {})
    else:
        status_writer.write(plan, _reconcile_phase(JobContext(plan, valid=plan.check_valid())), {})


def _reconcile_phase(ctx: JobContext) -> Json:
    if ctx.phase not in PHASES:
        ctx.plan.stall("InvalidRayJobStatus", f"status.jobDeploymentStatus is {ctx.phase}, which is not a known state")
        return {}
    finished.delete_strays(ctx)
    gangs.reconcile_job(ctx.plan)
    if ctx.phase in ("Initializing", "Running"):
        sidecar.do_without_restarts(ctx)
    if gangs.was_evicted(ctx.plan, ctx.cluster):
        return failing.SUSPENDING
    return ({"rayClusterStatus": ctx.cluster.status} if ctx.cluster else {}) | PHASES[ctx.phase](ctx)
