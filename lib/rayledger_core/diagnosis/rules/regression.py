"""An outage that no other rule explains."""

from rayledger_core.diagnosis import termination_impact, termination_text
from rayledger_core.diagnosis.context import ClusterContext, OwnerContext
from rayledger_core.diagnosis.findings import CausalRole, Finding, quoted, seen
from rayledger_core.diagnosis.outages import Outage
from rayledger_core.diagnosis.text import apps, sentence
from rayledger_proto.incidents import Claim

CAUSE_SHOWS = 15
MODEL_LOADS = 1800


def unexplained(case: OwnerContext, outage: Outage) -> Finding | None:
    site = case.active
    if not case.timer.watched(outage.since, CAUSE_SHOWS):
        return None
    if outage.requested and not case.timer.passed(outage.since, MODEL_LOADS):
        return None
    # All that is known is an old answer.
    if outage.apps and site and site.head_up_since and site.serve is None:
        return None
    deaths = [each for each in site.history.terminations if termination_impact.cost_traffic(site, each)] if site else []
    what = f"{apps(outage.apps)} stopped serving" if outage.apps else "the serve Service has no ready endpoint"
    return Finding(
        kind="ServeRegressed",
        part=CausalRole.TRIGGER,
        since=outage.since,
        summary=sentence(f"{what}: cause unknown"),
        cause=(*(termination_text.account(site, deaths[0]) if site and deaths else ()), *_rays_account(site, outage)),
        unknown=("The cause. No known kind of failure fits.",),
        not_allowed=termination_text.missing_log(case.policy, None) if deaths else (),
        remedy="Read what happened just before it, and then the Serve logs in the pods, under /tmp/ray.",
        command=f"rayledger timeline {case.owner.ref} -n {case.owner.ref.namespace} --since 30m",
        affected=tuple(each.pod for each in deaths),
    )


def _rays_account(site: ClusterContext | None, outage: Outage) -> tuple[Claim, ...]:
    if site is None or site.serve is None:
        return ()
    listed = [(name, site.serve.apps[name]) for name in outage.apps if name in site.serve.apps][:3]
    return tuple(
        quoted(f'Ray reports app "{name}" as {app.status}', app.message, site.probe)
        if app.message.strip()
        else seen(f'Ray reports app "{name}" as {app.status}.', site.probe)
        for name, app in listed
    )
