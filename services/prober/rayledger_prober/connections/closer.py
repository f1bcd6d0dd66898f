"""Runs the job that closes connections, and reports how it ended. The head's probes go on meanwhile."""

import asyncio
import shlex
from importlib import resources

import structlog

from rayledger_core.kube import nested
from rayledger_core.state import RayCluster
from rayledger_prober.action_queue import HEAD_CHANGED, ActionResult, QueuedAction
from rayledger_prober.context import ProberContext
from rayledger_prober.dashboard import DashboardClient, HeadReplaced
from rayledger_prober.poller import report
from rayledger_prober.targets import target_of
from rayledger_prober.transport import NoAnswer
from rayledger_proto.actions import CloseConnections
from rayledger_runtime.bus import Bus
from rayledger_runtime.service import cancel

log = structlog.get_logger()

DRIVER = resources.files(__package__).joinpath("driver.py").read_text()
JOB_SECONDS = 140
POLL_SECONDS = 2


class ConnectionCloser:
    def __init__(self, context: ProberContext, bus: Bus) -> None:
        self._context, self._bus = context, bus
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, queued: QueuedAction, action: CloseConnections) -> None:
        task = asyncio.create_task(self._carry_out(queued, action))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        await cancel(*self._tasks)

    async def _carry_out(self, queued: QueuedAction, action: CloseConnections) -> None:
        try:
            queued.result = await self._run(queued, action)
        except HeadReplaced:
            queued.result = HEAD_CHANGED
        except NoAnswer as error:
            queued.result = ActionResult("unknown" if error.delivered else "failed", str(error))
        except Exception:
            log.exception("closing connections failed", cluster=action.cluster.name)
            queued.result = ActionResult("unknown", "the prober failed; see its log")
        await report(self._bus, queued)

    async def _run(self, queued: QueuedAction, action: CloseConnections) -> ActionResult:
        view = self._context.view
        cluster = view.objects.get(action.cluster.uid, RayCluster)
        target = target_of(view, cluster) if cluster else None
        if target is None or target.head.uid != action.head.uid:
            return HEAD_CHANGED
        head = DashboardClient(target, self._context)
        if failure := (await head.read()).probe.failure:
            return ActionResult("failed", f"nothing was sent: {failure}")
        if reason_to_drop := queued.reason_to_drop(view):
            return reason_to_drop
        entrypoint = shlex.join(["python", "-c", DRIVER, *action.addresses])
        reply = await head.submit_job({"submission_id": action.job_id, "entrypoint": entrypoint})
        if reply.status != 200:
            return ActionResult("failed", f"Ray answered {reply.status} to the job {action.job_id}")
        for _ in range(JOB_SECONDS // POLL_SECONDS):
            await asyncio.sleep(POLL_SECONDS)
            status = nested.string(await head.job(action.job_id), "status")
            if status == "SUCCEEDED":
                return ActionResult("done")
            if status in ("FAILED", "STOPPED"):
                return ActionResult("failed", f"the Ray job failed; see `ray job logs {action.job_id}`")
        await head.stop_job(action.job_id)
        return ActionResult("failed", f"the Ray job {action.job_id} did not end within {JOB_SECONDS} seconds")
