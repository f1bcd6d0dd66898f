"""Submits or stops a job, after checking that this is still needed."""

import re

from rayledger_core.kube import nested
from rayledger_core.ray.model import JobSpec, JobStatus
from rayledger_prober.action_queue import HEAD_CHANGED, ActionResult, QueuedAction
from rayledger_prober.dashboard import DashboardClient
from rayledger_prober.jobs.reading import JobTarget, read_job
from rayledger_prober.transport import NoAnswer
from rayledger_proto.actions import SubmitJob
from rayledger_runtime.kube import ApiError, Reply

# The function in which Ray checks a submission, or the exception that its checks raise.
_INVALID_JOB = re.compile(rb"(?m)in (?:parse_and_validate_request|validate_request_type)\b|^TypeError: .*\s*\Z")


async def carry_out(head: DashboardClient, target: JobTarget, queued: QueuedAction) -> ActionResult:
    """Raises Replaced if the head restarts before anything is sent."""
    try:
        probed = await read_job(head, target)
        if probed.failure:
            return ActionResult("failed", f"nothing was sent: {probed.failure}")
        if not isinstance(action := queued.action, SubmitJob):
            return queued.reason_to_drop(head.context.view) or await _result(await head.stop_job(target.job_id), head)
        if probed.incarnation != action.incarnation:
            return HEAD_CHANGED
        if probed.state:
            return ActionResult("done", "Ray knows the job already, so nothing was sent")
        job = await head.kube.get("RayJob", target.job.namespace, target.job.name) or {}
        metadata, status = nested.mapping(job, "metadata"), JobStatus.at(job, "status")
        live = metadata.get("uid"), metadata.get("generation"), status.job_id, status.deployment_status
        if live != (target.job.uid, action.generation, action.job_id, "Running"):
            return ActionResult("stale", "the RayJob has changed")
        if reason_to_drop := queued.reason_to_drop(head.context.view):
            return reason_to_drop
        head.masker.learn(job)
        queued.result = ActionResult("unknown", "the head went away before it answered")
        return await _result(await head.submit_job(JobSpec.at(job, "spec").submission(action.job_id)), head)
    except NoAnswer as error:
        return ActionResult("unknown" if error.delivered else "failed", str(error))
    except ApiError as error:
        return ActionResult("failed", f"nothing was sent: {head.masker.short(str(error), 300)}")


async def _result(reply: Reply, head: DashboardClient) -> ActionResult:
    # Ray refuses an id that it already has, which makes a retry harmless.
    if reply.status == 200 or b"already exists" in reply.body:
        return ActionResult("done")
    last_line = (reply.body.decode(errors="replace").strip().splitlines() or [""])[-1]
    message = f"Ray answered {reply.status}: {await head.mask_line(lambda: last_line)}"
    # A 400 alone may be worth a retry: a proxy can return it, and Ray does for an error on the way to the job agent.
    invalid = reply.status == 400 and _INVALID_JOB.search(reply.body)
    return ActionResult("rejected" if invalid else "failed" if reply.status < 500 else "unknown", message)
