"""An outage that no other rule explains."""

from rayledger_core.diagnoses import casualties, obituaries
from rayledger_core.diagnoses.case import Case, Site
from rayledger_core.diagnoses.findings import Finding, Part, quoted, seen
from rayledger_core.diagnoses.outages import Outage
from rayledger_core.diagnoses.wording import apps, sentence
from rayledger_proto.incidents import Claim

CAUSE_SHOWS = 15
MODEL_LOADS = 1800


def unexplained(case: Case, outage: Outage) -> Finding | None:
    site = case.active
    if not case.timer.watched(outage.since, CAUSE_SHOWS):
        return None
    if outage.requested and not case.timer.passed(outage.since, MODEL_LOADS):
        return None
    # All that is known is an old answer.
    if outage.apps and site and site.head_up_since and site.serve is None:
        return None
    deaths = [each for each in site.history.deaths if casualties.cost_traffic(site, each)] if site else []
    what = f"{apps(outage.apps)} stopped serving" if outage.apps else "the serve Service has no ready endpoint"
    return Finding(
        kind="ServeRegressed",
        part=Part.TRIGGER,
        since=outage.since,
        summary=sentence(f"{what}: cause unknown"),
        cause=(*(obituaries.account(site, deaths[0]) if site and deaths else ()), *_rays_account(site, outage)),
        unknown=("The cause. No known kind of failure fits.",),
        not_allowed=obituaries.missing_log(case.policy, None) if deaths else (),
        remedy="Read what happened just before it, and then the Serve logs in the pods, under /tmp/ray.",
        command=f"rayledger timeline {case.owner.ref} -n {case.owner.ref.namespace} --since 30m",
        affected=tuple(each.pod for each in deaths),
    )


def _rays_account(site: Site | None, outage: Outage) -> tuple[Claim, ...]:
    if site is None or site.serve is None:
        return ()
    listed = [(name, site.serve.apps[name]) for name in outage.apps if name in site.serve.apps][:3]
    return tuple(
        quoted(f'Ray reports app "{name}" as {app.status}', app.message, site.probe)
        if app.message.strip()
        else seen(f'Ray reports app "{name}" as {app.status}.', site.probe)
        for name, app in listed
    )
