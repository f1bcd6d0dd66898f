"""Submits or stops a job, having read that this is still called for."""

from collections.abc import Callable

from rayledger_core.ray import job_spec, specs
from rayledger_prober.action_queue import HEAD_CHANGED, QueuedAction, Result
from rayledger_prober.dashboard import DashboardClient
from rayledger_prober.jobs.reading import JobTarget, read_job
from rayledger_prober.ray_errors import job_is_invalid
from rayledger_prober.transport import NoAnswer
from rayledger_proto.actions import SubmitJob
from rayledger_runtime.clock import now
from rayledger_runtime.kube import ApiError, Reply


async def carry_out(head: DashboardClient, subject: JobTarget, order: QueuedAction, term: Callable[[], str]) -> Result:
    """Raises Replaced if the head restarts before anything is sent."""
    try:
        probed = await read_job(head, subject)
        if probed.failure:
            return Result("failed", f"nothing was sent: {probed.failure}")
        if not isinstance(action := order.action, SubmitJob):
            return order.obstacle(term(), now()) or await _result(await head.stop_job(subject.job_id), head)
        if probed.incarnation != action.incarnation:
            return HEAD_CHANGED
        if probed.state:
            return Result("done", "Ray knows the job already, so nothing was sent")
        job = await head.kube.get("RayJob", subject.job.namespace, subject.job.name) or {}
        live = [specs.at(job, "metadata", "uid"), specs.at(job, "metadata", "generation")]
        live += [specs.at(job, "status", "jobId"), specs.at(job, "status", "jobDeploymentStatus")]
        if live != [subject.job.uid, action.generation, action.job_id, "Running"]:
            return Result("stale", "the RayJob has changed")
        if obstacle := order.obstacle(term(), now()):
            return obstacle
        head.scrubber.learn(job)
        order.result = Result("unknown", "the head went away before it answered")
        return await _result(await head.submit_job(job_spec.submission(job, action.job_id)), head)
    except NoAnswer as error:
        return Result("unknown" if error.delivered else "failed", str(error))
    except ApiError as error:
        return Result("failed", f"nothing was sent: {head.scrubber.short(str(error), 300)}")


async def _result(reply: Reply, head: DashboardClient) -> Result:
    # Ray refuses a known id, which is what makes a second try harmless.
    if reply.status == 200 or b"already exists" in reply.body:
        return Result("done")
    last_line = (reply.body.decode(errors="replace").strip().splitlines() or [""])[-1]
    message = f"Ray answered {reply.status}: {await head.fit(lambda: last_line)}"
    return Result("rejected" if job_is_invalid(reply) else "failed" if reply.status < 500 else "unknown", message)
