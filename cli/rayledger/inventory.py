"""Reads Kubernetes and Ray once, for `rayledger plan`. It writes nothing."""

import asyncio
from contextlib import suppress

from rayledger_core.engine.dry_run import DryRun
from rayledger_core.state import RayJob, View
from rayledger_prober.context import open_context
from rayledger_prober.dashboard import DashboardClient, HeadReplaced
from rayledger_prober.jobs.reading import JobTarget, job_target_of, read_job
from rayledger_prober.one_shot import PROBE_SECONDS, probe_once
from rayledger_proto.jobs import JobProbed
from rayledger_query.takeover.plan import TakeoverPlan, plan_takeover
from rayledger_reconciler.leases import holders
from rayledger_runtime.clock import now
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import ApiError, Kube
from rayledger_runtime.settings import Settings
from rayledger_watcher.one_shot import list_once


async def plan_live_cluster(settings: Settings) -> TakeoverPlan:
    settings = settings.model_copy(update={"mode": "manage", "capture_logs": False})
    async with Kube.connect(settings.context) as kube:
        listed = await list_once(kube, settings)
        run = DryRun(now(), settings.policy)
        run.apply(listed)
        run.apply(await probe_once(kube, settings, run.view))
        run.apply(await _probe_jobs(kube, settings, run.view))
        notes = []
        with suppress(ApiError, UserError):
            notes = [f"{holder} holds the Lease {lease}." for lease, holder in await holders(kube, settings)]
    return plan_takeover(run, notes)


async def _probe_jobs(kube: Kube, settings: Settings, view: View) -> list[JobProbed]:
    running = (job for job in view.objects.of_kind(RayJob) if job.status.deployment_status == "Running")
    async with open_context(kube, settings, view, read_only=True) as context:

        async def probe(job: JobTarget) -> JobProbed | None:
            head = DashboardClient(job.head, context)
            with suppress(TimeoutError, HeadReplaced):
                async with asyncio.timeout(PROBE_SECONDS):
                    return await read_job(head, job)
            return None

        answers = await asyncio.gather(*map(probe, filter(None, (job_target_of(view, job) for job in running))))
    return list(filter(None, answers))
