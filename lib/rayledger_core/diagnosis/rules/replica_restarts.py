"""Serve replicas that fail again and again, so that short outages add up."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

from rayledger_core.causes.error_families import UNANSWERED_HEALTH_CHECK
from rayledger_core.diagnosis.claims import inferred, quoted, seen
from rayledger_core.diagnosis.context import CausalRole, ClusterContext
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind, Inconclusive
from rayledger_core.diagnosis.replica_failures import FailureSeries, ongoing_series
from rayledger_core.diagnosis.request_failures import HARMFUL_COUNT
from rayledger_core.diagnosis.request_impact import REPORTED_OUTAGE, SYMPTOMS, is_harmless
from rayledger_core.diagnosis.requests import NEVER_USUAL, Requests
from rayledger_core.diagnosis.text import kubectl
from rayledger_core.kube.text import brief, clock
from rayledger_proto.incidents import Claim

REPLICAS_RESTARTING = IncidentKind("ReplicasRestarting", continues=("ServeAppFailed", *SYMPTOMS))


CONTROLLER_LOG = "/tmp/ray/session_latest/logs/serve/controller_*.log"
COUNTED_EXACTLY = 10
CHECKS_BEFORE_FAILURE = timedelta(minutes=2)
"""Serve replaces a replica only after several failed checks."""


@dataclass(frozen=True)
class Failure:
    """How the replicas fail."""

    what: str
    claims: tuple[Claim, ...]
    remedy: str
    vague: bool = False
    """Whether the remedy only says where to look."""


@REPLICAS_RESTARTING.cluster_rule(priority=165)
def replicas_restarting(cluster: ClusterContext) -> Findings:
    if not cluster.owner.is_service:
        return
    if cluster.serve is None:
        yield Inconclusive(REPLICAS_RESTARTING)
        return
    if not (ongoing := ongoing_series(cluster)):
        return
    series = max(ongoing, key=lambda each: each.outage_count > 0)
    known = cluster.owner.open_incidents.get(REPLICAS_RESTARTING.key(cluster.owner.obj.uid))
    # Only the latest failures are remembered.
    since = min(series.since, known.since) if known and known.since else series.since
    failure, serious = _failure(cluster, series), _adds_up_to_an_outage(cluster, series)
    who, times = f'{series.deployment} in app "{series.app}"', _times(len(series.failures))
    # Crediting the operator's status would date each claim, and so update the incident at each failure.
    claim = inferred if cluster.apps_from_status else seen
    yield Finding(
        kind=REPLICAS_RESTARTING,
        role=cluster.role_of_apps([series.app]) if serious and series.down else CausalRole.UNRELATED,
        severity="critical" if serious and cluster.active and _harms_callers(cluster, series) else "warning",
        since=since,
        summary=f"Replicas of {who} keep being replaced: they have {failure.what} {times}.",
        impact=(_impact(series, claim),),
        cause=(
            *failure.claims,
            claim(f"Serve has replaced a replica of {who} {times} since {clock(since)}.", *series.failures[-3:]),
        ),
        stuck=(inferred("Serve replaces each replica that fails, and the new one fails in its turn."),),
        unknown=() if failure.claims else ("The error. It is in the log of Serve's controller.",),
        remedy=failure.remedy,
        vague_step=failure.remedy if failure.vague else "",
        command=kubectl("exec", cluster.head.ref, f"-- sh -c 'tail -n 100 {CONTROLLER_LOG}'") if cluster.head else "",
        prevention="Run two replicas or more, and let check_health fail only for what a restart would cure.",
        affected=(cluster.ref,),
        apps=tuple(each.app for each in ongoing),
    )


def _adds_up_to_an_outage(cluster: ClusterContext, series: FailureSeries) -> bool:
    if not series.down and cluster.timer.passed(series.failures[-1].at, series.overdue_seconds):
        return False
    figures = Requests.of(cluster.owner).to(series.app).since(series.since).figures
    if series.outage_count and figures.failed >= HARMFUL_COUNT and figures.failed_share >= NEVER_USUAL:
        return True
    rest = (REPORTED_OUTAGE - sum((each.until - each.at for each in series.outages), timedelta())).total_seconds()
    return rest <= 0 or (series.down is not None and cluster.timer.passed(series.down.at, rest))


def _harms_callers(cluster: ClusterContext, series: FailureSeries) -> bool:
    """Requests wait while a replica is replaced, so they may all be answered."""
    return not is_harmless(Requests.of(cluster.owner).to(series.app).since(series.since).figures)


def _times(count: int) -> str:
    """A loop that goes on must not update its incident for ever."""
    if count <= COUNTED_EXACTLY:
        return f"{count} times"
    return f"more than {COUNTED_EXACTLY * (1 + (count > 2 * COUNTED_EXACTLY))} times"


def _impact(series: FailureSeries, claim: Callable[..., Claim]) -> Claim:
    if not series.outage_count:
        return inferred("Other replicas serve meanwhile, but the requests that a failed one holds may be lost.")
    text = f'App "{series.app}" is left with no running replica until the next one has started.'
    return claim(text, *series.outages[-2:], series.down)


def _failure(cluster: ClusterContext, series: FailureSeries) -> Failure:
    """Going by the latest that Ray said of these replicas. Serve reports a crash as a failed health check too."""
    name, inspection = series.deployment, cluster.inspection
    found: list[tuple[datetime, Failure]] = []
    # The outline of a line lacks the deployment's name.
    is_alone = inspection.serve is not None and len(inspection.serve.item.deployments) == 1
    for each in inspection.excerpts:
        text, at = each.item.text, each.item.logged_at or each.at
        heading = text.partition("\n")[0]
        if each.item.process != "serve-controller" or not (is_alone or name in heading):
            continue
        if "Health check for" in heading:
            remedy = f"Fix what check_health of {name} raises about, or the check itself."
            found.append((at, Failure("failed their health check", (quoted("The check raises", text, each),), remedy)))
        elif "receive health check response" in heading:
            said = seen("Serve's controller marked a replica unhealthy when its health check timed out.", each)
            remedy = f"Find what blocks {name}'s event loop or its check_health, or raise health_check_timeout_s."
            claims = (said, inferred(UNANSWERED_HEALTH_CHECK.meaning))
            found.append((at, Failure("not answered their health check", claims, remedy)))
    for dead in inspection.dead_actors:
        if dead.item.class_name.endswith(f":{series.app}:{name}") and dead.item.reason == "WORKER_DIED":
            said = quoted("Ray says of the last one's process", dead.item.error, dead, pick=_exit_detail)
            remedy = f"Read the end of a dead replica's log, and fix what ends {name}'s process."
            found.append((dead.item.died_at or dead.at, Failure("died", (said,), remedy, vague=True)))
    unknown = Failure("died or failed their health check", (), "Read why in the log of Serve's controller.", vague=True)
    recent = [each for each in found if each[0] >= series.since - CHECKS_BEFORE_FAILURE]
    return max(recent, key=lambda each: each[0])[1] if recent else unknown


def _exit_detail(error: str) -> str:
    """What comes before it names the process, which is another each time."""
    return brief(error.rpartition("Worker exit detail:")[2], 240)
