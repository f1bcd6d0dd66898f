"""Pods that cannot start, or that keep crashing."""

import re
from datetime import timedelta

from rayledger_core.diagnosis.claims import inferred, quoted, seen
from rayledger_core.diagnosis.context import ClusterContext, OwnerContext, changed_at
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind
from rayledger_core.diagnosis.kube_events import events_about
from rayledger_core.diagnosis.rules.scheduling import POD_UNSCHEDULABLE
from rayledger_core.diagnosis.rules.version_skew import VERSION_SKEW
from rayledger_core.diagnosis.termination_impact import (
    caused_by_head_loss,
    liveness_kill,
    ongoing_terminations,
    series_of,
)
from rayledger_core.diagnosis.termination_text import (
    effects_of_head_loss,
    impact_of_missing_pods,
    impact_of_terminations,
    is_redis_fault,
    log_command,
    termination_claims,
    unready_workers,
    why_no_log,
)
from rayledger_core.diagnosis.text import kubectl
from rayledger_core.kube.text import brief, clock, sentence
from rayledger_core.masking.outlines import outline
from rayledger_core.masking.output import rewrite_output
from rayledger_core.planners.cluster.pods import trouble
from rayledger_core.planners.plan_builder import Reason
from rayledger_core.ray.model.cluster import version_at_least
from rayledger_core.state import Container, KubeObject, Pod
from rayledger_core.state.history.records import TerminationRecord
from rayledger_proto.incidents import Claim

POD_CANNOT_START = IncidentKind("PodCannotStart")


PULL_RETRY_SECONDS = 10
SETUP_RETRY_SECONDS = 60
SUBMITTER_START_SECONDS = 30
SHORT_LIFE = timedelta(minutes=5)
TOKEN_BY_DEFAULT = (2, 61, 0)
_IMAGE = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError")
_CONFIG = ("CreateContainerConfigError", "CreateContainerError")
_SETUP = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
_NO_TOKEN = re.compile(r"auth\w*[ _]token|token auth", re.IGNORECASE)
_MISMATCH = re.compile(r"version mismatch", re.IGNORECASE)


@POD_CANNOT_START.cluster_rule(priority=190)
def no_image(cluster: ClusterContext) -> Findings:
    if not (waiting := _waiting(cluster, _IMAGE)):
        return
    pod, container = waiting[0]
    # The pod's own message alternates between the error and the back-off, while the Event keeps the error.
    failures = [
        each for each in events_about(cluster.view, pod, "Failed", "ErrImage", "Inspect") if "image" in each.message
    ]
    error = brief(failures[-1].message if failures else container.waiting_message)
    yield _finding(
        cluster,
        [pod for pod, _ in waiting],
        detail="image",
        summary=f"Image {container.image} cannot be pulled.",
        cause=(seen(f"Container {container.name} of {pod.name} cannot get its image: {error}", pod, *failures[-1:]),),
        remedy="Check the image's name and tag, and the pull secret for its registry.",
        prevention="Pin images by digest, and push them before the manifest that names them.",
    )


@POD_CANNOT_START.cluster_rule(priority=200)
def no_configuration(cluster: ClusterContext) -> Findings:
    if waiting := _waiting(cluster, _CONFIG):
        pod, container = waiting[0]
        yield _finding(
            cluster,
            [pod for pod, _ in waiting],
            detail="config",
            summary=sentence(f"Container {container.name} cannot be created: {brief(container.waiting_message, 160)}"),
            cause=(seen(f"{pod.name}: {container.waiting}: {brief(container.waiting_message)}", pod),),
            remedy="Create what the message names, or correct the pod template. The kubelet retries by itself.",
        )


