"""Memory ran out, and either the kernel or Ray killed something."""

from datetime import timedelta

from rayledger_core.diagnosis import termination_impact, termination_text
from rayledger_core.diagnosis.context import ClusterContext
from rayledger_core.diagnosis.findings import CausalRole, Finding, Findings, inferred, quoted, seen
from rayledger_core.diagnosis.text import brief, clock, counted, duration, kubectl, sentence, some
from rayledger_core.state.history.records import TerminationRecord
from rayledger_proto.incidents import Claim

KIND = "OutOfMemory"
YOUNG = timedelta(minutes=2)
KILLS_END = 120


def killed_by_the_kernel(site: ClusterContext) -> Findings:
    # Exit code 137 is no proof: a failed liveness probe gives it too.
    killed = (each for each in termination_impact.own_deaths(site) if each.reason == "OOMKilled")
    if not (deaths := [each for each in killed if termination_impact.unsettled(site, each, KIND)]):
        return
    death = max(deaths, key=lambda each: (each.head, each.at))
    run = termination_impact.run_of(site, death)
    repeats = [seen(f"That makes {len(run)} such kills since {clock(run[0].at)}.", *run)] if len(run) > 1 else []
    group = "the head group" if death.head else f"group {death.group}"
    yield Finding(
        kind=KIND,
        part=termination_impact.part(site, deaths),
        since=run[0].at,
        summary=sentence(f"{termination_text.who(death)} was OOMKilled (limit {death.memory_limit or 'none'})"),
        impact=termination_text.toll(site, deaths),
        cause=(*termination_text.account(site, death), *repeats, *_too_small_or_growing(death)),
        effects=termination_text.effects_of_head(site, death) if death.head and death.main else (),
        unknown=() if _young(death) else ("Why its memory grew.",),
        remedy=f"Raise the memory limit of container {death.container} in {group}.",
        command=kubectl("edit", site.case.owner.ref),
        prevention="Set requests equal to limits. The object store takes 30% of the limit, and an idle head up to 3Gi.",
        affected=(site.cluster.ref, *(each.pod for each in deaths)),
    )


def killed_by_ray(site: ClusterContext) -> Findings:
    outage = site.outage
    costly = [
        each
        for each in site.history.memory_kills
        if outage and abs(each.at - outage.since) < termination_impact.NOTICED_WITHIN
    ]
    if not (
        kills := [
            each for each in site.history.memory_kills if each in costly or not site.timer.passed(each.at, KILLS_END)
        ]
    ):
        return
    last = kills[-1]
    pod = next((pod for pod in site.pods if pod.ip == last.ip), None)
    where = pod.name if pod else last.ip or site.cluster.name
    victims = some(dict.fromkeys(each.victim for each in kills), 3)
    yield Finding(
        kind=KIND,
        detail="monitor",
        part=CausalRole.TRIGGER if costly else CausalRole.ASIDE,
        since=kills[0].at,
        summary=f"Ray's memory monitor killed {victims} on {where}.",
        impact=(seen(f"Ray lost {counted(len(kills), 'actor')}: {victims}.", *kills),),
        cause=(
            quoted(f"Ray, not the kernel, killed {last.victim} on {where}", last.message, last, at=last.at, pick=brief),
            inferred("Ray picks its victim by age and retries, so the largest process may be another."),
        ),
        unknown=("Why memory grew.",),
        remedy="Find the largest process in that pod, and raise the pod's memory limit if it needs that much.",
        command=kubectl("exec", pod.ref, "-- ps -eo rss,args --sort=-rss") if pod else "",
        prevention="Declare `memory` for actors and replicas, so that Ray does not crowd them onto one pod.",
        affected=(site.cluster.ref, *([pod.ref] if pod else [])),
    )


def _young(death: TerminationRecord) -> bool:
    return death.started is not None and death.at - death.started < (YOUNG / 4 if death.was_ready else YOUNG)


def _too_small_or_growing(death: TerminationRecord) -> tuple[Claim, ...]:
    if death.started is None or death.started.year < 2000:
        return ()
    verdict = (
        "the limit is too small for it to start" if _young(death) else "it outgrew a limit that was enough at first"
    )
    return (inferred(f"It had run for {duration(death.at - death.started)}, so {verdict}.", death),)
