"""Pods that fail their Kubernetes probes while Ray is healthy."""

import re

from rayledger_core.diagnosis.claims import inferred, quoted, seen
from rayledger_core.diagnosis.context import ClusterContext, changed_at, running_since
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind, Inconclusive
from rayledger_core.diagnosis.kube_events import KubeEvent, events_about
from rayledger_core.diagnosis.outages import ready_endpoints
from rayledger_core.diagnosis.termination_impact import causal_role, liveness_kill, ongoing_terminations, series_of
from rayledger_core.diagnosis.termination_text import (
    effects_of_head_loss,
    impact_of_terminations,
    name_terminated,
    termination_claims,
)
from rayledger_core.diagnosis.text import kubectl, name_workers
from rayledger_core.kube.text import brief, sentence, some
from rayledger_core.state import Pod
from rayledger_proto.incidents import Claim

PROBE_FAULT = IncidentKind("ProbeFault", explains=("ServeAppsMissing",))
IDLE_WORKER_NOT_READY = IncidentKind("IdleWorkerNotReady", severities=("info",), may_quote_logs=False)


READY_SECONDS = 45
PROBE_PERIOD_SECONDS = 6
_CANNOT_RUN = re.compile(
    r"command not found|executable file not found|[:\]] not found|no such file or directory", re.IGNORECASE
)
# What the container runtime says about a probe of a container that has just ended.
_TOO_LATE = re.compile(r"code = NotFound|CONTAINER_EXITED|stopped (container|state)|no running task")
_REMEDY = "Correct the probe in the pod template, or remove it so that the operator's own applies."


@PROBE_FAULT.cluster_rule(priority=140)
def kills_a_container(cluster: ClusterContext) -> Findings:
    if not (ends := ongoing_terminations(cluster, PROBE_FAULT, lambda end: liveness_kill(cluster, end))):
        return
    end, pod = ends[-1], cluster.pod(ends[-1])
    failure = _failure(cluster, pod, "Liveness", "Startup") if pod else None
    broken = _cannot_run(failure)
    yield Finding(
        kind=PROBE_FAULT,
        role=causal_role(cluster, ends),
        since=series_of(cluster, end)[0].at,
        summary=sentence(f"The kubelet killed {name_terminated(end)} for failing its liveness probe"),
        impact=impact_of_terminations(cluster, ends),
        cause=(*([_result(failure)] if failure else []), *termination_claims(cluster, end)[:1]),
        effects=effects_of_head_loss(cluster, end) if end.head else (),
        ruled_out=("its memory limit", "a crash"),
        unknown=() if broken else ("Whether Ray had really hung, or the probe is wrong or too impatient.",),
        remedy=_REMEDY,
        command=kubectl("describe", end.pod),
        prevention="Let liveness probes tolerate minutes of failure: a restart costs far more than a slow answer.",
        affected=(cluster.ref, *(each.pod for each in ends)),
    )


@PROBE_FAULT.cluster_rule(priority=300)
def holds_back_a_pod(cluster: ClusterContext) -> Findings:
    waiting = [(pod, _failure(cluster, pod, "Readiness", "Startup")) for pod in _long_unready(cluster)]
    faulty = [(pod, failure) for pod, failure in waiting if failure and _probe_is_wrong(cluster, pod, failure)]
    if not faulty:
        if waiting and cluster.probe is None:
            yield Inconclusive(PROBE_FAULT)
        return
    pods, (pod, failure) = [pod for pod, _ in faulty], faulty[0]
    fine = (
        "Ray lists the pod as alive, so the probe is at fault."
        if _alive(cluster, pod)
        else "The probe itself cannot run."
    )
    yield Finding(
        kind=PROBE_FAULT,
        role=cluster.role,
        since=changed_at(pod, "Ready"),
        summary=sentence(f"A faulty probe keeps {some([each.name for each in pods], 2)} unready"),
        impact=(seen(f"Services send nothing to {some([each.name for each in pods], 3)}.", *pods[:3]),),
        cause=(_result(failure), inferred(fine, cluster.probe)),
        remedy=_REMEDY,
        command=kubectl("describe", pod.ref),
        prevention="KubeRay's own probes need bash and wget in the image.",
        affected=(cluster.ref, *(each.ref for each in pods)),
    )


