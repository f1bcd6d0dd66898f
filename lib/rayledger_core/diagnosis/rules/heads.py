"""A head that went, and took Ray's state with it."""

from dataclasses import replace

from rayledger_core.diagnosis import serve_recovery, termination_impact, termination_text
from rayledger_core.diagnosis.context import ClusterContext, OwnerContext
from rayledger_core.diagnosis.findings import CausalRole, Finding, Findings, inferred, seen
from rayledger_core.diagnosis.text import apps, clock, kubectl, sentence
from rayledger_core.state.history import roles
from rayledger_core.state.history.records import TerminationRecord
from rayledger_proto.incidents import Claim

KIND = "HeadStateLost"
FAULT_TOLERANCE = "turn on GCS fault tolerance (gcsFaultToleranceOptions), so that Serve outlives its head"


def service_lost_its_head(site: ClusterContext) -> Findings:
    outage = site.outage
    if not (outage and termination_impact.lost_state(site)):
        return
    deaths = [each for each in site.head_deaths if each.at >= outage.since - termination_impact.NOTICED_WITHIN]
    first = next(
        (each for each in deaths if termination_impact.cost_traffic(site, each)), deaths[0] if deaths else None
    )
    if first and (
        first.node_fault or (first.how == "deleted" and not site.timer.watched(first.at, termination_impact.OVERTAKEN))
    ):
        return
    again = [each for each in deaths if first and each.at > first.at]
    outlook = serve_recovery.outlook(site)
    lost = [name for name in site.apps if _went_with_head(site, name)] or outage.apps
    finding = Finding(
        kind=KIND,
        part=CausalRole.TRIGGER,
        since=outage.since,
        summary=f"The head {termination_text.fate(site, first) if first else 'was replaced'}, "
        f"taking {apps(lost)} along.",
        cause=(*(termination_text.account(site, first) if first else _unwitnessed(site)), _no_store(site)),
        stuck=outlook.stuck,
        progress=outlook.progress,
        effects=termination_text.effects_of_head(site, first),
        ruled_out=("its memory limit",) if first and first.how == "exited" and first.reason != "OOMKilled" else (),
        unknown=_open_question(site, first),
        not_allowed=_withheld(site, first),
        remedy=outlook.remedy,
        command=outlook.command,
        prevention=_prevention(site, first),
        affected=(site.cluster.ref, *([first.pod] if first else [])),
    )
    yield _keeps_dying(site, finding, again) if again and site.serve is None else finding


def service_lost_its_cluster(case: OwnerContext) -> Findings:
    lost = case.history.cluster_lost
    gone = case.outage and not case.active
    if (
        gone
        and lost
        and lost.pod.name == case.active_name
        and case.timer.watched(lost.at, termination_impact.OVERTAKEN)
    ):
        yield Finding(
            kind=KIND,
            part=CausalRole.TRIGGER,
            since=lost.at,
            summary=f"The cluster that served, {lost.pod.name}, was deleted.",
            cause=(
                seen(f"RayCluster {lost.pod.name} was deleted at {clock(lost.at)}, with its head.", lost, at=lost.at),
            ),
            progress=tuple(seen(f"Cluster {site.cluster.name} replaces it.", site.cluster) for site in case.sites),
            unknown=("Who deleted it. The API server's audit log has that.",),
            remedy="Wait: the operator builds a new cluster.",
            command=kubectl("get", case.owner.ref, "--watch"),
            prevention="To replace a service's cluster, edit the RayService: the old one serves until the new one can.",
            affected=(lost.pod,),
        )


def cluster_lost_its_head(site: ClusterContext) -> Findings:
    """With no apps to show for it, a death that has a kind of its own goes under that."""
    death = next((each for each in reversed(site.head_deaths) if each.was_ready), None)
    if site.case.is_service or death is None or roles.keeps_state(site.cluster) or death.node_fault:
        return
    if death.reason == "OOMKilled" or death.how == "evicted" or termination_impact.liveness_kill(site, death):
        return
    edit = site.case.last_edit()
    if death.how == "deleted" and edit and abs(death.at - edit.at).total_seconds() < 10:
        return
    if site.timer.watched(death.at, termination_impact.OVERTAKEN) and termination_impact.unsettled(site, death, KIND):
        yield Finding(
            kind=KIND,
            since=death.at,
            summary=f"The head {termination_text.fate(site, death)}, and Ray's jobs and actors went with it.",
            impact=termination_text.toll(site, [death]),
            cause=(*termination_text.account(site, death), _no_store(site)),
            effects=termination_text.effects_of_head(site, death),
            unknown=_open_question(site, death),
            not_allowed=_withheld(site, death),
            remedy="Once the head is back, submit again whatever was running, if it is safe to run twice.",
            command=termination_text.log_command(site, death),
            prevention="Keep work off the head (num-cpus: '0'), and have long jobs save checkpoints.",
            affected=(site.cluster.ref, death.pod),
        )