@POD_CANNOT_START.cluster_rule(priority=210)
def no_sandbox(cluster: ClusterContext) -> Findings:
    """Once any container has started, an Event about a failed set-up is out of date."""
    unstarted = (pod for pod in cluster.pods if pod.node and pod.phase == "Pending" and not _ever_started(pod))
    held = [(pod, found[0]) for pod in unstarted if (found := events_about(cluster.view, pod, *_SETUP, "Pull")[:1])]
    held = [(pod, event) for pod, event in held if event.reason in _SETUP]
    if held := [
        each for each in held if cluster.timer.passed(changed_at(each[0], "PodScheduled"), SETUP_RETRY_SECONDS)
    ]:
        pod, event = held[0]
        yield _finding(
            cluster,
            [pod for pod, _ in held],
            detail="setup",
            summary=sentence(f"The kubelet cannot set up {pod.name}: {brief(event.message, 160)}"),
            cause=(seen(f"{event.reason} on node {pod.node}: {brief(event.message)}", event),),
            remedy="Provide the volume, or repair the node's network plugin. The kubelet retries by itself.",
        )


@POD_CANNOT_START.cluster_rule(priority=220)
def crashing(cluster: ClusterContext) -> Findings:
    if not (
        ends := ongoing_terminations(cluster, POD_CANNOT_START, lambda end: _keeps_crashing(cluster, end), "crash")
    ):
        return
    end = max(ends, key=lambda each: (each.head, each.at))
    series, log_tail = series_of(cluster, end), cluster.log_tail(end)
    kind, reason, remedy = _interpret_crash(cluster, end, f"{end.message}\n{log_tail.log if log_tail else ''}")
    group = "the head" if end.head else f"group {end.group}"
    container = f"Container {end.container} of {group}"
    yield Finding(
        kind=kind,
        detail="crash",
        role=cluster.role,
        since=series[0].at,
        summary=f"{container} keeps exiting with code {end.exit_code}. {reason}".strip(),
        impact=impact_of_missing_pods(cluster, list(filter(None, map(cluster.pod, ends))))
        or impact_of_terminations(cluster, ends),
        cause=(
            *termination_claims(cluster, end),
            *([quoted("The runtime says", end.message, end, pick=brief)] if end.message else []),
            seen(f"It has exited like this repeatedly since {clock(series[0].at)}.", *series),
            *([inferred(reason, end, log_tail)] if reason else []),
        ),
        effects=effects_of_head_loss(cluster, end) if end.head else (),
        ruled_out=("its memory limit",),
        not_allowed=why_no_log(cluster.owner.policy, log_tail),
        remedy=remedy,
        command=log_command(cluster, end),
        prevention="Run the image's start command once by hand before deploying it.",
        affected=(cluster.ref, *(each.pod for each in ends)),
    )


@POD_CANNOT_START.owner_rule(priority=430)
def submitter_stuck(owner: OwnerContext) -> Findings:
    objects = owner.view.objects
    jobs = objects.children(owner.obj, "Job") if owner.job_stage == "Running" and owner.wanted else []
    for pod in (pod for job in jobs for pod in objects.children(job, "Pod")):
        waiting = isinstance(pod, Pod) and pod.phase == "Pending" and not pod.deleted_at and trouble(pod)
        if waiting and owner.timer.passed(pod.created, SUBMITTER_START_SECONDS):
            yield Finding(
                kind=POD_CANNOT_START if pod.holds("PodScheduled") else POD_UNSCHEDULABLE,
                detail="submitter",
                since=pod.created,
                summary="The job's submitter cannot start.",
                impact=(inferred("The cluster is up and idle, and the job waits.", pod),),
                cause=(_why_waiting(pod, waiting),),
                remedy="Fix what keeps the submitter's pod from starting. Its template is spec.submitterPodTemplate.",
                command=kubectl("describe", pod.ref),
                affected=(pod.ref, owner.ref),
            )


def _why_waiting(pod: KubeObject, reason: Reason) -> Claim:
    """The runtime's error can quote a hook or the command, so it is masked like a status condition."""
    status = {"conditions": [{"reason": reason.reason, "message": reason.message}]}
    own = rewrite_output("RayJob", {"status": status}, outline)["status"]["conditions"][0]["message"]
    return seen(brief(own), pod).model_copy(update={"output": "" if own == reason.message else brief(reason.message)})


