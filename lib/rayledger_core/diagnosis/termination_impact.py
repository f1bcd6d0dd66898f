"""What a terminated container or pod did to its cluster: whether it caused an outage, and whether it is over."""

from collections.abc import Callable
from datetime import datetime, timedelta
from operator import attrgetter

from rayledger_core.diagnosis.context import CausalRole, ClusterContext, head_was_replaced, running_since
from rayledger_core.diagnosis.findings import IncidentKind
from rayledger_core.diagnosis.kube_events import KubeEvent, events_about
from rayledger_core.state.history.records import TerminationRecord
from rayledger_core.state.history.terminations import EFFECT_WINDOW

SETTLE_SECONDS = 30
"""Seconds that a restarted container must run before its termination counts as over."""
REORDER_SECONDS = 2
"""A pod's deletion can be reported before that of the object that owned it."""
NOTICE_WINDOW = timedelta(seconds=60)
"""How long Serve can take to notice that a replica has died, and the prober to hear of it."""
CLOCK_SKEW = timedelta(seconds=2)
ENDPOINT_REMOVAL = timedelta(seconds=15)
LOOP_WINDOW = timedelta(minutes=15)
"""Terminations this close together count as one crash loop."""
STOPPED_BY_SIGNAL = (0, 1, 137, 143)
"""Exit codes. `ray start` answers SIGTERM with 1."""
BAD_COMMAND = (2, 126, 127)
"""The exit codes for a command that is misused, cannot run or is missing. No other pod can be the cause of those."""
_signature = attrgetter("group", "container", "how", "reason")


def fits_outage(cluster: ClusterContext, at: datetime) -> bool:
    """Whether a process that was lost at that time can have begun the current outage.

    It cannot if the apps have since come back and failed anew, or were given another config before they failed.
    """
    outage = cluster.outage
    if not outage or not outage.since - NOTICE_WINDOW <= at <= outage.since + CLOCK_SKEW:
        return False
    returns = [cluster.history.apps[name].serving_since for name in outage.apps if name in cluster.history.apps]
    if returns and all(back and at + CLOCK_SKEW < back <= outage.since for back in returns):
        return False
    return not _reconfigured_between(cluster, at, outage.since)


def _reconfigured_between(cluster: ClusterContext, start: datetime, end: datetime) -> bool:
    return any("serve" in edit.parts and start < edit.at <= end for edit in cluster.owner.history.edits)


def caused_outage(cluster: ClusterContext, end: TerminationRecord) -> bool:
    """Whether this termination accounts for the current outage."""
    outage = cluster.outage
    if not outage or not end.main or abs(end.at - outage.since) > EFFECT_WINDOW:
        return False
    if not end.head and _reconfigured_between(cluster, end.at, outage.since):
        return False
    # A pod leaves its Service at once, so an earlier termination cannot be why the endpoints were lost.
    if not outage.apps and outage.since - end.at > ENDPOINT_REMOVAL:
        return False
    # Apps that have served again since then had recovered from it.
    affected = [name for name in outage.apps if name in end.serve_apps] or outage.apps
    serving_times = [cluster.history.apps[name].serving_since for name in affected if name in cluster.history.apps]
    if serving_times and all(since and since > end.at + timedelta(seconds=2) for since in serving_times):
        return False
    returns = [cluster.history.apps[name].serving_since for name in end.serve_apps if name in cluster.history.apps]
    if not outage.apps and returns and all(back and end.at < back <= outage.since for back in returns):
        return False
    if end.head or set(end.serve_apps) & set(outage.apps):
        return True
    # A service's worker is ready only while it has a replica, which is the only clue if Ray cannot be asked.
    located = any(app.ips for app in cluster.history.apps.values())
    return (end.was_ready or cluster.timer.one_shot) and not (outage.apps and located)


def _is_of_an_earlier_template(cluster: ClusterContext, end: TerminationRecord) -> bool:
    """Whether a container ended before an edit, in a pod that has since gone, along with the Events that said why."""
    edit = cluster.owner.last_edit()
    return end.how == "exited" and cluster.pod(end) is None and edit is not None and edit.at > end.at


