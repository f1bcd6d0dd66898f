"""Pods that fail their Kubernetes probes while Ray is healthy."""

from rayledger_core.builders.command import METRICS_PORT
from rayledger_core.causes.error_classes import Cause, mentions
from rayledger_core.causes.pod_settings import Group
from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import ClusterContext, changed_at, running_since
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind, Inconclusive
from rayledger_core.diagnosis.kube_events import KubeEvent
from rayledger_core.diagnosis.outages import ready_endpoints
from rayledger_core.diagnosis.pod_probes import (
    READY_SECONDS,
    agent_port,
    asks_only_ray,
    cannot_run,
    is_alive,
    kubelets_words,
    long_unready,
    ports_asked,
    probe_failure,
    probe_name,
    written_probe,
)
from rayledger_core.diagnosis.pod_settings import after_editing, group_named, group_of
from rayledger_core.diagnosis.rules.agent import AGENT_UNAVAILABLE
from rayledger_core.diagnosis.termination_impact import causal_role, liveness_kill, ongoing_terminations, series_of
from rayledger_core.diagnosis.termination_text import (
    effects_of_head_loss,
    how_it_ended,
    impact_of_terminations,
    name_terminated,
    termination_claims,
)
from rayledger_core.diagnosis.text import kubectl, name_workers
from rayledger_core.kube import nested
from rayledger_core.kube.text import sentence, some
from rayledger_core.ray.model.cluster import DASHBOARD_PORT, GCS_PORT, SERVE_PORT
from rayledger_core.state import Pod
from rayledger_core.state.history.records import TerminationRecord
from rayledger_proto.base import Json

PROBE_FAULT = IncidentKind("ProbeFault", explains=("ServeAppsMissing",))
IDLE_WORKER_NOT_READY = IncidentKind("IdleWorkerNotReady", severities=("info",), may_quote_logs=False)


PROBE_PERIOD_SECONDS = 6
PATIENT_SECONDS = 120
"""A probe that lets a container fail for this long is not too impatient for Ray."""
CLIENT_PORT = 10001


@PROBE_FAULT.cluster_rule(priority=140)
def kills_a_container(cluster: ClusterContext) -> Findings:
    kinds = (PROBE_FAULT, AGENT_UNAVAILABLE)
    ends = [end for kind in kinds for end in ongoing_terminations(cluster, kind, lambda e: liveness_kill(cluster, e))]
    if not ends:
        return
    end = max(ends, key=lambda each: each.at)
    pod, how = cluster.pod(end), how_it_ended(cluster, end)
    name = "Startup" if "startup" in how else "Liveness"
    failure = probe_failure(cluster, pod, name) if pod else None
    fault = _why_it_kills(cluster, end, f"{name.lower()}Probe", failure)
    cause = fault or Cause(
        "Ray had stopped answering its health check, and the probe only reacted",
        "Read the logs of the dashboard agent, the raylet and GCS under /tmp/ray, and see if the pod is short of CPU.",
    )
    yield Finding(
        kind=PROBE_FAULT if fault else AGENT_UNAVAILABLE,
        role=causal_role(cluster, ends),
        since=series_of(cluster, end)[0].at,
        summary=sentence(f"{name_terminated(end)} {how}: {cause.why}"),
        impact=impact_of_terminations(cluster, ends),
        cause=(
            *([kubelets_words(failure)] if failure else []),
            *termination_claims(cluster, end)[:1],
            *([seen(cause.setting, cluster.obj)] if cause.setting else []),
        ),
        error_read=True,
        effects=effects_of_head_loss(cluster, end) if end.head and end.main else (),
        ruled_out=("its memory limit", "a crash"),
        unknown=() if cause.exact else ("Whether what the probe asks had really hung.",),
        remedy=f"{cause.remedy} {after_editing(cluster.owner.obj, head=end.head)}" if fault else cause.remedy,
        command=kubectl("describe", end.pod),
        prevention="Let liveness probes tolerate minutes of failure: a restart costs far more than a slow answer."
        if fault
        else "",
        affected=(cluster.ref, *(each.pod for each in ends)),
    )


