"""What a death meant: whether it is over, and what it cost."""

from datetime import timedelta

from rayledger_core.diagnosis.context import CausalRole, ClusterContext, running_since
from rayledger_core.diagnosis.findings import IncidentKind
from rayledger_core.diagnosis.kube_events import KubeEvent, events_about
from rayledger_core.state.history.records import TerminationRecord

SETTLE_SECONDS = 30
"""Seconds that a restarted container must run before its death is taken to be over."""
REORDER_SECONDS = 2
"""Seconds. A pod's deletion can be reported before that of the object that owned it."""
EFFECT_WINDOW = timedelta(minutes=3)
"""How far apart a death and its effect may be. Ray can take that long to give up on a silent node."""
ENDPOINT_REMOVAL = timedelta(seconds=15)
LOOP_WINDOW = timedelta(minutes=15)
STOPPED_BY_SIGNAL = (0, 1, 137, 143)
"""Exit codes. `ray start` answers SIGTERM with 1."""


def caused_outage(cluster: ClusterContext, termination: TerminationRecord) -> bool:
    """Whether this death accounts for the present outage."""
    outage = cluster.outage
    if not outage or not termination.main or abs(termination.at - outage.since) > EFFECT_WINDOW:
        return False
    # A pod leaves its Service at once, so an earlier death cannot be why the endpoints went.
    if not outage.apps and outage.since - termination.at > ENDPOINT_REMOVAL:
        return False
    # Apps that have come back since had got over it.
    affected = [name for name in outage.apps if name in termination.held] or outage.apps
    serving_times = [cluster.history.apps[name].serving_since for name in affected if name in cluster.history.apps]
    if serving_times and all(since and since > termination.at + timedelta(seconds=2) for since in serving_times):
        return False
    returns = [cluster.history.apps[name].serving_since for name in termination.held if name in cluster.history.apps]
    if not outage.apps and returns and all(back and termination.at < back <= outage.since for back in returns):
        return False
    if termination.head or set(termination.held) & set(outage.apps):
        return True
    # A service's worker is ready only while it has a replica, which is all we know where Ray will not say.
    located = any(app.ips for app in cluster.history.apps.values())
    return (termination.was_ready or cluster.timer.one_shot) and not (outage.apps and located)


def is_ongoing(cluster: ClusterContext, termination: TerminationRecord, kind: IncidentKind, detail: str = "") -> bool:
    if caused_outage(cluster, termination) or not cluster.timer.passed(termination.at, SETTLE_SECONDS):
        return True
    pod = cluster.pod(termination)
    if pod is None:
        return cluster.owner.is_open(kind.name, detail) and _short_of_pods(cluster, termination)
    container = next(
        (each for each in (*pod.init_containers, *pod.containers) if each.name == termination.container), None
    )
    if container is None:
        return pod.dead
    end = container.terminated or container.last_terminated
    if end is None or end.started != termination.started:
        return False
    if not container.running_since:
        return True
    # In a loop, a run proves nothing until it has outlasted the last one.
    lifetime = (
        (termination.at - termination.started).total_seconds()
        if termination.started and len(series_of(cluster, termination)) > 1
        else 0
    )
    return not cluster.timer.passed(container.running_since, min(max(SETTLE_SECONDS, 2 * lifetime), 600))


def causal_role(cluster: ClusterContext, terminations: list[TerminationRecord]) -> CausalRole:
    if any(caused_outage(cluster, termination) for termination in terminations):
        return CausalRole.TRIGGER
    return (
        CausalRole.OBSTACLE
        if cluster.active and any(termination.head and termination.main for termination in terminations)
        else CausalRole.UNRELATED
    )


def series_of(cluster: ClusterContext, termination: TerminationRecord) -> list[TerminationRecord]:
    """This death and those like it that led up to it, in whichever pod of the group."""
    series = [termination]
    for each in reversed(cluster.history.terminations):
        alike = (each.group, each.container, each.how, each.reason) == (
            termination.group,
            termination.container,
            termination.how,
            termination.reason,
        )
        if alike and timedelta(0) < series[0].at - each.at < LOOP_WINDOW:
            series.insert(0, each)
    return series


def caused_by_head_loss(cluster: ClusterContext, termination: TerminationRecord) -> bool:
    """A raylet exits when it cannot reach the GCS that it registered with."""
    if termination.head or termination.how != "exited" or termination.reason == "OOMKilled":
        return False
    lost = (each for each in cluster.head_terminations if not termination.started or termination.started <= each.at)
    return any(each.at <= termination.at + timedelta(seconds=2) < each.at + LOOP_WINDOW for each in lost)


def independent_terminations(cluster: ClusterContext) -> list[TerminationRecord]:
    """Those that no other incident tells of: a lost node's, or that of a service whose head lost its state."""
    returns = [app.serving_since for app in cluster.history.apps.values() if app.lost_at and app.serving_since]
    lost = lost_serve_state(cluster)
    explained = [each for each in cluster.head_terminations if lost or any(each.at <= back for back in returns)]
    return [
        each
        for each in cluster.history.terminations
        if not (each.node_fault or each in explained or caused_by_head_loss(cluster, each))
    ]


def lost_serve_state(cluster: ClusterContext) -> bool:
    """Whether apps are down because the head went, taking them along."""
    outage = cluster.outage
    if not (outage and outage.apps):
        return False
    records = [cluster.history.apps[name] for name in outage.apps if name in cluster.history.apps]
    if any(app.lost for app in records):
        return True
    died = any(caused_outage(cluster, termination) for termination in cluster.head_terminations)
    if any(app.serving_since for app in cluster.history.apps.values()):
        return died and any(app.vanished for app in records)
    return not cluster.obj.keeps_gcs_state and (died or cluster.head is None or head_was_replaced(cluster))


def head_was_replaced(cluster: ClusterContext) -> bool:
    """Without having seen it happen: the head is younger than the Service that was made once it served."""
    service = cluster.owner.serve_service
    born = max(cluster.obj.created + timedelta(seconds=10), service.created if service else cluster.obj.created)
    return cluster.head is not None and cluster.head.created > born


def _short_of_pods(cluster: ClusterContext, termination: TerminationRecord) -> bool:
    if termination.head:
        return cluster.head_up_since is None
    wanted = sum(each.wanted_pods for each in cluster.obj.spec.groups if each.name == termination.group)
    return sum(pod.group == termination.group and bool(running_since(pod)) for pod in cluster.workers) < wanted


def liveness_kill(cluster: ClusterContext, termination: TerminationRecord) -> KubeEvent | None:
    pod = cluster.pod(termination)
    if pod is None or termination.how != "exited" or termination.reason == "OOMKilled":
        return None
    for kill in events_about(cluster.view, pod, "Killing"):
        during_run = termination.started is None or kill.at >= termination.started
        # Not every repeat is reported, so a habit stands for the kills in between.
        looping = kill.count > 1 or termination.at - kill.at < timedelta(minutes=1)
        habitual = termination.exit_code in STOPPED_BY_SIGNAL and looping and 2 * kill.count >= pod.restarts
        if "probe" in kill.message and kill.first <= termination.at + timedelta(seconds=2) and (during_run or habitual):
            return kill
    return None
