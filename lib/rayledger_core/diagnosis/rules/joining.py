"""Workers that cannot join a head that is up."""

import re
from datetime import datetime

from rayledger_core.diagnosis import network_policies
from rayledger_core.diagnosis.claims import inferred, quoted, seen
from rayledger_core.diagnosis.context import ClusterContext, running_since
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind, Inconclusive
from rayledger_core.diagnosis.pod_settings import after_editing, group_of
from rayledger_core.diagnosis.rules.routing import head_service_fault
from rayledger_core.diagnosis.rules.version_skew import VERSION_SKEW
from rayledger_core.diagnosis.termination_text import impact_of_missing_pods, why_no_log
from rayledger_core.diagnosis.text import kubectl, name_workers
from rayledger_core.kube.text import brief, clock, sentence, some, value
from rayledger_core.ray import images, names
from rayledger_core.ray.errors import bearing_on_failure
from rayledger_core.state import Pod
from rayledger_core.state.history.records import LogTail
from rayledger_proto.incidents import Claim

WORKER_CANNOT_JOIN = IncidentKind("WorkerCannotJoin")


INIT_CONTAINER = "wait-gcs-ready"
JOIN_SECONDS = 90
"""The init container's check starts Python on a fifth of a core, so even success is slow."""
JOIN_SECONDS_IF_DNS_SUSPECT = 30
"""This is also how long CoreDNS caches that a name did not exist."""
REGISTER_SECONDS = 120
_MUST_AGREE = ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN", "RAY_USE_TLS", "RAY_TLS_CA_CERT")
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


@WORKER_CANNOT_JOIN.cluster_rule(priority=260)
def cannot_join(cluster: ClusterContext) -> Findings:
    up = cluster.head_up_since
    if up is None or cluster.head is None or head_service_fault(cluster):
        return
    if not (pods := [pod for pod in cluster.workers if _overdue(cluster, pod, up)]):
        return
    pod, port = pods[0], cluster.obj.spec.gcs_port
    host = pod.head_host or names.head_host(cluster.obj.body, cluster.owner.policy.cluster_domain)
    step, clues = _failing_step(cluster, pod, host)
    if barrier := network_policies.to_dns(cluster, pod) if step in ("", "name") else None:
        step, clues = "name", (barrier.claim, *clues)
    if step in ("", "health") and (difference := _version_difference(cluster, pod)):
        yield _other_version(cluster, [each for each in pods if each.group == pod.group], difference, clues)
        return
    yield Finding(
        kind=WORKER_CANNOT_JOIN,
        role=cluster.role,
        since=max(up, _waiting_since(pod) or up),
        summary=f"The head is up, but workers wait in init: {_SUMMARIES[step].format(host=host, port=port)}.",
        impact=impact_of_missing_pods(cluster, pods),
        cause=(
            *clues,
            *(_differences(cluster, pod) if step in ("", "health") else ()),
            seen(
                f"Head {cluster.head.name} has been up since {clock(up)}, yet {pod.name} waits in {INIT_CONTAINER}.",
                cluster.head,
                pod,
            ),
        ),
        stuck=(inferred(f"{INIT_CONTAINER} has no deadline, so it will wait for ever."),),
        ruled_out=("the head",),
        unknown=() if step else ("Which step fails: the name, the connection or GCS's health.",),
        not_allowed=why_no_log(cluster.owner.policy, _init_log(cluster, pod)),
        error_read=bool(step),
        remedy=barrier.remedy if barrier else f"{_REMEDIES[step]} {after_editing(cluster.owner.obj, head=False)}",
        command=kubectl("exec", pod.ref, "-c", INIT_CONTAINER, "--", _check_command(step, host, port)),
        prevention="Leave dnsPolicy at ClusterFirst; with hostNetwork, use ClusterFirstWithHostNet."
        if step == "name" and not barrier
        else "",
        affected=(cluster.ref, *(each.ref for each in pods)),
    )


