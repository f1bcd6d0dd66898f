"""RayCronJobs that do not start their jobs."""

import re
from datetime import datetime

from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import OwnerContext
from rayledger_core.diagnosis.cron_runs import describe_schedule, is_refused, paused_by
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind, Inconclusive
from rayledger_core.diagnosis.kube_events import events_about
from rayledger_core.diagnosis.text import kubectl
from rayledger_core.kube.text import brief, sentence, utc
from rayledger_core.planners.cron_job import RUN_LANE
from rayledger_core.state.add_ons import why_unseen
from rayledger_core.state.cron_runs import Runs
from rayledger_proto.incidents import Claim

RUN_OVERDUE = IncidentKind(
    "RunOverdue", severities=("warning",), may_quote_logs=False, ends_with_its_signs=True, for_cron_jobs=True
)

REFUSED_SECONDS = 30
OVERDUE_SECONDS = 120


@RUN_OVERDUE.owner_rule(priority=245)
def run_overdue(owner: OwnerContext) -> Findings:
    if not (cron_job := owner.cron_job) or not owner.wanted or paused_by(owner):
        return
    tick = Runs.of(owner.view.objects, cron_job).next_tick
    # InvalidSpec says so. What only rayledger cannot run does not stop KubeRay.
    invalid = is_refused(owner) if owner.managed else any(each.level == "invalid" for each in cron_job.problems)
    if tick and not invalid and owner.timer.passed(tick, 0):
        yield from _of_rayledger(owner, tick) if owner.managed else _of_kuberay(owner, tick)


def _of_rayledger(owner: OwnerContext, tick: datetime) -> Findings:
    """It starts a run as soon as it can, so a late one is no fault unless something prevents it."""
    failure = owner.view.reconcile_state(owner.obj).failures.get(RUN_LANE)
    if unseen := why_unseen(owner.view, owner.ref.namespace, "RayJob"):
        cause = seen(sentence(f"rayledger cannot see RayJobs there: {brief(unseen)}"))
        yield _finding(owner, tick, cause, "Install the RayJob CRD, and give rayledger its rights on RayJobs.")
    elif failure and failure.error and failure.count - failure.stale > 1 and failure.at >= tick:
        if owner.overdue(RUN_OVERDUE.name, "", tick, REFUSED_SECONDS):
            # Each run has another name, which must not update the incident.
            error = re.sub(rf"{re.escape(owner.name)}-[0-9]{{8,}}", f"{owner.name}-*", failure.error)
            cause = seen(sentence(f"Its RayJob could not be created: {brief(error)}"), owner.obj)
            freeing = "Delete finished jobs, or raise the quota." if "quota" in error else ""
            remedy = f"{freeing or 'Correct what the message names.'} rayledger retries by itself."
            yield _finding(owner, tick, cause, remedy)
    else:
        yield Inconclusive(RUN_OVERDUE)


def _of_kuberay(owner: OwnerContext, tick: datetime) -> Findings:
    changed = owner.history.schedule_changed
    # After a resume, or while it works through missed ticks, an old tick has only just become due.
    since = max(tick, changed.at) if changed and not owner.timer.one_shot else tick
    if owner.blocker or not owner.overdue(RUN_OVERDUE.name, "", since, OVERDUE_SECONDS):
        return
    if refused := events_about(owner.view, owner.obj, "InvalidRayCronJobSpec", since=tick):
        cause = seen(sentence(f"KubeRay refuses the spec: {brief(refused[0].message)}"), refused[0])
        yield _finding(owner, tick, cause, "Correct that field.")
        return
    if owner.obj.status.get("lastScheduleTime"):
        cause = inferred("KubeRay is down, or its request to create the RayJob is refused, which it only logs.")
        remedy = "Read the operator's log for this RayCronJob, and check the namespace's quota on RayJobs."
    else:
        cause = inferred("It has never run, and KubeRay ignores RayCronJobs unless their feature gate is on.")
        remedy = "Start KubeRay with --feature-gates=RayCronJob=true. If it has that, read its log."
    yield _finding(owner, tick, cause, f"{remedy} KubeRay will then start every run that was missed, all at once.")


def _finding(owner: OwnerContext, tick: datetime, cause: Claim, remedy: str) -> Finding:
    assert owner.cron_job
    return Finding(
        kind=RUN_OVERDUE,
        since=tick,
        summary=f"The run of {utc(tick)} has not started.",
        impact=(
            seen(f"No job has started since, although the schedule is {describe_schedule(owner.cron_job)}.", owner.obj),
        ),
        cause=(cause,),
        remedy=remedy,
        command=kubectl("describe", owner.ref),
        affected=(owner.ref,),
    )