@PROBE_FAULT.cluster_rule(priority=300)
def holds_back_a_pod(cluster: ClusterContext) -> Findings:
    waiting = [(pod, probe_failure(cluster, pod, "Readiness", "Startup")) for pod in long_unready(cluster)]
    faulty = [
        (pod, failure, fault) for pod, failure in waiting if failure and (fault := _why_unready(cluster, pod, failure))
    ]
    if not faulty:
        if waiting and cluster.probe is None:
            yield Inconclusive(PROBE_FAULT)
        return
    pods, (pod, failure, cause) = [each[0] for each in faulty], faulty[0]
    yield Finding(
        kind=PROBE_FAULT,
        role=cluster.role,
        since=changed_at(pod, "Ready"),
        summary=sentence(f"A probe keeps {some([each.name for each in pods], 2)} unready: {cause.why}"),
        impact=(seen(f"Services send nothing to {some([each.name for each in pods], 3)}.", *pods[:3]),),
        cause=(
            kubelets_words(failure),
            *([seen(cause.setting, cluster.obj)] if cause.setting else []),
            *([seen("Ray lists the pod as alive.", cluster.probe)] if is_alive(cluster, pod) else []),
        ),
        error_read=True,
        unknown=() if cause.exact else ("Whether the probe is wrong, or what it asks is really down.",),
        remedy=f"{cause.remedy} {after_editing(cluster.owner.obj, head=pod.is_head)}",
        command=kubectl("describe", pod.ref),
        affected=(cluster.ref, *(each.ref for each in pods)),
    )


def _why_it_kills(
    cluster: ClusterContext, end: TerminationRecord, name: str, failure: KubeEvent | None
) -> Cause | None:
    """None if the probe only reacted."""
    group = group_named(cluster, end.group, head=end.head)
    container = group.ray_field if end.main else group.container_field(end.container)
    probe = written_probe(group, name, end.container) if container else {}
    field = f"{container}.{name}" if container else f"the {name} of the injected container {end.container}"
    if cannot_run(failure):
        return _cannot_run(group, field, probe)
    if end.main and (wrong := _wrong_port(group, field, probe, failure)):
        return wrong
    allowed = nested.integer(probe, "periodSeconds", default=10) * nested.integer(probe, "failureThreshold", default=3)
    if end.main and asks_only_ray(group, name) and (not probe or allowed >= PATIENT_SECONDS):
        return None
    delay, timeout = nested.integer(probe, "initialDelaySeconds"), nested.integer(probe, "timeoutSeconds", default=1)
    setting = f"{field} waits {delay}s, and then allows {allowed}s of failures, with {timeout}s for each answer."
    if mentions("HTTP probe failed with statuscode: 40[134]", failure.whole if failure else ""):
        return _wrong_path(group, field)
    if not end.was_ready and delay + allowed < PATIENT_SECONDS:
        return Cause(
            f"it was not ready yet, and the probe gives it only {delay + allowed}s to start",
            f"Correct the probe in {field}: raise initialDelaySeconds or failureThreshold, to allow some minutes.",
            setting=setting,
        )
    return Cause(
        "what the probe asks did not answer in time",
        f"See what {field} asks. If it was only busy, correct the probe: raise timeoutSeconds and failureThreshold.",
        setting=setting * bool(probe),
        exact=False,
    )