@WORKER_CANNOT_JOIN.cluster_rule(priority=262)
def never_registers(cluster: ClusterContext) -> Findings:
    """For a worker that is past its init container, or has none."""
    up, answering = cluster.head_up_since, cluster.history.answering_since
    if up is None or answering is None or head_service_fault(cluster):
        return
    if cluster.probe is None or cluster.probe.answer.nodes is None:
        yield Inconclusive(WORKER_CANNOT_JOIN, "unlisted")
        return
    listed = {node.ip for node in cluster.probe.answer.nodes}
    # Ray may know a pod by another address than Kubernetes does.
    if any(node.alive and all(pod.ip != node.ip for pod in cluster.pods) for node in cluster.probe.answer.nodes):
        return
    # One that joined an earlier head restarts by itself.
    lost = max((end.at for end in cluster.head_terminations), default=cluster.obj.created)
    outside = [
        (pod, max(started, up, answering.at))
        for pod in cluster.workers
        if (started := running_since(pod)) and started >= lost and pod.ip not in listed and not pod.restarts
    ]
    if not (outside := [each for each in outside if cluster.timer.passed(each[1], REGISTER_SECONDS)]):
        return
    (pod, since), pods = outside[0], [each[0] for each in outside]
    group = group_of(cluster, pod)
    tails = [each for each in cluster.history.log_tails if each.pod_uid == pod.uid and each.container != INIT_CONTAINER]
    address, own_command = group.spec.start_params.get("address"), group.spec.ray_container.command
    yield Finding(
        kind=WORKER_CANNOT_JOIN,
        detail="unlisted",
        role=cluster.role,
        since=since,
        summary=sentence(f"The head is up, but Ray does not list {name_workers(pods)}, whose container runs"),
        impact=impact_of_missing_pods(cluster, pods),
        cause=(
            *(quoted("Its log says", text, each) for each in tails[-1:] if (text := bearing_on_failure(each.log))),
            seen(f"{pod.name} has run since {clock(since)}, and is not among Ray's nodes.", pod, cluster.probe),
            *(
                [seen(f"{group.field}.rayStartParams sets address to {value(address)}.", cluster.obj)]
                if address
                else []
            ),
            *([seen(f"{group.ray_field}.command is the template's own.", cluster.obj)] if own_command else []),
            *_differences(cluster, pod),
        ),
        unknown=("Whether `ray start` has not been reached, or cannot register with the head.",),
        not_allowed=why_no_log(cluster.owner.policy, tails[-1] if tails else None),
        remedy="Read the worker's log. A command of its own must end, so that `ray start` follows, and `address` must "
        f"be the head's Service and GCS port. {after_editing(cluster.owner.obj, head=False)}",
        command=kubectl("logs", pod.ref, *(["-c", pod.ray.name] if pod.ray else [])),
        affected=(cluster.ref, *(each.ref for each in pods)),
    )


def _images(cluster: ClusterContext, pod: Pod) -> tuple[str, str]:
    """The worker's and the head's, as they run. A template may have been edited since."""
    head = cluster.head
    return (pod.ray.image, head.ray.image) if pod.ray and head and head.ray else ("", "")


def _version_difference(cluster: ClusterContext, pod: Pod) -> str:
    return images.version_difference(*_images(cluster, pod))


def _other_version(cluster: ClusterContext, pods: list[Pod], difference: str, clues: tuple[Claim, ...]) -> Finding:
    pod = pods[0]
    group, (own, heads) = group_of(cluster, pod), _images(cluster, pod)
    return Finding(
        kind=VERSION_SKEW,
        detail="crash",
        role=cluster.role,
        since=_waiting_since(pod) or pod.created,
        summary=sentence(f"{group.name} {difference}, so its workers cannot join"),
        impact=impact_of_missing_pods(cluster, pods),
        cause=(
            seen(f"{pod.name} has the image {own}, and the head has {heads}.", pod, cluster.head),
            inferred("Every node of a cluster must have the same versions of Ray and Python."),
        ),
        error_read=True,
        effects=(seen(f"{pod.name} waits in {INIT_CONTAINER}.", pod), *clues),
        remedy=f"Use one image: set {group.ray_field}.image to {heads}. {after_editing(cluster.owner.obj, head=False)}",
        command=kubectl("edit", cluster.owner.ref),
        prevention="Run `rayledger check -f` on the manifest before applying it.",
        affected=(cluster.ref, *(each.ref for each in pods)),
    )