def gcs_store_fault(site: ClusterContext) -> Findings:
    deaths = [each for each in termination_impact.own_deaths(site) if termination_text.store_fault(site, each)]
    if deaths := [each for each in deaths if termination_impact.unsettled(site, each, "GcsStoreFault")]:
        death = deaths[-1]
        yield Finding(
            kind="GcsStoreFault",
            part=termination_impact.part(site, deaths),
            since=termination_impact.run_of(site, death)[0].at,
            summary="The head exited because GCS cannot use Redis."
            if termination_text.redis_error(site.last_words(death))
            else "The head exited because GCS gave up, most likely on Redis.",
            impact=termination_text.toll(site, deaths),
            cause=(
                *termination_text.account(site, death),
                inferred("GCS stops when it cannot reach its store.", death),
            ),
            effects=termination_text.effects_of_head(site, death),
            ruled_out=("its memory limit",),
            remedy="Check that Redis is up and reachable from the head. Keep the workers: the state is in Redis.",
            command=termination_text.log_command(site, death),
            prevention="Set Redis's idle `timeout` to 0, and give it a replica to fail over to.",
            affected=(site.cluster.ref, death.pod),
        )


def _went_with_head(site: ClusterContext, name: str) -> bool:
    losses = {app.lost_at for app in site.history.apps.values() if app.lost}
    return name in site.history.apps and site.history.apps[name].lost_at in losses


def _keeps_dying(site: ClusterContext, finding: Finding, again: list[TerminationRecord]) -> Finding:
    last = again[-1]
    stuck = seen(f"The head has died again: it {termination_text.fate(site, last)} at {clock(last.at)}.", *again)
    oom = last.reason == "OOMKilled"
    remedy = "Raise the head's memory limit." if oom else "Read why the head keeps dying."
    command = kubectl("edit", site.case.owner.ref) if oom else termination_text.log_command(site, last)
    return replace(finding, stuck=(stuck,), remedy=remedy, command=command) if len(again) > 1 or oom else finding


def _unwitnessed(site: ClusterContext) -> tuple[Claim, ...]:
    if site.head is None:
        return (seen(f"Cluster {site.cluster.name} has no head pod.", site.cluster),)
    if termination_impact.head_replaced(site):
        return (
            seen(f"Head {site.head.name} was created at {clock(site.head.created)}, in place of another.", site.head),
        )
    return (seen(f"Ray on head {site.head.name} began a new session.", site.history.answering),)


def _no_store(site: ClusterContext) -> Claim:
    if roles.keeps_state(site.cluster):
        return inferred("It has GCS fault tolerance, yet came back without its state: Redis lost it.", site.probe)
    state = "Serve's" if site.case.is_service else "Ray's"
    return seen(f"It has no GCS fault tolerance, so {state} state went with it.", site.cluster)


def _open_question(site: ClusterContext, death: TerminationRecord | None) -> tuple[str, ...]:
    if death is None:
        return ("Why the head went. Nothing was recorded of it.",)
    if death.reason == "OOMKilled":
        return ("Why its memory grew.",)
    if death.how == "deleted":
        return ("Who asked for that. The API server's audit log has it.",)
    explained = death.how == "evicted" or termination_impact.liveness_kill(site, death)
    return () if explained else ("What made Ray stop.",)


def _withheld(site: ClusterContext, death: TerminationRecord | None) -> tuple[str, ...]:
    if death and death.how == "exited" and death.reason != "OOMKilled":
        return termination_text.missing_log(site.case.policy, site.last_words(death))
    return ()


def _prevention(site: ClusterContext, death: TerminationRecord | None) -> str:
    steps = ["raise the head's memory"] if death and death.reason == "OOMKilled" else []
    steps.append("have Redis persist its data" if roles.keeps_state(site.cluster) else FAULT_TOLERANCE)
    return sentence("; ".join(steps))