def _interpret_crash(cluster: ClusterContext, end: TerminationRecord, log: str) -> tuple[IncidentKind, str, str]:
    """The kind, the likely reason and the remedy."""
    if _MISMATCH.search(log):
        return VERSION_SKEW, "Its Ray or Python differs from the head's.", "Give the head and all workers one image."
    if end.exit_code == 127 or "executable file not found" in log:
        remedy = "Use an image that has bash and Ray on its PATH."
        return POD_CANNOT_START, "A command that it runs is not in the image.", remedy
    if (
        end.head
        and end.main
        and _lacks_token(cluster)
        and (_NO_TOKEN.search(log) or (end.exit_code == 1 and not log.strip() and _wants_token(cluster)))
    ):
        reason = "Ray 2.61 and later do not start without an auth token, and the manifest gives none."
        remedy = "Set authOptions.mode: token in the cluster's spec, so that the operator makes a token."
        return POD_CANNOT_START, reason, remedy
    return POD_CANNOT_START, "", "Read the container's last log, and correct its image, command or start parameters."


def _lacks_token(cluster: ClusterContext) -> bool:
    variables = cluster.obj.spec.head.ray_container.env
    return not (
        cluster.owner.managed or cluster.obj.spec.auth_options or any("RAY_AUTH_" in each for each in variables)
    )


def _wants_token(cluster: ClusterContext) -> bool:
    tag = cluster.obj.spec.head.ray_container.image.rpartition(":")[2]
    return version_at_least(tag, TOKEN_BY_DEFAULT)


def _keeps_crashing(cluster: ClusterContext, end: TerminationRecord) -> bool:
    if end.how != "exited" or end.reason == "OOMKilled" or end.container == "autoscaler":
        return False
    if end.main and not end.head and cluster.head_up_since is None:
        return False
    # A container that the runtime could not start is dated 1970.
    brief_run = end.started is None or end.started.year < 2000 or end.at - end.started < SHORT_LIFE
    return brief_run and not (liveness_kill(cluster, end) or is_redis_fault(cluster, end)) and _repeats(cluster, end)


def _repeats(cluster: ClusterContext, end: TerminationRecord) -> bool:
    """Whether it is a crash loop. That takes more crashes for a container that had been ready."""
    pod = cluster.pod(end)
    containers = (*pod.init_containers, *pod.containers) if pod else ()
    restarts = next((each.restarts for each in containers if each.name == end.container), 0)
    series = [each for each in series_of(cluster, end) if not caused_by_head_loss(cluster, each)]
    if end.was_ready:
        return len(series) >= 3
    return len(series) >= 2 or (restarts >= 2 and (end.head or not cluster.head_terminations))


def _waiting(cluster: ClusterContext, reasons: tuple[str, ...]) -> list[tuple[Pod, Container]]:
    found = (
        (pod, each)
        for pod in cluster.pods
        for each in (*pod.init_containers, *pod.containers)
        if each.waiting in reasons
    )
    waiting = list({pod.uid: (pod, container) for pod, container in found}.values())
    return waiting if any(cluster.timer.passed(pod.created, PULL_RETRY_SECONDS) for pod, _ in waiting) else []


def _ever_started(pod: Pod) -> bool:
    containers = (*pod.init_containers, *pod.containers)
    return any(each.running_since or each.terminated or each.last_terminated for each in containers)


def _finding(
    cluster: ClusterContext,
    pods: list[Pod],
    *,
    detail: str,
    summary: str,
    cause: tuple[Claim, ...],
    remedy: str,
    prevention: str = "",
) -> Finding:
    others = [pod for pod in cluster.workers if not pod.ready and pod not in pods] if pods[0].is_head else []
    return Finding(
        kind=POD_CANNOT_START,
        detail=detail,
        role=cluster.role,
        since=min(pod.created for pod in pods),
        summary=summary,
        impact=impact_of_missing_pods(cluster, pods),
        cause=cause,
        effects=unready_workers(others, "because there is no working head"),
        remedy=remedy,
        command=kubectl("describe", pods[0].ref),
        prevention=prevention,
        affected=(cluster.ref, *(pod.ref for pod in pods)),
    )