@IDLE_WORKER_NOT_READY.cluster_rule(priority=310)
def idle_worker(cluster: ClusterContext) -> Findings:
    waiting = [pod for pod in _long_unready(cluster) if pod.is_worker] if cluster.owner.is_service else []
    if waiting and cluster.serve is None:
        yield Inconclusive(IDLE_WORKER_NOT_READY)
    if not cluster.all_serving or cluster.outage:
        return
    if not (
        pods := [pod for pod in waiting if _idle(cluster, pod) and not _cannot_run(_failure(cluster, pod, "Readiness"))]
    ):
        return
    # A worker's readiness trails the start of its first replica.
    starts = filter(None, (app.serving_since for app in cluster.history.apps.values()))
    if not (
        cluster.owner.is_open(IDLE_WORKER_NOT_READY.name)
        or cluster.timer.observed_for(max(starts, default=cluster.obj.created), PROBE_PERIOD_SECONDS)
    ):
        return
    names = name_workers(pods)
    single = ready_endpoints(cluster.owner) == 1 and cluster.active
    located = cluster.probe is not None and cluster.probe.answer.serve is not None
    yield Finding(
        kind=IDLE_WORKER_NOT_READY,
        severity="info",
        since=min(changed_at(pod, "Ready") for pod in pods),
        summary=sentence(f"{names}: not ready because no Serve replica runs there, which is harmless"),
        impact=(
            seen("None: every app is running." + " All traffic goes through one endpoint." * single, cluster.probe),
        ),
        cause=(
            (seen if located else inferred)(f"Serve has placed no replica on {names}.", cluster.probe, *pods[:3]),
            inferred("Serve runs a proxy only beside a replica, and a worker's readiness follows that proxy."),
        ),
        remedy="No action is needed.",
        prevention="For a second endpoint, run two replicas with max_replicas_per_node: 1." if single else "",
        affected=(cluster.ref, *(pod.ref for pod in pods)),
    )


def _long_unready(cluster: ClusterContext) -> list[Pod]:
    running = (
        (pod, started) for pod in cluster.pods if (started := running_since(pod)) and pod.ray and not pod.ray.ready
    )
    return [
        pod for pod, started in running if cluster.timer.passed(max(started, changed_at(pod, "Ready")), READY_SECONDS)
    ]


def _failure(cluster: ClusterContext, pod: Pod, *probes: str) -> KubeEvent | None:
    failures = [each for each in events_about(cluster.view, pod, "Unhealthy") if each.message.startswith(probes)]
    failures = [each for each in failures if not _TOO_LATE.search(each.whole)]
    return next((each for each in failures if _cannot_run(each)), failures[0] if failures else None)


def _result(failure: KubeEvent) -> Claim:
    return quoted("The kubelet says", failure.whole, failure, pick=brief)


def _cannot_run(failure: KubeEvent | None) -> bool:
    return failure is not None and _CANNOT_RUN.search(failure.whole) is not None


def _probe_is_wrong(cluster: ClusterContext, pod: Pod, failure: KubeEvent) -> bool:
    if _cannot_run(failure):
        return True
    if pod.is_worker and cluster.owner.is_service:
        return (
            cluster.serve is not None
            and cluster.serve.proxies.get(pod.ip) == "HEALTHY"
            and _holds_replica(cluster, pod)
        )
    answering = cluster.history.answering_since
    return (
        _alive(cluster, pod) and answering is not None and cluster.timer.observed_for(answering.at, READY_SECONDS / 2)
    )


def _alive(cluster: ClusterContext, pod: Pod) -> bool:
    nodes = cluster.probe.answer.nodes if cluster.probe else None
    return any(node.alive and node.ip == pod.ip for node in nodes or ())


def _holds_replica(cluster: ClusterContext, pod: Pod) -> bool:
    apps = cluster.serve.apps.values() if cluster.serve else ()
    return any(pod.ip in each.replica_ips for app in apps for each in app.deployments.values())


def _idle(cluster: ClusterContext, pod: Pod) -> bool:
    listed = cluster.probe is not None and cluster.probe.answer.nodes is not None
    started = running_since(pod)
    joined_old_head = any(started and started < end.at for end in cluster.head_terminations)
    return not _holds_replica(cluster, pod) and (_alive(cluster, pod) or not (listed or joined_old_head))
