"""Services that miss pods that work."""

import json
from datetime import datetime

from rayledger_core.diagnosis import outages, termination_text
from rayledger_core.diagnosis.context import ClusterContext
from rayledger_core.diagnosis.findings import CausalRole, Finding, Findings, Inconclusive, inferred, seen
from rayledger_core.diagnosis.kube_events import notices
from rayledger_core.diagnosis.rules.creation import refused_services
from rayledger_core.diagnosis.text import brief, kubectl, writer
from rayledger_core.ray import labels, names, specs
from rayledger_core.state import KubeObject, Pod
from rayledger_core.state.history import roles

KIND = "ServiceMisrouted"
OPERATOR_ROUTES = 20


def serve_service_misses(site: ClusterContext) -> Findings:
    case = site.case
    incremental = "Incremental" in specs.string(case.owner.spec, "upgradeStrategy", "type")
    if not (case.is_service and site.active) or incremental or outages.ready_endpoints(case) is None:
        return
    if site.serve is None:
        yield Inconclusive(KIND)
        return
    front = roles.serve_service(site.view, case.owner)
    if not site.any_serving or not (fault := _serve_fault(site, front)):
        return
    cut_off = case.outage if case.outage and not case.outage.apps else None
    since = cut_off.since if cut_off else _unrouted_since(site)
    if not cut_off and not site.timer.watched(since, OPERATOR_ROUTES):
        return
    name = names.serve_service(case.owner.body)
    if front:
        refusals = notices(site.view, case.owner, "FailedToUpdateService", since=site.cluster.created)
    else:
        refusals = refused_services(case)
    remedy, command = _repair(site, front)
    yield Finding(
        kind=KIND,
        part=CausalRole.TRIGGER if cut_off else CausalRole.ASIDE,
        since=since,
        summary=f"The apps run, but Service {name} {fault}.",
        impact=(inferred(f"Requests to {name} do not reach the apps.", front),),
        cause=(
            *(seen(f"The operator's write was refused: {brief(each.message)}", each) for each in refusals[:1]),
            seen(f"Service {name} {fault}.", front, case.history.endpoint_lost),
            *([seen(f"{writer(front.manager)} wrote it last.", front)] if front and front.manager else []),
        ),
        ruled_out=("a fault in the apps",),
        remedy=remedy,
        command=command,
        prevention="Change the Service through spec.serveService, and keep other tools from writing it.",
        affected=(site.cluster.ref, *([front.ref] if front else [])),
    )


def head_service_misses(site: ClusterContext) -> Findings:
    fault, up = head_service_fault(site), site.head_up_since
    if not (fault and up and site.head and site.timer.passed(up, OPERATOR_ROUTES)):
        return
    name = names.head_service(site.cluster.body)
    front = site.view.objects.named("Service", site.cluster.ref.namespace, name)
    yield Finding(
        kind=KIND,
        detail="head",
        part=site.part,
        since=up,
        summary=f"The head is up, but Service {name} {fault}.",
        impact=(inferred("New workers, clients and KubeRay cannot find the head.", front),),
        cause=(seen(f"Service {name} {fault}.", front, site.head),),
        effects=termination_text.unready(
            [pod for pod in site.workers if not pod.ready], "since that name leads nowhere"
        ),
        remedy="Make the Service's selector and the head's labels agree.",
        command=kubectl("describe", front.ref if front else site.cluster.ref),
        prevention="Do not set ray.io/identifier or app.kubernetes.io/created-by in the head's template.",
        affected=(site.cluster.ref, site.head.ref),
    )


def head_service_fault(site: ClusterContext) -> str:
    front = site.view.objects.named("Service", site.cluster.ref.namespace, names.head_service(site.cluster.body))
    return _mismatch(front, [site.head]) if front and site.head else ""


def _serve_fault(site: ClusterContext, front: KubeObject | None) -> str:
    if front is None:
        return "does not exist"
    selected = specs.string(front.spec, "selector", labels.CLUSTER)
    if not outages.ready_endpoints(site.case):
        if selected not in ("", *(each.cluster.name for each in site.case.sites)):
            return f"selects cluster {selected}, not {site.cluster.name}"
        proxies = site.serve.proxies if site.serve else {}
        able = [pod for pod in site.pods if pod.ready and (pod.is_worker or proxies.get(pod.ip) == "HEALTHY")]
        wanted = [pod for pod in able if pod.is_worker or not site.case.owner.spec.get("excludeHeadPodFromServeSvc")]
        return _mismatch(front, wanted) if selected in ("", site.cluster.name) else ""
    port = specs.named_port(specs.head(site.cluster.spec), "serve", 8000)
    targets = [each.get("targetPort") or each.get("port") for each in specs.sequence(front.spec, "ports")]
    if site.probe and site.probe.answer.proxy_healthy and all(type(each) is int and each != port for each in targets):
        return f"sends to port {', '.join(map(str, targets))}, while Serve answers on {port}"
    return ""


def _mismatch(front: KubeObject, pods: list[Pod]) -> str:
    selector = specs.strings(front.spec, "selector")
    lacking = [
        sorted(f"{key}={value}" for key, value in selector.items() if pod.labels.get(key) != value) for pod in pods
    ]
    nearest = min(lacking, key=len, default=None)
    return f"selects {', '.join(nearest)}, which no working pod has" if nearest else ""


def _unrouted_since(site: ClusterContext) -> datetime:
    lost = None if outages.ready_endpoints(site.case) else site.case.history.endpoint_lost
    times = [*(app.serving_since for app in site.history.apps.values()), lost.at if lost else None]
    return max(filter(None, times), default=site.cluster.created)


def _repair(site: ClusterContext, front: KubeObject | None) -> tuple[str, str]:
    if front is None:
        return "The operator makes the Service again. If it does not, its Events say why.", kubectl(
            "describe", site.case.owner.ref
        )
    right = {labels.CLUSTER: site.cluster.name, labels.SERVE: "true"}
    if front.spec.get("selector") == right:
        return "Compare the Service's ports and selector with the pods'.", kubectl("describe", front.ref)
    patch = json.dumps([{"op": "replace", "path": "/spec/selector", "value": right}], separators=(",", ":"))
    return "Point the Service back at the pods that serve.", kubectl("patch", front.ref, "--type=json", f"-p '{patch}'")
