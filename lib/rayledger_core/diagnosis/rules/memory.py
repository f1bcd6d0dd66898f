"""Memory ran out, and either the kernel or Ray killed something."""

import re
from datetime import datetime, timedelta

from rayledger_core.diagnosis.claims import inferred, quoted, seen
from rayledger_core.diagnosis.context import CausalRole, ClusterContext
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind
from rayledger_core.diagnosis.pod_settings import after_editing, group_named, group_of
from rayledger_core.diagnosis.termination_impact import (
    NOTICE_WINDOW,
    causal_role,
    fits_outage,
    ongoing_terminations,
    series_of,
)
from rayledger_core.diagnosis.termination_text import (
    effects_of_head_loss,
    impact_of_terminations,
    name_terminated,
    termination_claims,
)
from rayledger_core.diagnosis.text import kubectl
from rayledger_core.kube.text import brief, clock, counted, duration, sentence, some
from rayledger_core.state.history.records import MemoryKillRecord, TerminationRecord
from rayledger_proto.incidents import Claim

OUT_OF_MEMORY = IncidentKind("OutOfMemory")


STARTUP = timedelta(minutes=2)
QUIET_SECONDS = 120
_SERVE_ACTORS = {"SERVE_PROXY_ACTOR": "Serve's proxy", "SERVE_CONTROLLER_ACTOR": "Serve's controller"}
_REPLICA = re.compile(r"ServeReplica:([^:]+):([^.\s]+)")


@OUT_OF_MEMORY.cluster_rule(priority=100)
def killed_by_the_kernel(cluster: ClusterContext) -> Findings:
    # Exit code 137 is no proof: a failed liveness probe gives it too.
    if not (ends := ongoing_terminations(cluster, OUT_OF_MEMORY, lambda end: end.reason == "OOMKilled")):
        return
    end = max(ends, key=lambda each: (each.head, each.at))
    series = series_of(cluster, end)
    repeats = (
        [seen(f"That makes {len(series)} such kills since {clock(series[0].at)}.", *series)] if len(series) > 1 else []
    )
    yield Finding(
        kind=OUT_OF_MEMORY,
        role=causal_role(cluster, ends),
        since=series[0].at,
        summary=sentence(f"{name_terminated(end)} was OOMKilled (limit {end.memory_limit or 'none'})"),
        impact=impact_of_terminations(cluster, ends),
        cause=(*termination_claims(cluster, end), *repeats, *_too_small_or_growing(end)),
        effects=effects_of_head_loss(cluster, end) if end.head and end.main else (),
        unknown=() if _died_at_startup(end) else ("Why its memory grew.",),
        remedy=f"{_raise_limit(cluster, end)} {after_editing(cluster.owner.obj, head=end.head)}",
        command=kubectl("edit", cluster.owner.ref),
        prevention="Set requests equal to limits. The object store takes 30% of the limit, and an idle head up to 3Gi.",
        affected=(cluster.ref, *(each.pod for each in ends)),
    )


@OUT_OF_MEMORY.cluster_rule(priority=110)
def killed_by_ray(cluster: ClusterContext) -> Findings:
    recorded = cluster.history.memory_kills
    costly = [each for each in recorded if _began_outage(cluster, each)]
    recent = [each for each in recorded if not cluster.timer.passed(each.killed_at or each.at, QUIET_SECONDS)]
    recent = [each for each in recent if not _recovered_from(cluster, each)]
    if not (kills := [each for each in recorded if each in costly or each in recent]):
        return
    last = kills[-1]
    pod = next((pod for pod in cluster.pods if pod.ip == last.ip), None)
    where = pod.name if pod else last.ip or cluster.name
    limit = f" (limit {pod.ray.limits.get('memory', 'none')})" if pod and pod.ray else ""
    field = f"{group_of(cluster, pod).ray_field}.resources.limits.memory" if pod else "the pod's memory limit"
    victims = some(dict.fromkeys(_name(each) for each in reversed(kills)), 3)
    yield Finding(
        kind=OUT_OF_MEMORY,
        detail="monitor",
        role=CausalRole.TRIGGER if costly else CausalRole.UNRELATED,
        since=kills[0].killed_at or kills[0].at,
        summary=f"Ray's memory monitor killed {victims} on {where}, which ran out of memory{limit}.",
        impact=(seen(f"Ray lost {counted(len(kills), 'worker')}: {victims}.", *kills),),
        cause=(
            quoted(
                f"Ray, not the kernel, killed {_name(last)} on {where}",
                last.message,
                last,
                at=last.killed_at or last.at,
                pick=brief,
            ),
            inferred("Ray picks its victim by age and retries, so the largest process may be another."),
        ),
        unknown=("Why memory grew.",),
        error_read=True,
        remedy=f"Find the largest process in that pod. Have it hold less, or raise the pod's memory limit in {field}. "
        + after_editing(cluster.owner.obj, head=pod is None or pod.is_head),
        command=kubectl("exec", pod.ref, "-- ps -eo rss,args --sort=-rss") if pod else "",
        prevention="Declare `memory` for actors and replicas, so that Ray does not crowd them onto one pod.",
        affected=(cluster.ref, *([pod.ref] if pod else [])),
    )


def _name(kill: MemoryKillRecord) -> str:
    replica = _REPLICA.search(kill.victim)
    if replica:
        return f'a replica of {replica[2]} in app "{replica[1]}"'
    return next((name for actor, name in _SERVE_ACTORS.items() if actor in kill.victim), kill.victim)


def _recovered_from(cluster: ClusterContext, kill: MemoryKillRecord) -> bool:
    """Whether it was reported before the end of an outage. What fails after that is not its doing."""
    outages = (each for app in cluster.history.apps.values() for each in app.outages)
    return any(kill.at <= each.until for each in outages)


def _began_outage(cluster: ClusterContext, kill: MemoryKillRecord) -> bool:
    outage = cluster.outage
    if outage is None:
        return False
    # Serve names a replica's actor after its app.
    if (replica := _REPLICA.search(kill.victim)) and outage.apps and replica[1] not in outage.apps:
        return False
    return fits_outage(cluster, kill.killed_at or _latest_time_of(kill, outage.since))


def _latest_time_of(kill: MemoryKillRecord, outage_began: datetime) -> datetime:
    """Without Ray's own time, a kill happened up to one poll before it was reported."""
    return outage_began if outage_began < kill.at <= outage_began + NOTICE_WINDOW else kill.at


def _raise_limit(cluster: ClusterContext, end: TerminationRecord) -> str:
    group = group_named(cluster, end.group, head=end.head)
    own = "autoscalerOptions" if end.container == "autoscaler" else ""
    if field := group.container_field(end.container) or (group.ray_field if end.main else own):
        return f"Raise the memory limit of container {end.container}, in {field}.resources."
    return f"Raise the memory limit of container {end.container} where it is added: it is not in the template."


def _died_at_startup(end: TerminationRecord) -> bool:
    return end.started is not None and end.at - end.started < (STARTUP / 4 if end.was_ready else STARTUP)


def _too_small_or_growing(end: TerminationRecord) -> tuple[Claim, ...]:
    if end.started is None or end.started.year < 2000:
        return ()
    conclusion = (
        "the limit is too small for it to start"
        if _died_at_startup(end)
        else "it outgrew a limit that was enough at first"
    )
    return (inferred(f"It had run for {duration(end.at - end.started)}, so {conclusion}.", end),)
