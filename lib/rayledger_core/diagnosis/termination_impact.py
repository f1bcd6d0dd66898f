"""What a death meant: whether it is over, and what it cost."""

from datetime import timedelta

from rayledger_core.diagnosis.context import ClusterContext, running_since
from rayledger_core.diagnosis.findings import CausalRole
from rayledger_core.diagnosis.kube_events import KubeEvent, notices
from rayledger_core.ray import specs
from rayledger_core.state.history import roles
from rayledger_core.state.history.records import TerminationRecord

SETTLES = 30
"""Seconds that a restarted container must run before its death is taken to be over."""
OVERTAKEN = 2
"""Seconds. A pod's deletion can be reported before that of the object that owned it."""
NOTICED_WITHIN = timedelta(minutes=3)
"""How far apart a death and its effect may be. Ray can take that long to give up on a silent node."""
ENDPOINT_LEAVES = timedelta(seconds=15)
LOOP_WINDOW = timedelta(minutes=15)
STOPPED_BY_SIGNAL = (0, 1, 137, 143)
"""Exit codes. `ray start` answers SIGTERM with 1."""


def cost_traffic(site: ClusterContext, death: TerminationRecord) -> bool:
    """Whether this death accounts for the present outage."""
    outage = site.outage
    if not outage or not death.main or abs(death.at - outage.since) > NOTICED_WITHIN:
        return False
    # A pod leaves its Service at once, so an earlier death cannot be why the endpoints went.
    if not outage.apps and outage.since - death.at > ENDPOINT_LEAVES:
        return False
    # Apps that have come back since had got over it.
    hit = [name for name in outage.apps if name in death.held] or outage.apps
    spells = [site.history.apps[name].serving_since for name in hit if name in site.history.apps]
    if spells and all(spell and spell > death.at + timedelta(seconds=2) for spell in spells):
        return False
    returns = [site.history.apps[name].serving_since for name in death.held if name in site.history.apps]
    if not outage.apps and returns and all(back and death.at < back <= outage.since for back in returns):
        return False
    if death.head or set(death.held) & set(outage.apps):
        return True
    # A service's worker is ready only while it has a replica, which is all we know where Ray will not say.
    located = any(app.ips for app in site.history.apps.values())
    return (death.was_ready or site.timer.glance) and not (outage.apps and located)


def unsettled(site: ClusterContext, death: TerminationRecord, kind: str, detail: str = "") -> bool:
    if cost_traffic(site, death) or not site.timer.passed(death.at, SETTLES):
        return True
    pod = site.pod(death)
    if pod is None:
        return site.case.is_open(kind, detail) and _short_of_pods(site, death)
    container = next((each for each in (*pod.init_containers, *pod.containers) if each.name == death.container), None)
    if container is None:
        return pod.dead
    end = container.terminated or container.last_terminated
    if end is None or end.started != death.started:
        return False
    if not container.running_since:
        return True
    # In a loop, a run proves nothing until it has outlasted the last one.
    lifetime = (death.at - death.started).total_seconds() if death.started and len(run_of(site, death)) > 1 else 0
    return not site.timer.passed(container.running_since, min(max(SETTLES, 2 * lifetime), 600))


def part(site: ClusterContext, deaths: list[TerminationRecord]) -> CausalRole:
    if any(cost_traffic(site, death) for death in deaths):
        return CausalRole.TRIGGER
    return (
        CausalRole.OBSTACLE if site.active and any(death.head and death.main for death in deaths) else CausalRole.ASIDE
    )


def run_of(site: ClusterContext, death: TerminationRecord) -> list[TerminationRecord]:
    """This death and those like it that led up to it, in whichever pod of the group."""
    run = [death]
    for each in reversed(site.history.terminations):
        alike = (each.group, each.container, each.how, each.reason) == (
            death.group,
            death.container,
            death.how,
            death.reason,
        )
        if alike and timedelta(0) < run[0].at - each.at < LOOP_WINDOW:
            run.insert(0, each)
    return run


def follows_head(site: ClusterContext, death: TerminationRecord) -> bool:
    """A raylet exits when it cannot reach the GCS that it registered with."""
    if death.head or death.how != "exited" or death.reason == "OOMKilled":
        return False
    lost = (each for each in site.head_deaths if not death.started or death.started <= each.at)
    return any(each.at <= death.at + timedelta(seconds=2) < each.at + LOOP_WINDOW for each in lost)


def own_deaths(site: ClusterContext) -> list[TerminationRecord]:
    """Those that no other incident tells of: a lost node's, or that of a service whose head lost its state."""
    returns = [app.serving_since for app in site.history.apps.values() if app.lost_at and app.serving_since]
    lost = lost_state(site)
    told = [each for each in site.head_deaths if lost or any(each.at <= back for back in returns)]
    return [
        each for each in site.history.terminations if not (each.node_fault or each in told or follows_head(site, each))
    ]


def lost_state(site: ClusterContext) -> bool:
    """Whether apps are down because the head went, taking them along."""
    outage = site.outage
    if not (outage and outage.apps):
        return False
    records = [site.history.apps[name] for name in outage.apps if name in site.history.apps]
    if any(app.lost for app in records):
        return True
    died = any(cost_traffic(site, death) for death in site.head_deaths)
    if any(app.serving_since for app in site.history.apps.values()):
        return died and any(app.vanished for app in records)
    return not roles.keeps_state(site.cluster) and (died or site.head is None or head_replaced(site))


def head_replaced(site: ClusterContext) -> bool:
    """Without having seen it happen: the head is younger than the Service that was made once it served."""
    front = roles.serve_service(site.view, site.case.owner)
    born = max(site.cluster.created + timedelta(seconds=10), front.created if front else site.cluster.created)
    return site.head is not None and site.head.created > born


def _short_of_pods(site: ClusterContext, death: TerminationRecord) -> bool:
    if death.head:
        return site.head_up_since is None
    wanted = sum(
        each.wanted_replicas * each.hosts for each in specs.groups(site.cluster.spec) if each.name == death.group
    )
    return sum(pod.group == death.group and bool(running_since(pod)) for pod in site.workers) < wanted


def liveness_kill(site: ClusterContext, death: TerminationRecord) -> KubeEvent | None:
    pod = site.pod(death)
    if pod is None or death.how != "exited" or death.reason == "OOMKilled":
        return None
    for kill in notices(site.view, pod, "Killing"):
        during_run = death.started is None or kill.at >= death.started
        # Not every repeat is reported, so a habit stands for the kills in between.
        looping = kill.count > 1 or death.at - kill.at < timedelta(minutes=1)
        habitual = death.exit_code in STOPPED_BY_SIGNAL and looping and 2 * kill.count >= pod.restarts
        if "probe" in kill.message and kill.first <= death.at + timedelta(seconds=2) and (during_run or habitual):
            return kill
    return None
