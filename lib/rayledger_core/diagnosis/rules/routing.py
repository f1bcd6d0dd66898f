"""Services that do not route to pods that work."""

import json
from datetime import datetime

from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import CausalRole, ClusterContext
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind, Inconclusive
from rayledger_core.diagnosis.kube_events import events_about
from rayledger_core.diagnosis.outages import misdirected_ports, ready_endpoints
from rayledger_core.diagnosis.rules.creation import refused_services
from rayledger_core.diagnosis.rules.queues import STUCK_IN_QUEUE
from rayledger_core.diagnosis.serve_address import serve_address
from rayledger_core.diagnosis.termination_text import unready_workers
from rayledger_core.diagnosis.text import kubectl, name_writer
from rayledger_core.kube.text import brief
from rayledger_core.ray import labels, names
from rayledger_core.state import Pod, Service

SERVICE_MISROUTED = IncidentKind("ServiceMisrouted", may_quote_logs=False)


ROUTING_SECONDS = 20


@SERVICE_MISROUTED.cluster_rule(priority=30)
def serve_service_misses(cluster: ClusterContext) -> Findings:
    owner = cluster.owner
    if not (owner.service and cluster.active) or owner.service.spec.incremental or ready_endpoints(owner) is None:
        return
    if cluster.serve is None:
        yield Inconclusive(SERVICE_MISROUTED)
        return
    service = owner.serve_service
    if not cluster.any_serving or not (fault := _serve_fault(cluster, service)):
        return
    if (address := serve_address(cluster)) and not address.reachable:
        return
    # After an eviction the endpoints have long been gone, and the new cluster's take a moment to appear.
    cut_off = owner.outage if owner.outage and not (owner.outage.apps or owner.is_open(STUCK_IN_QUEUE.name)) else None
    since = cut_off.since if cut_off else _unrouted_since(cluster)
    if not cut_off and not cluster.timer.observed_for(since, ROUTING_SECONDS):
        return
    name = names.serve_service(owner.obj.body)
    if service:
        refusals = events_about(cluster.view, owner.obj, "FailedToUpdateService", since=cluster.obj.created)
    else:
        refusals = refused_services(owner)
    remedy, command = _repair(cluster, service)
    yield Finding(
        kind=SERVICE_MISROUTED,
        role=CausalRole.TRIGGER if cut_off else CausalRole.UNRELATED,
        since=since,
        summary=f"The apps run, but Service {name} {fault}.",
        impact=(inferred(f"Requests to {name} do not reach the apps.", service),),
        cause=(
            *(seen(f"The operator's write was refused: {brief(each.message)}", each) for each in refusals[:1]),
            seen(f"Service {name} {fault}.", service, owner.endpoint_lost),
            *([seen(f"{name_writer(service.manager)} wrote it last.", service)] if service and service.manager else []),
        ),
        ruled_out=("a fault in the apps",),
        remedy=remedy,
        command=command,
        prevention="Change the Service through spec.serveService, and keep other tools from writing it.",
        affected=(cluster.ref, *([service.ref] if service else [])),
        cuts_route=True,
    )


@SERVICE_MISROUTED.cluster_rule(priority=250)
def head_service_misses(cluster: ClusterContext) -> Findings:
    fault, up = head_service_fault(cluster), cluster.head_up_since
    if not (fault and up and cluster.head and cluster.timer.passed(up, ROUTING_SECONDS)):
        return
    name = names.head_service(cluster.obj.body)
    service = cluster.view.objects.named(Service, cluster.ref.namespace, name)
    yield Finding(
        kind=SERVICE_MISROUTED,
        detail="head",
        role=cluster.role,
        since=up,
        summary=f"The head is up, but Service {name} {fault}.",
        impact=(inferred("New workers, clients and KubeRay cannot find the head.", service),),
        cause=(seen(f"Service {name} {fault}.", service, cluster.head),),
        effects=unready_workers(cluster.not_ready_workers, "because that Service does not reach the head"),
        remedy="Make the Service's selector and the head's labels agree.",
        command=kubectl("describe", service.ref if service else cluster.ref),
        prevention="Do not set ray.io/identifier or app.kubernetes.io/created-by in the head's template.",
        affected=(cluster.ref, cluster.head.ref),
    )


def head_service_fault(cluster: ClusterContext) -> str:
    service = cluster.view.objects.named(Service, cluster.ref.namespace, names.head_service(cluster.obj.body))
    return _mismatch(service, [cluster.head]) if service and cluster.head else ""


def _serve_fault(cluster: ClusterContext, service: Service | None) -> str:
    if service is None:
        return "does not exist"
    selected = service.selected_cluster
    if not ready_endpoints(cluster.owner):
        if selected not in ("", *(each.name for each in cluster.owner.clusters)):
            return f"selects cluster {selected}, not {cluster.name}"
        proxies = cluster.serve.proxies if cluster.serve else {}
        able = [pod for pod in cluster.pods if pod.ready and (pod.is_worker or proxies.get(pod.ip) == "HEALTHY")]
        head_excluded = cluster.owner.service and cluster.owner.service.spec.exclude_head
        wanted = [pod for pod in able if pod.is_worker or not head_excluded]
        return _mismatch(service, wanted) if selected in ("", cluster.name) else ""
    if ports := misdirected_ports(cluster):
        return f"sends to port {', '.join(map(str, ports[0]))}, while Serve answers on {ports[1]}"
    return ""


def _mismatch(service: Service, pods: list[Pod]) -> str:
    selector = service.selector
    lacking = [
        sorted(f"{key}={value}" for key, value in selector.items() if pod.labels.get(key) != value) for pod in pods
    ]
    nearest = min(lacking, key=len, default=None)
    # The operator gives a head that label when its proxy answers, so the selector is not at fault.
    if not nearest or nearest == [f"{labels.SERVE}=true"]:
        return ""
    return f"selects {', '.join(nearest)}, which no working pod has"


def _unrouted_since(cluster: ClusterContext) -> datetime:
    routed = ready_endpoints(cluster.owner) and not misdirected_ports(cluster)
    lost = None if routed else cluster.owner.endpoint_lost
    times = [*(app.serving_since for app in cluster.history.apps.values()), lost.at if lost else None]
    return max(filter(None, times), default=cluster.obj.created)


def _repair(cluster: ClusterContext, service: Service | None) -> tuple[str, str]:
    if service is None:
        remedy = "The operator makes the Service again. If it does not, its Events say why."
        return remedy, kubectl("describe", cluster.owner.ref)
    right = {labels.CLUSTER: cluster.name, labels.SERVE: "true"}
    if service.selector == right:
        return "Compare the Service's ports and selector with the pods'.", kubectl("describe", service.ref)
    patch = json.dumps([{"op": "replace", "path": "/spec/selector", "value": right}], separators=(",", ":"))
    command = kubectl("patch", service.ref, "--type=json", f"-p '{patch}'")
    return "Point the Service back at the pods that serve.", command
