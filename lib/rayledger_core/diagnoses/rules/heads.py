"""A head that went, and took Ray's state with it."""

from dataclasses import replace

from rayledger_core.diagnoses import casualties, obituaries, resending
from rayledger_core.diagnoses.case import Case, Site
from rayledger_core.diagnoses.findings import Finding, Findings, Part, inferred, seen
from rayledger_core.diagnoses.wording import apps, clock, kubectl, sentence
from rayledger_core.past import roles
from rayledger_core.past.records import Death
from rayledger_proto.incidents import Claim

KIND = "HeadStateLost"
FAULT_TOLERANCE = "turn on GCS fault tolerance (gcsFaultToleranceOptions), so that Serve outlives its head"


def service_lost_its_head(site: Site) -> Findings:
    outage = site.outage
    if not (outage and casualties.lost_state(site)):
        return
    deaths = [each for each in site.head_deaths if each.at >= outage.since - casualties.NOTICED_WITHIN]
    first = next((each for each in deaths if casualties.cost_traffic(site, each)), deaths[0] if deaths else None)
    if first and (
        first.node_fault or (first.how == "deleted" and not site.timer.watched(first.at, casualties.OVERTAKEN))
    ):
        return
    again = [each for each in deaths if first and each.at > first.at]
    outlook = resending.outlook(site)
    lost = [name for name in site.apps if _went_with_head(site, name)] or outage.apps
    finding = Finding(
        kind=KIND,
        part=Part.TRIGGER,
        since=outage.since,
        summary=f"The head {obituaries.fate(site, first) if first else 'was replaced'}, taking {apps(lost)} along.",
        cause=(*(obituaries.account(site, first) if first else _unwitnessed(site)), _no_store(site)),
        stuck=outlook.stuck,
        progress=outlook.progress,
        effects=obituaries.effects_of_head(site, first),
        ruled_out=("its memory limit",) if first and first.how == "exited" and first.reason != "OOMKilled" else (),
        unknown=_open_question(site, first),
        not_allowed=_withheld(site, first),
        remedy=outlook.remedy,
        command=outlook.command,
        prevention=_prevention(site, first),
        affected=(site.cluster.ref, *([first.pod] if first else [])),
    )
    yield _keeps_dying(site, finding, again) if again and site.serve is None else finding


def service_lost_its_cluster(case: Case) -> Findings:
    lost = case.history.cluster_lost
    gone = case.outage and not case.active
    if gone and lost and lost.pod.name == case.active_name and case.timer.watched(lost.at, casualties.OVERTAKEN):
        yield Finding(
            kind=KIND,
            part=Part.TRIGGER,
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


def cluster_lost_its_head(site: Site) -> Findings:
    """With no apps to show for it, a death that has a kind of its own goes under that."""
    death = next((each for each in reversed(site.head_deaths) if each.was_ready), None)
    if site.case.is_service or death is None or roles.keeps_state(site.cluster) or death.node_fault:
        return
    if death.reason == "OOMKilled" or death.how == "evicted" or casualties.liveness_kill(site, death):
        return
    edit = site.case.last_edit()
    if death.how == "deleted" and edit and abs(death.at - edit.at).total_seconds() < 10:
        return
    if site.timer.watched(death.at, casualties.OVERTAKEN) and casualties.unsettled(site, death, KIND):
        yield Finding(
            kind=KIND,
            since=death.at,
            summary=f"The head {obituaries.fate(site, death)}, and Ray's jobs and actors went with it.",
            impact=obituaries.toll(site, [death]),
            cause=(*obituaries.account(site, death), _no_store(site)),
            effects=obituaries.effects_of_head(site, death),
            unknown=_open_question(site, death),
            not_allowed=_withheld(site, death),
            remedy="Once the head is back, submit again whatever was running, if it is safe to run twice.",
            command=obituaries.log_command(site, death),
            prevention="Keep work off the head (num-cpus: '0'), and have long jobs save checkpoints.",
            affected=(site.cluster.ref, death.pod),
        )


def gcs_store_fault(site: Site) -> Findings:
    deaths = [each for each in casualties.own_deaths(site) if obituaries.store_fault(site, each)]
    if deaths := [each for each in deaths if casualties.unsettled(site, each, "GcsStoreFault")]:
        death = deaths[-1]
        yield Finding(
            kind="GcsStoreFault",
            part=casualties.part(site, deaths),
            since=casualties.run_of(site, death)[0].at,
            summary="The head exited because GCS cannot use Redis."
            if obituaries.redis_error(site.last_words(death))
            else "The head exited because GCS gave up, most likely on Redis.",
            impact=obituaries.toll(site, deaths),
            cause=(*obituaries.account(site, death), inferred("GCS stops when it cannot reach its store.", death)),
            effects=obituaries.effects_of_head(site, death),
            ruled_out=("its memory limit",),
            remedy="Check that Redis is up and reachable from the head. Keep the workers: the state is in Redis.",
            command=obituaries.log_command(site, death),
            prevention="Set Redis's idle `timeout` to 0, and give it a replica to fail over to.",
            affected=(site.cluster.ref, death.pod),
        )


def _went_with_head(site: Site, name: str) -> bool:
    losses = {app.lost_at for app in site.history.apps.values() if app.lost}
    return name in site.history.apps and site.history.apps[name].lost_at in losses


def _keeps_dying(site: Site, finding: Finding, again: list[Death]) -> Finding:
    last = again[-1]
    stuck = seen(f"The head has died again: it {obituaries.fate(site, last)} at {clock(last.at)}.", *again)
    oom = last.reason == "OOMKilled"
    remedy = "Raise the head's memory limit." if oom else "Read why the head keeps dying."
    command = kubectl("edit", site.case.owner.ref) if oom else obituaries.log_command(site, last)
    return replace(finding, stuck=(stuck,), remedy=remedy, command=command) if len(again) > 1 or oom else finding


def _unwitnessed(site: Site) -> tuple[Claim, ...]:
    if site.head is None:
        return (seen(f"Cluster {site.cluster.name} has no head pod.", site.cluster),)
    if casualties.head_replaced(site):
        return (
            seen(f"Head {site.head.name} was created at {clock(site.head.created)}, in place of another.", site.head),
        )
    return (seen(f"Ray on head {site.head.name} began a new session.", site.history.answering),)


def _no_store(site: Site) -> Claim:
    if roles.keeps_state(site.cluster):
        return inferred("It has GCS fault tolerance, yet came back without its state: Redis lost it.", site.probe)
    state = "Serve's" if site.case.is_service else "Ray's"
    return seen(f"It has no GCS fault tolerance, so {state} state went with it.", site.cluster)


def _open_question(site: Site, death: Death | None) -> tuple[str, ...]:
    if death is None:
        return ("Why the head went. Nothing was recorded of it.",)
    if death.reason == "OOMKilled":
        return ("Why its memory grew.",)
    if death.how == "deleted":
        return ("Who asked for that. The API server's audit log has it.",)
    explained = death.how == "evicted" or casualties.liveness_kill(site, death)
    return () if explained else ("What made Ray stop.",)


def _withheld(site: Site, death: Death | None) -> tuple[str, ...]:
    if death and death.how == "exited" and death.reason != "OOMKilled":
        return obituaries.missing_log(site.case.policy, site.last_words(death))
    return ()


def _prevention(site: Site, death: Death | None) -> str:
    steps = ["raise the head's memory"] if death and death.reason == "OOMKilled" else []
    steps.append("have Redis persist its data" if roles.keeps_state(site.cluster) else FAULT_TOLERANCE)
    return sentence("; ".join(steps))
