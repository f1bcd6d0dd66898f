"""History collectors that keep exiting, or that have exited for good."""

from datetime import datetime

from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import ClusterContext
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind
from rayledger_core.diagnosis.pod_settings import after_editing, group_named
from rayledger_core.diagnosis.termination_impact import is_ongoing, series_of
from rayledger_core.diagnosis.termination_text import log_command, termination_claims, why_no_log
from rayledger_core.kube.text import some
from rayledger_core.ray.model import collector
from rayledger_core.state import Pod
from rayledger_core.state.history.records import TerminationRecord

COLLECTOR_FAILING = IncidentKind("CollectorFailing")


HEAD_UP_SECONDS = 20
"""A collector exits if Ray's dashboard stays away, so it is judged only once that has been up for this long."""


@COLLECTOR_FAILING.cluster_rule(priority=215)
def collector_failing(cluster: ClusterContext) -> Findings:
    ends = [end for end in cluster.history.terminations if end.container == collector.NAME and _fails(cluster, end)]
    if not ends:
        return
    end = max(ends, key=lambda each: (each.head, each.at))
    pod, log_tail, pods = cluster.pod(end), cluster.log_tail(end), dict.fromkeys(each.pod for each in ends)
    final = pod is not None and pod.restart_policy == "Never"
    field = group_named(cluster, end.group, head=end.head).container_field(collector.NAME)
    remedy = (
        f"Read its log. Check the storage settings and credentials in {field}.env, and that the pod reaches the "
        "storage. If Ray's dashboard refuses it, give it the cluster's token there, as RAY_AUTH_TOKEN."
    )
    if final:
        remedy += " Nothing restarts it in this pod, so the pod must then be deleted."
    held = " A pod that is not ready gets no requests from its Service." if cluster.owner.is_service else ""
    if cluster.owner.job_stage == "Initializing":
        held = " The job waits for every pod to be ready."
    yield Finding(
        kind=COLLECTOR_FAILING,
        role=cluster.role,
        since=series_of(cluster, end)[0].at,
        summary=f"The history collector {'has exited' if final else 'keeps exiting'} with code {end.exit_code}.",
        impact=(
            seen(f"It is down in {some((each.name for each in pods), 3)}.", *ends[-3:]),
            inferred(f"Ray runs on, but its events and logs are not saved, and the pod is not ready.{held}"),
        ),
        cause=termination_claims(cluster, end),
        not_allowed=why_no_log(cluster.owner.policy, log_tail),
        remedy=f"{remedy} {after_editing(cluster.owner.obj, head=end.head)}",
        command=log_command(cluster, end).removesuffix(" --previous" if final else ""),
        affected=(cluster.ref, *pods),
    )


def _exits_again(pod: Pod, since: datetime) -> bool:
    """By the pod's own count, since runs that the runtime could not start all look like one in the history."""
    sidecars = (each for each in pod.containers if each.name == collector.NAME)
    ends = (each.terminated or each.last_terminated for each in sidecars if each.restarts > bool(each.running_since))
    return any(end and end.finished and end.finished >= since for end in ends)


def _fails(cluster: ClusterContext, end: TerminationRecord) -> bool:
    pod, up = cluster.pod(end), cluster.head_up_since
    if end.how != "exited" or end.reason == "OOMKilled" or pod is None or pod.dead or up is None:
        return False
    for_good = pod.restart_policy == "Never"
    open_already = cluster.owner.is_open(COLLECTOR_FAILING.name)
    if not (for_good or open_already or _exits_again(pod, up)):
        return False
    return cluster.timer.passed(up, HEAD_UP_SECONDS) and is_ongoing(cluster, end, COLLECTOR_FAILING)
