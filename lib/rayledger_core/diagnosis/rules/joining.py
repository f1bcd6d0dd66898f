"""Workers that wait for a head that is up."""

import re
from datetime import datetime

from rayledger_core.diagnosis import termination_text
from rayledger_core.diagnosis.context import ClusterContext
from rayledger_core.diagnosis.findings import Finding, Findings, inferred, quoted, seen
from rayledger_core.diagnosis.rules import routing
from rayledger_core.diagnosis.rules.starting import lacking
from rayledger_core.diagnosis.text import brief, clock, kubectl, sentence
from rayledger_core.ray import names, specs
from rayledger_core.state import Pod
from rayledger_core.state.history.records import LogTail
from rayledger_proto.incidents import Claim

WAITER = "wait-gcs-ready"
JOINS = 90
"""Seconds. The check starts Python on a fifth of a core, so even success is slow."""
JOINS_IF_SUSPECT = 30
"""Also as long as CoreDNS remembers that a name did not exist."""
_STEPS = {
    "name": re.compile(
        r"cannot resolve|not known|name resolution|gaierror|dns resolution|no such host|name not found|c-ares"
    ),
    "connection": re.compile(r"cannot connect|refused|no route|unreachable"),
    "health": re.compile(r"fails its check|unauthenticated|ssl|tls|handshake"),
}
_SUMMARIES = {
    "name": "the name {host} does not resolve in their pods",
    "connection": "they cannot connect to {host}:{port}",
    "health": "GCS at {host}:{port} fails their health check",
    "": "they do not reach it at {host}:{port}",
}
_REMEDIES = {
    "name": "Confirm that the name does not resolve; then correct the pods' DNS settings, or the cluster's DNS.",
    "connection": "Confirm that the port is closed to workers; then look for a NetworkPolicy or a changed GCS port.",
    "health": "Run the check by hand; then give the workers the head's token, TLS settings and Ray version.",
    "": "Try the name and the port from a waiting worker. The error says which of the two fails.",
}


def cannot_join(site: ClusterContext) -> Findings:
    up = site.head_up_since
    if up is None or site.head is None or routing.head_service_fault(site):
        return
    if not (pods := [pod for pod in site.workers if _overdue(site, pod, up)]):
        return
    pod, port = pods[0], specs.gcs_port(site.cluster.spec)
    host = pod.head_host or names.head_host(site.cluster.body, site.case.policy.cluster_domain)
    step, clues = _failing_step(site, pod, host)
    yield Finding(
        kind="WorkerCannotJoin",
        part=site.part,
        since=max(up, _waiting_since(pod) or up),
        summary=f"The head is up, but workers wait in init: {_SUMMARIES[step].format(host=host, port=port)}.",
        impact=lacking(site, pods),
        cause=(
            *clues,
            seen(
                f"Head {site.head.name} has been up since {clock(up)}, yet {pod.name} waits in {WAITER}.",
                site.head,
                pod,
            ),
        ),
        stuck=(inferred(f"{WAITER} has no deadline, so it will wait for ever."),),
        ruled_out=("the head",),
        unknown=() if step else ("Which step fails: the name, the connection or GCS's health.",),
        not_allowed=termination_text.missing_log(site.case.policy, _words(site, pod)),
        remedy=_REMEDIES[step],
        command=kubectl("exec", pod.ref, "-c", WAITER, "--", _check(step, host, port)),
        prevention="Leave dnsPolicy at ClusterFirst; with hostNetwork, use ClusterFirstWithHostNet."
        if step == "name"
        else "",
        affected=(site.cluster.ref, *(each.ref for each in pods)),
    )


def _waiting_since(pod: Pod) -> datetime | None:
    return next((each.running_since for each in pod.init_containers if each.name == WAITER), None)


def _overdue(site: ClusterContext, pod: Pod, up: datetime) -> bool:
    if (since := _waiting_since(pod)) is None:
        return False
    suspect = _odd_resolver(pod) or _logged_step(site, pod)[0] == "name"
    return site.timer.passed(max(up, since), JOINS_IF_SUSPECT if suspect else JOINS)


def _failing_step(site: ClusterContext, pod: Pod, host: str) -> tuple[str, tuple[Claim, ...]]:
    step, line = _logged_step(site, pod)
    clues = [quoted("Its init container says", line, _words(site, pod), pick=brief)] if step else []
    if (odd := _odd_resolver(pod)) and step in ("", "name"):
        verdict = inferred(f"So they do not use the cluster's DNS, and {host} does not resolve in them.", pod)
        return "name", (seen(sentence(f"These pods have {odd}"), pod), *(clues or [verdict]))
    if step in ("", "name") and (odd_name := _odd_name(site, pod, host)):
        return "name", (odd_name, *clues)
    return step, tuple(clues)


def _odd_name(site: ClusterContext, pod: Pod, host: str) -> Claim | None:
    service, domain = host.partition(".")[0], host.partition(".svc.")[2]
    if not site.view.objects.named("Service", pod.ref.namespace, service):
        return seen(f"Workers look for {host}, and there is no Service {service}.", pod)
    if domain not in ("", usual := site.case.policy.cluster_domain):
        return inferred(f"Workers were given the domain {domain}, where this cluster's is taken to be {usual}.", pod)
    return None


def _odd_resolver(pod: Pod) -> str:
    if pod.dns_policy == "None":
        return f"dnsPolicy None, with name server {', '.join(pod.nameservers)}"
    if pod.dns_policy == "Default":
        return "dnsPolicy Default, which is the node's resolver"
    return "hostNetwork with dnsPolicy ClusterFirst" if pod.host_network and pod.dns_policy == "ClusterFirst" else ""


def _words(site: ClusterContext, pod: Pod) -> LogTail | None:
    """Only a few captures are kept, and any waiting worker of the group speaks for the rest."""
    alike = {each.uid for each in site.workers if each.group == pod.group and _waiting_since(each)}
    return next(
        (each for each in site.history.log_tails[::-1] if each.pod_uid in alike and each.container == WAITER), None
    )


def _logged_step(site: ClusterContext, pod: Pod) -> tuple[str, str]:
    words = _words(site, pod)
    for line in words.log.splitlines()[::-1] if words else ():
        if step := next((step for step, pattern in _STEPS.items() if pattern.search(line.lower())), ""):
            return step, line.removeprefix(f"{WAITER}: ")
    return "", ""


def _check(step: str, host: str, port: str) -> str:
    if step == "health":
        return f"ray health-check --address {host}:{port}"
    call = f"gethostbyname('{host}')" if step == "name" else f"create_connection(('{host}', {port}), 5)"
    return f'python -c "import socket; print(socket.{call})"'
