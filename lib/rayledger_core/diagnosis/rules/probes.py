"""Pods that Kubernetes holds to be unwell while Ray is fine."""

import re

from rayledger_core.diagnosis import termination_impact, termination_text
from rayledger_core.diagnosis.context import ClusterContext, changed_at, running_since
from rayledger_core.diagnosis.findings import Finding, Findings, Inconclusive, inferred, quoted, seen
from rayledger_core.diagnosis.kube_events import KubeEvent, notices
from rayledger_core.diagnosis.outages import ready_endpoints
from rayledger_core.diagnosis.text import brief, kubectl, sentence, some
from rayledger_core.state import Pod
from rayledger_proto.incidents import Claim

KIND = "ProbeFault"
BECOMES_READY = 45
PROBE_PERIOD = 6
_CANNOT_RUN = re.compile(
    r"command not found|executable file not found|[:\]] not found|no such file or directory", re.IGNORECASE
)
# The runtime's words for a probe of a container that has just ended.
_TOO_LATE = re.compile(r"code = NotFound|CONTAINER_EXITED|stopped (container|state)|no running task")
_LOOSEN = "Correct the probe in the pod template, or remove it so that the operator's own applies."


def kills_a_container(site: ClusterContext) -> Findings:
    killed = [
        (each, kill)
        for each in termination_impact.own_deaths(site)
        if (kill := termination_impact.liveness_kill(site, each))
    ]
    if not (deaths := [each for each, _ in killed if termination_impact.unsettled(site, each, KIND)]):
        return
    death, pod = deaths[-1], site.pod(deaths[-1])
    failure = _failure(site, pod, "Liveness", "Startup") if pod else None
    broken = _cannot_run(failure)
    yield Finding(
        kind=KIND,
        part=termination_impact.part(site, deaths),
        since=termination_impact.run_of(site, death)[0].at,
        summary=sentence(f"The kubelet killed {termination_text.who(death)} for failing its liveness probe"),
        impact=termination_text.toll(site, deaths),
        cause=(*([_result(failure)] if failure else []), *termination_text.account(site, death)[:1]),
        effects=termination_text.effects_of_head(site, death) if death.head else (),
        ruled_out=("its memory limit", "a crash"),
        unknown=() if broken else ("Whether Ray had really hung, or the probe is wrong or too impatient.",),
        remedy=_LOOSEN,
        command=kubectl("describe", death.pod),
        prevention="Give liveness probes minutes of patience: a restart costs far more than a slow answer.",
        affected=(site.cluster.ref, *(each.pod for each in deaths)),
    )


def holds_back_a_pod(site: ClusterContext) -> Findings:
    waiting = [(pod, _failure(site, pod, "Readiness", "Startup")) for pod in _long_unready(site)]
    faulty = [(pod, failure) for pod, failure in waiting if failure and _wrongly(site, pod, failure)]
    if not faulty:
        if waiting and site.probe is None:
            yield Inconclusive(KIND)
        return
    pods, (pod, failure) = [pod for pod, _ in faulty], faulty[0]
    fine = (
        "Ray lists the pod as alive, so the probe is at fault." if _alive(site, pod) else "The probe itself cannot run."
    )
    yield Finding(
        kind=KIND,
        part=site.part,
        since=changed_at(pod, "Ready"),
        summary=sentence(f"A faulty probe keeps {some([each.name for each in pods], 2)} unready"),
        impact=(seen(f"Services send nothing to {some([each.name for each in pods], 3)}.", *pods[:3]),),
        cause=(_result(failure), inferred(fine, site.probe)),
        remedy=_LOOSEN,
        command=kubectl("describe", pod.ref),
        prevention="KubeRay's own probes need bash and wget in the image.",
        affected=(site.cluster.ref, *(each.ref for each in pods)),
    )


def idle_worker(site: ClusterContext) -> Findings:
    waiting = [pod for pod in _long_unready(site) if pod.is_worker] if site.case.is_service else []
    if waiting and site.serve is None:
        yield Inconclusive("IdleWorkerNotReady")
    if not site.all_serving or site.outage:
        return
    if not (pods := [pod for pod in waiting if _idle(site, pod) and not _cannot_run(_failure(site, pod, "Readiness"))]):
        return
    # A worker's readiness trails the start of its first replica.
    starts = filter(None, (app.serving_since for app in site.history.apps.values()))
    if not (
        site.case.is_open("IdleWorkerNotReady")
        or site.timer.watched(max(starts, default=site.cluster.created), PROBE_PERIOD)
    ):
        return
    names = termination_text.workers([pod.name for pod in pods])
    single = ready_endpoints(site.case) == 1 and site.active
    located = site.probe is not None and site.probe.answer.serve is not None
    yield Finding(
        kind="IdleWorkerNotReady",
        severity="info",
        since=min(changed_at(pod, "Ready") for pod in pods),
        summary=sentence(f"{names}: not ready for want of a Serve replica, which is harmless"),
        impact=(seen("None: every app is running." + " All traffic goes through one endpoint." * single, site.probe),),
        cause=(
            (seen if located else inferred)(f"Serve has placed no replica on {names}.", site.probe, *pods[:3]),
            inferred("Serve runs a proxy only beside a replica, and a worker's readiness follows that proxy."),
        ),
        remedy="Nothing needs doing.",
        prevention="For a second endpoint, run two replicas with max_replicas_per_node: 1." if single else "",
        affected=(site.cluster.ref, *(pod.ref for pod in pods)),
    )


def _long_unready(site: ClusterContext) -> list[Pod]:
    running = ((pod, started) for pod in site.pods if (started := running_since(pod)) and pod.ray and not pod.ray.ready)
    return [pod for pod, started in running if site.timer.passed(max(started, changed_at(pod, "Ready")), BECOMES_READY)]


def _failure(site: ClusterContext, pod: Pod, *probes: str) -> KubeEvent | None:
    failures = [each for each in notices(site.view, pod, "Unhealthy") if each.message.startswith(probes)]
    failures = [each for each in failures if not _TOO_LATE.search(each.whole)]
    return next((each for each in failures if _cannot_run(each)), failures[0] if failures else None)


def _result(failure: KubeEvent) -> Claim:
    return quoted("The kubelet says", failure.whole, failure, pick=brief)


def _cannot_run(failure: KubeEvent | None) -> bool:
    return failure is not None and _CANNOT_RUN.search(failure.whole) is not None


def _wrongly(site: ClusterContext, pod: Pod, failure: KubeEvent) -> bool:
    if _cannot_run(failure):
        return True
    if pod.is_worker and site.case.is_service:
        return site.serve is not None and site.serve.proxies.get(pod.ip) == "HEALTHY" and _holds_replica(site, pod)
    answering = site.history.answering
    return _alive(site, pod) and answering is not None and site.timer.watched(answering.at, BECOMES_READY / 2)


def _alive(site: ClusterContext, pod: Pod) -> bool:
    nodes = site.probe.answer.nodes if site.probe else None
    return any(node.alive and node.ip == pod.ip for node in nodes or ())


def _holds_replica(site: ClusterContext, pod: Pod) -> bool:
    apps = site.serve.apps.values() if site.serve else ()
    return any(pod.ip in each.replica_ips for app in apps for each in app.deployments.values())


def _idle(site: ClusterContext, pod: Pod) -> bool:
    listed = site.probe is not None and site.probe.answer.nodes is not None
    started = running_since(pod)
    joined_old_head = any(started and started < death.at for death in site.head_deaths)
    return not _holds_replica(site, pod) and (_alive(site, pod) or not (listed or joined_old_head))