def is_ongoing(cluster: ClusterContext, end: TerminationRecord, kind: IncidentKind, detail: str = "") -> bool:
    """Whether the cluster has yet to recover from this termination."""
    if caused_outage(cluster, end):
        return True
    resumed = cluster.history.resumed
    if _is_of_an_earlier_template(cluster, end) or (resumed and end.at <= resumed.at):
        return False
    if not cluster.timer.passed(end.at, SETTLE_SECONDS):
        return True
    pod = cluster.pod(end)
    if pod is None:
        return cluster.owner.is_open(kind.name, detail) and _short_of_pods(cluster, end)
    container = next((each for each in (*pod.init_containers, *pod.containers) if each.name == end.container), None)
    if container is None:
        return pod.dead
    latest = container.terminated or container.last_terminated
    if latest is None or latest.started != end.started:
        return False
    if not container.running_since:
        return True
    # In a crash loop, a run counts as a recovery only once it has clearly outlasted the previous one.
    lifetime = (end.at - end.started).total_seconds() if end.started and len(series_of(cluster, end)) > 1 else 0
    return not cluster.timer.passed(container.running_since, min(max(SETTLE_SECONDS, 2 * lifetime), 600))


def ongoing_terminations(
    cluster: ClusterContext, kind: IncidentKind, matches: Callable[[TerminationRecord], object], detail: str = ""
) -> list[TerminationRecord]:
    """The terminations that a rule should report: those that match, are not over, and have no other explanation."""
    return [end for end in independent_terminations(cluster) if matches(end) and is_ongoing(cluster, end, kind, detail)]


def causal_role(cluster: ClusterContext, ends: list[TerminationRecord]) -> CausalRole:
    if any(caused_outage(cluster, end) for end in ends):
        return CausalRole.TRIGGER
    return cluster.role if any(end.head and end.main for end in ends) else CausalRole.UNRELATED


def series_of(cluster: ClusterContext, end: TerminationRecord) -> list[TerminationRecord]:
    """This termination and the similar ones that led up to it, in any pod of its group."""
    series = [end]
    for each in reversed(cluster.history.terminations):
        if _signature(each) == _signature(end) and timedelta(0) < series[0].at - each.at < LOOP_WINDOW:
            series.insert(0, each)
    return series


def caused_by_head_loss(cluster: ClusterContext, end: TerminationRecord) -> bool:
    """Whether a worker exited because of its head. A raylet exits when it loses the GCS that it registered with."""
    if end.head or end.how != "exited" or end.reason == "OOMKilled" or end.exit_code in BAD_COMMAND:
        return False
    lost = (each for each in cluster.head_terminations if not end.started or end.started <= each.at)
    return any(each.at <= end.at + timedelta(seconds=2) < each.at + LOOP_WINDOW for each in lost)


def independent_terminations(cluster: ClusterContext) -> list[TerminationRecord]:
    """The terminations that are not explained by a lost node, a lost head, or the loss of Serve's state."""
    returns = [app.serving_since for app in cluster.history.apps.values() if app.lost_at and app.serving_since]
    lost = lost_serve_state(cluster)
    explained = [each for each in cluster.head_terminations if lost or any(each.at <= back for back in returns)]
    return [
        each
        for each in cluster.history.terminations
        if not (each.node_fault or each in explained or caused_by_head_loss(cluster, each))
    ]


def lost_serve_state(cluster: ClusterContext) -> bool:
    """Whether apps are down because their state was lost with the head."""
    outage = cluster.outage
    if not (outage and outage.apps):
        return False
    records = [cluster.history.apps[name] for name in outage.apps if name in cluster.history.apps]
    if any(app.lost for app in records):
        return True
    died = any(caused_outage(cluster, end) for end in cluster.head_terminations)
    if any(app.serving_since for app in cluster.history.apps.values()):
        return died and any(app.vanished for app in records)
    return not cluster.obj.keeps_gcs_state and (died or cluster.head is None or head_was_replaced(cluster))


def _short_of_pods(cluster: ClusterContext, end: TerminationRecord) -> bool:
    if end.head:
        return cluster.head_up_since is None
    wanted = sum(each.wanted_pods for each in cluster.obj.spec.groups if each.name == end.group)
    return sum(pod.group == end.group and bool(running_since(pod)) for pod in cluster.workers) < wanted


def liveness_kill(cluster: ClusterContext, end: TerminationRecord) -> KubeEvent | None:
    """The Event that shows that the kubelet killed this container for failing a probe."""
    pod = cluster.pod(end)
    if pod is None or end.how != "exited" or end.reason == "OOMKilled":
        return None
    for kill in events_about(cluster.view, pod, "Killing"):
        during_run = end.started is None or kill.at >= end.started
        # Not every repeat of an Event is recorded, so a pattern of kills stands in for the missing ones.
        looping = kill.count > 1 or end.at - kill.at < timedelta(minutes=1)
        fits_pattern = end.exit_code in STOPPED_BY_SIGNAL and looping and 2 * kill.count >= pod.restarts
        if "probe" in kill.message and kill.first <= end.at + timedelta(seconds=2) and (during_run or fits_pattern):
            return kill
    return None
