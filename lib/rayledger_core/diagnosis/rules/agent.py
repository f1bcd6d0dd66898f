"""Pods whose raylet is alive, but whose dashboard agent does not answer. The agent starts jobs, and answers probes."""

from rayledger_core.causes import submitters
from rayledger_core.causes.blame import AGENT_REMEDY
from rayledger_core.causes.error_classes import NO_AGENT, mentions
from rayledger_core.causes.pod_settings import Group
from rayledger_core.diagnosis.claims import inferred, quoted, seen
from rayledger_core.diagnosis.context import ClusterContext, changed_at, running_since
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind, Inconclusive
from rayledger_core.diagnosis.pod_probes import (
    READY_SECONDS,
    agent_port,
    asks_only_ray,
    cannot_run,
    is_alive,
    kubelets_words,
    long_unready,
    probe_failure,
)
from rayledger_core.diagnosis.pod_settings import after_editing, group_of
from rayledger_core.diagnosis.submitters import failure_claims
from rayledger_core.diagnosis.text import kubectl
from rayledger_core.kube import nested
from rayledger_core.kube.text import some
from rayledger_core.state import Pod
from rayledger_proto.incidents import Claim

AGENT_UNAVAILABLE = IncidentKind("AgentUnavailable", explains=("ServeAppsMissing", "JobNotStarting"))


START_SECONDS = 80
"""A Ray that is slow to start has its agent last."""
_AGENT_LOG = "/tmp/ray/session_latest/logs/dashboard_agent.log"


@AGENT_UNAVAILABLE.cluster_rule(priority=295)
def agent_unavailable(cluster: ClusterContext) -> Findings:
    unready = long_unready(cluster)
    signs = [(pod, found) for pod in unready if (found := _fails_its_probe(cluster, pod))]
    if cluster.head and (refused := _refuses_jobs(cluster)):
        signs.insert(0, (cluster.head, refused))
    if not signs:
        if unready and cluster.probe is None:
            yield Inconclusive(AGENT_UNAVAILABLE)
        return
    pod, clues = signs[0]
    group, names = group_of(cluster, pod), some((each.name for each in dict(signs)), 2)
    port, started = agent_port(group), running_since(pod) or pod.created
    logged = [
        each
        for each in cluster.inspection.excerpts
        if each.item.process == "dashboard-agent" and each.item.ip == pod.ip and each.at >= started
    ]
    # An agent that has answered before had its port.
    had_answered = not pod.ready and changed_at(pod, "Ready") > started
    lost = "No job can be submitted" if pod.is_head else "Ray's logs and metrics cannot be read there"
    yield Finding(
        kind=AGENT_UNAVAILABLE,
        role=cluster.role,
        since=max(started, changed_at(pod, "Ready")),
        summary=f"Ray's dashboard agent in {names} does not answer on port {port}, though Ray runs there.",
        impact=(inferred(f"{lost}{'' if pod.ready else ', and the pod stays unready'}.", pod),),
        cause=(
            *(quoted("The agent's log says", each.item.text, each) for each in logged[-1:]),
            *clues,
            *(() if had_answered else _who_holds(cluster, group, port)),
        ),
        error_read=True,
        unknown=() if logged else ("Whether the agent could not bind its port, crashed or hangs. Its log says.",),
        remedy=f"Read {_AGENT_LOG} in the pod, and see whether the pod is short of CPU or memory."
        if had_answered
        else f"{AGENT_REMEDY} {after_editing(cluster.owner.obj, head=pod.is_head)}",
        command=kubectl("exec", pod.ref, "-c", pod.ray.name, "-- tail -50", _AGENT_LOG) if pod.ray else "",
        affected=(cluster.ref, *(each.ref for each, _ in signs)),
    )


def _fails_its_probe(cluster: ClusterContext, pod: Pod) -> tuple[Claim, ...]:
    group, failure = group_of(cluster, pod), probe_failure(cluster, pod, "Readiness")
    if failure is None or cannot_run(failure) or not asks_only_ray(group, "readinessProbe"):
        return ()
    if not (running := _ray_runs(cluster, pod)):
        return ()
    if not cluster.timer.passed(running_since(pod) or pod.created, START_SECONDS):
        return ()
    no_logs = any(each.item.agent_down and each.item.ip == pod.ip for each in cluster.inspection.unread_logs)
    # A service's worker is also asked for its Serve proxy, which is absent until it has a replica.
    if pod.is_worker and cluster.owner.is_service and not no_logs:
        return ()
    # An agent that answers with a status is there, and reports on another process.
    if mentions("HTTP probe failed with statuscode", failure.whole) and not no_logs:
        return ()
    return kubelets_words(failure), running, inferred("The probe asks the agent, so it is right to fail.", failure)


def _ray_runs(cluster: ClusterContext, pod: Pod) -> Claim | None:
    probe, answering = cluster.probe, cluster.history.answering_since
    if probe and pod.is_head and probe.answer.failure == "unauthorized":
        settled = cluster.timer.observed_for(probe.at, READY_SECONDS / 2) or cluster.owner.is_open(
            AGENT_UNAVAILABLE.name
        )
        return seen("Ray's dashboard in that pod answers.", probe) if settled else None
    if not (is_alive(cluster, pod) and answering and cluster.timer.observed_for(answering.at, READY_SECONDS / 2)):
        return None
    return seen("Ray lists the pod's raylet as alive.", probe)


def _refuses_jobs(cluster: ClusterContext) -> tuple[Claim, ...]:
    owner = cluster.owner
    if not owner.job or owner.job.status.job_status or owner.history.job:
        return ()
    if mentions(NO_AGENT, submitters.last_error(owner.view, owner.obj)):
        return failure_claims(owner)
    submission = owner.view.reconcile_state(owner.job).job_submission(cluster.name)
    if submission and submission.count > 2 and mentions(NO_AGENT, submission.message):
        return (quoted("The last submission failed", submission.message, owner.job),)
    return ()


def _who_holds(cluster: ClusterContext, group: Group, port: int) -> tuple[Claim, ...]:
    pod = group.spec.pod_spec
    sidecars = [each for each in nested.sequence(pod, "initContainers") if nested.at(each, "restartPolicy") == "Always"]
    others = [*nested.sequence(pod, "containers")[1:], *sidecars]
    if naming := [nested.string(each, "name") for each in others if str(port) in str(each)]:
        return (inferred(f"Container {naming[0]} of the same pod names port {port}, and may hold it.", cluster.obj),)
    if pod.get("hostNetwork"):
        return (inferred(f"The pod has hostNetwork, so another pod on its node may hold port {port}.", cluster.obj),)
    beside = f", such as container {some(nested.string(each, 'name') for each in others)}," if others else ""
    return (inferred(f"Something else in the pod{beside} may hold port {port}.", cluster.obj),)