def _differences(cluster: ClusterContext, pod: Pod) -> tuple[Claim, ...]:
    """Between the head and this worker, in what they must agree on."""
    own, heads = _images(cluster, pod)
    found = [f"Its image is {own}, and the head's is {heads}."] if own != heads else []
    group = group_of(cluster, pod)
    worker, head = group.spec.ray_container.env, cluster.obj.spec.head.ray_container.env
    if unlike := [name for name in _MUST_AGREE if worker.get(name) != head.get(name)]:
        found.append(f"The head and {group.name} do not set {some(unlike)} alike ({group.ray_field}.env).")
    return tuple(seen(text, cluster.obj) for text in found)


def _waiting_since(pod: Pod) -> datetime | None:
    return next((each.running_since for each in pod.init_containers if each.name == INIT_CONTAINER), None)


def _overdue(cluster: ClusterContext, pod: Pod, up: datetime) -> bool:
    if (since := _waiting_since(pod)) is None:
        return False
    suspect = _unusual_resolver(pod) or _logged_step(cluster, pod)[0] == "name" or _version_difference(cluster, pod)
    return cluster.timer.passed(max(up, since), JOIN_SECONDS_IF_DNS_SUSPECT if suspect else JOIN_SECONDS)


def _failing_step(cluster: ClusterContext, pod: Pod, host: str) -> tuple[str, tuple[Claim, ...]]:
    step, line = _logged_step(cluster, pod)
    clues = [quoted("Its init container says", line, _init_log(cluster, pod), pick=brief)] if step else []
    if (odd := _unusual_resolver(pod)) and step in ("", "name"):
        conclusion = inferred(f"So they do not use the cluster's DNS, and {host} does not resolve in them.", pod)
        return "name", (seen(sentence(f"These pods have {odd}"), pod), *(clues or [conclusion]))
    if step in ("", "name") and (odd_name := _wrong_host(cluster, pod, host)):
        return "name", (odd_name, *clues)
    return step, tuple(clues)


def _wrong_host(cluster: ClusterContext, pod: Pod, host: str) -> Claim | None:
    service, domain = host.partition(".")[0], host.partition(".svc.")[2]
    if not cluster.view.objects.named("Service", pod.ref.namespace, service):
        return seen(f"Workers look for {host}, and there is no Service {service}.", pod)
    if domain not in ("", usual := cluster.owner.policy.cluster_domain):
        return inferred(f"Workers were given the domain {domain}, where this cluster's is taken to be {usual}.", pod)
    return None


def _unusual_resolver(pod: Pod) -> str:
    if pod.dns_policy == "None":
        return f"dnsPolicy None, with name server {', '.join(pod.nameservers)}"
    if pod.dns_policy == "Default":
        return "dnsPolicy Default, which is the node's resolver"
    return "hostNetwork with dnsPolicy ClusterFirst" if pod.host_network and pod.dns_policy == "ClusterFirst" else ""


def _init_log(cluster: ClusterContext, pod: Pod) -> LogTail | None:
    """Only a few logs are kept, so that of any waiting worker in the group stands for the others."""
    alike = {each.uid for each in cluster.workers if each.group == pod.group and _waiting_since(each)}
    newest_first = cluster.history.log_tails[::-1]
    return next((each for each in newest_first if each.pod_uid in alike and each.container == INIT_CONTAINER), None)


def _logged_step(cluster: ClusterContext, pod: Pod) -> tuple[str, str]:
    log_tail = _init_log(cluster, pod)
    for line in log_tail.log.splitlines()[::-1] if log_tail else ():
        if step := next((step for step, pattern in _STEPS.items() if pattern.search(line.lower())), ""):
            return step, line.removeprefix(f"{INIT_CONTAINER}: ")
    return "", ""


def _check_command(step: str, host: str, port: str) -> str:
    if step == "health":
        return f"ray health-check --address {host}:{port}"
    call = f"gethostbyname('{host}')" if step == "name" else f"create_connection(('{host}', {port}), 5)"
    return f'python -c "import socket; print(socket.{call})"'