def _why_unready(cluster: ClusterContext, pod: Pod, failure: KubeEvent) -> Cause | None:
    """None unless the probe is at fault."""
    group, name = group_of(cluster, pod), probe_name(failure)
    probe, field = written_probe(group, name), f"{group.ray_field}.{name}"
    if cannot_run(failure):
        return _cannot_run(group, field, probe)
    if not probe or asks_only_ray(group, name):
        return None
    if wrong := _wrong_port(group, field, probe, failure):
        return wrong
    answering = cluster.history.answering_since
    if not (is_alive(cluster, pod) and answering and cluster.timer.observed_for(answering.at, READY_SECONDS / 2)):
        return None
    if group.spec.named_port("serve", SERVE_PORT) in ports_asked(group, probe):
        if pod.is_head and cluster.serve and not cluster.serve.apps:
            remedy = f"Correct the probe in {field}: {_right_target(group)}"
            return Cause("it asks Serve, which the operator deploys only once the head is ready", remedy)
        if not (cluster.serve and cluster.all_serving and cluster.serve.proxies.get(pod.ip) == "HEALTHY"):
            return None
    if mentions("HTTP probe failed with statuscode: 40[134]", failure.whole):
        return _wrong_path(group, field)
    remedy = f"Check what {field} asks. If that is not what the pod needs, correct the probe: {_right_target(group)}"
    return Cause("the template's own probe fails while Ray is alive", remedy, exact=False)


def _cannot_run(group: Group, field: str, probe: Json) -> Cause:
    why = "the probe cannot run, because a command or file that it needs is missing"
    if probe:
        return Cause(why, f"Correct the probe in {field}, or add that to the image. {_right_target(group)}")
    remedy = f"Add bash and wget to the image, or write a probe in {field}: {_right_target(group)}"
    return Cause(why, remedy, setting="The probe is the operator's own, which needs bash, and under KubeRay wget.")


def _wrong_port(group: Group, field: str, probe: Json, failure: KubeEvent | None) -> Cause | None:
    params = group.spec.start_params
    used = {agent_port(group), SERVE_PORT, *(group.spec.port_param(name, 0) for name in params if "port" in name)}
    defaults = {"metrics-export-port": METRICS_PORT}
    if not group.worker_group:
        defaults |= {"port": int(GCS_PORT), "dashboard-port": DASHBOARD_PORT, "ray-client-server-port": CLIENT_PORT}
    used |= {port for name, port in defaults.items() if name not in params} | {group.spec.named_port("serve", 0)}
    stray = sorted(ports_asked(group, probe) - used)
    if not (stray and failure and mentions("connection refused", failure.whole)):
        return None
    return Cause(
        f"the probe asks port {stray[0]}, which Ray does not listen on in this pod",
        f"Unless a server of your own should listen there, correct the probe in {field}: {_right_target(group)}",
        setting=f"{field} asks port {stray[0]}.",
    )


def _wrong_path(group: Group, field: str) -> Cause:
    why = "the probe asks for a path that does not exist, or that needs a token"
    return Cause(why, f"Correct the probe in {field}: {_right_target(group)}")


def _right_target(group: Group) -> str:
    return f"Ray answers an httpGet of /api/local_raylet_healthz on port {agent_port(group)}."


@IDLE_WORKER_NOT_READY.cluster_rule(priority=310)
def idle_worker(cluster: ClusterContext) -> Findings:
    waiting = [pod for pod in long_unready(cluster) if pod.is_worker] if cluster.owner.is_service else []
    if waiting and cluster.serve is None:
        yield Inconclusive(IDLE_WORKER_NOT_READY)
    if not cluster.all_serving or cluster.outage:
        return
    if not (
        pods := [
            pod for pod in waiting if _idle(cluster, pod) and not cannot_run(probe_failure(cluster, pod, "Readiness"))
        ]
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


def _holds_replica(cluster: ClusterContext, pod: Pod) -> bool:
    apps = cluster.serve.apps.values() if cluster.serve else ()
    return any(pod.ip in each.replica_ips for app in apps for each in app.deployments.values())


def _idle(cluster: ClusterContext, pod: Pod) -> bool:
    listed = cluster.probe is not None and cluster.probe.answer.nodes is not None
    started = running_since(pod)
    joined_old_head = any(started and started < end.at for end in cluster.head_terminations)
    return not _holds_replica(cluster, pod) and (is_alive(cluster, pod) or not (listed or joined_old_head))
