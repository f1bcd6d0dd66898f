"""One look at Kubernetes and at Ray, for a plan. It sends nothing but reads."""

import asyncio
from contextlib import suppress

from rayledger.planning.report import PlanReport, report_on
from rayledger.planning.steps import PlanStep
from rayledger_core.engine.dry_run import DryRun
from rayledger_core.ray import names
from rayledger_core.state import RayJob, View
from rayledger_prober.dashboard import DashboardClient, HeadReplaced
from rayledger_prober.jobs.reading import JobTarget, job_target_of, read_job
from rayledger_prober.masker import Maskers
from rayledger_prober.one_shot import PROBE_SECONDS, probe_once
from rayledger_prober.transport import open_transport
from rayledger_proto.base import Ref
from rayledger_proto.jobs import JobProbed
from rayledger_reconciler.leases import holders
from rayledger_runtime.clock import now
from rayledger_runtime.errors import UserError
from rayledger_runtime.kube import ApiError, Kube
from rayledger_runtime.settings import Settings
from rayledger_watcher.one_shot import list_once

NO_CRON = PlanStep(
    "blocker", "rayledger does not run RayCronJobs, so it would start no more jobs", "use a CronJob instead"
)


async def survey(settings: Settings) -> PlanReport:
    settings = settings.model_copy(update={"mode": "manage", "capture_logs": False})
    async with Kube.connect(settings.context) as kube:
        listed = await list_once(kube, settings)
        run = DryRun(now(), settings.policy)
        run.apply(listed)
        run.apply(await probe_once(kube, settings, run.view))
        run.apply(await _ask_about_jobs(kube, settings, run.view))
        report = report_on(run)
        await _add_cron_jobs(kube, settings, report)
        with suppress(ApiError, UserError):
            report.notes += [f"{holder} holds the Lease {lease}." for lease, holder in await holders(kube, settings)]
    return report


async def _ask_about_jobs(kube: Kube, settings: Settings, view: View) -> list[JobProbed]:
    scrubbers = Maskers(settings, view)
    running = (job for job in view.objects.of_kind(RayJob) if job.status.deployment_status == "Running")
    async with open_transport(kube, settings, read_only=True) as route:

        async def ask(subject: JobTarget) -> JobProbed | None:
            head = DashboardClient(subject.target, kube, route, settings, scrubbers[subject.target.cluster.uid], view)
            with suppress(TimeoutError, HeadReplaced):
                async with asyncio.timeout(PROBE_SECONDS):
                    return await read_job(head, subject)
            return None

        answers = await asyncio.gather(*map(ask, filter(None, (job_target_of(view, job) for job in running))))
    return list(filter(None, answers))


async def _add_cron_jobs(kube: Kube, settings: Settings, report: PlanReport) -> None:
    for namespace in settings.namespace or [""]:
        try:
            found = await kube.all("RayCronJob", namespace)
        except ApiError as error:
            if error.status != 404:
                report.notes.append(f"Could not list RayCronJob, which rayledger does not run: {error}")
            return
        for each in found:
            ref = Ref(
                kind="RayCronJob", namespace=names.namespace(each), name=names.of(each), uid=each["metadata"]["uid"]
            )
            report.objects[ref] = [NO_CRON]
