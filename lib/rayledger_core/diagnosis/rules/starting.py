"""Pods that cannot start, or that keep crashing."""

from dataclasses import replace
from datetime import timedelta

from rayledger_core.builders import submitter, wait_gcs
from rayledger_core.causes.error_classes import Cause
from rayledger_core.causes.submitters import submitter_pods
from rayledger_core.diagnosis.claims import inferred, quoted, seen
from rayledger_core.diagnosis.context import ClusterContext, OwnerContext, changed_at, running_since
from rayledger_core.diagnosis.crash_causes import explain_crash, last_words, version_mismatch
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind
from rayledger_core.diagnosis.gcs_volumes import is_kept_from_volume
from rayledger_core.diagnosis.kube_events import events_about
from rayledger_core.diagnosis.pod_settings import after_editing, group_named, group_of
from rayledger_core.diagnosis.rules.scheduling import POD_UNSCHEDULABLE
from rayledger_core.diagnosis.rules.version_skew import VERSION_SKEW
from rayledger_core.diagnosis.termination_impact import (
    BAD_COMMAND,
    caused_by_head_loss,
    liveness_kill,
    ongoing_terminations,
    series_of,
)
from rayledger_core.diagnosis.termination_text import (
    effects_of_head_loss,
    impact_of_missing_pods,
    impact_of_terminations,
    is_store_fault,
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
from rayledger_core.ray import tls
from rayledger_core.ray.model import collector
from rayledger_core.state import Container, KubeObject, Pod
from rayledger_core.state.history.records import TerminationRecord
from rayledger_proto.incidents import Claim

POD_CANNOT_START = IncidentKind("PodCannotStart")


PULL_RETRY_SECONDS = 10
SETUP_RETRY_SECONDS = 60
SUBMITTER_START_SECONDS = 30
SCALE_DOWN = timedelta(seconds=30)
SHORT_LIFE = timedelta(minutes=5)
INIT_NOTED_SECONDS = 90
INIT_SECONDS = 180
_IMAGE = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError")
_CONFIG = ("CreateContainerConfigError", "CreateContainerError")
_OWN_WAITS = (wait_gcs.NAME, tls.WAIT_CONTAINER)
"""These have rules of their own."""
_SETUP = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")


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
        remedy="Check the image's name and tag, and the pull secret for its registry. "
        + _if_edited(cluster, pod, container),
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
            remedy="Create what the message names, and the kubelet retries by itself. "
            + _if_edited(cluster, pod, container),
        )


@POD_CANNOT_START.cluster_rule(priority=210)
def no_sandbox(cluster: ClusterContext) -> Findings:
    """Once any container has started, an Event about a failed set-up is out of date."""
    unstarted = (pod for pod in cluster.pods if pod.node and pod.phase == "Pending" and not _ever_started(pod))
    held = [(pod, found[0]) for pod in unstarted if (found := events_about(cluster.view, pod, *_SETUP, "Pull")[:1])]
    held = [(pod, event) for pod, event in held if event.reason in _SETUP and not is_kept_from_volume(cluster, pod)]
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
            remedy=(
                "Repair the node's network plugin or container runtime"
                if event.reason == "FailedCreatePodSandBox"
                else "Provide the volume that the message names"
            )
            + f", and the kubelet retries by itself. {_if_edited(cluster, pod)}",
        )


@POD_CANNOT_START.cluster_rule(priority=220)
def crashing(cluster: ClusterContext) -> Findings:
    if not (
        ends := ongoing_terminations(cluster, POD_CANNOT_START, lambda end: _keeps_crashing(cluster, end), "crash")
    ):
        return
    end = max(ends, key=lambda each: (each.head, each.at))
    series, log_tail = series_of(cluster, end), cluster.log_tail(end)
    mismatch = version_mismatch(last_words(cluster, end))
    cause = Cause(mismatch, "Give the head and all workers one image.") if mismatch else explain_crash(cluster, end)
    reason = sentence(cause.why) if cause else ""
    remedy = cause.remedy if cause else "Read the container's last log, and correct its image, command or settings."
    container = f"Container {end.container} of {group_named(cluster, end.group, head=end.head).name}"
    exits = "keeps exiting" if series[1:] else "exited"
    pods = [pod for pod in map(cluster.pod, ends) if pod and (end.main or not running_since(pod))]
    yield Finding(
        kind=VERSION_SKEW if mismatch else POD_CANNOT_START,
        detail="crash",
        role=cluster.role,
        since=series[0].at,
        summary=f"{container} {exits} with code {end.exit_code}. {reason}".strip(),
        impact=impact_of_missing_pods(cluster, pods) or impact_of_terminations(cluster, ends),
        cause=(
            *termination_claims(cluster, end),
            *([quoted("The runtime says", end.message, end, pick=brief)] if end.message else []),
            *(
                [seen(f"It has exited like this repeatedly since {clock(series[0].at)}.", *series)]
                if series[1:]
                else []
            ),
            *([seen(cause.setting, cluster.obj)] if cause and cause.setting else []),
            *([inferred(reason, end, log_tail)] if cause and cause.exact else []),
        ),
        error_read=cause is not None and cause.exact,
        effects=effects_of_head_loss(cluster, end) if end.head and (end.main or pods) else (),
        # The kernel can kill one of Ray's processes for memory without the container being marked OOMKilled.
        ruled_out=("its memory limit",) if cause else (),
        not_allowed=why_no_log(cluster.owner.policy, log_tail),
        remedy=f"{remedy} {after_editing(cluster.owner.obj, head=end.head)}",
        command=log_command(cluster, end),
        prevention="Run the image's start command once by hand before deploying it.",
        affected=(cluster.ref, *(each.pod for each in ends)),
    )


@POD_CANNOT_START.cluster_rule(priority=225)
def init_never_ends(cluster: ClusterContext) -> Findings:
    held = [
        (pod, each, each.running_since)
        for pod in cluster.pods
        for each in pod.init_containers
        if pod.phase == "Pending" and each.running_since and each.name not in _OWN_WAITS and not each.ready
    ]
    # A native sidecar runs for ever too, and so do the workers' own waits for a head that is not up.
    held = [each for each in held if _holds_up(cluster, each[0], each[1])]
    if not (held := [each for each in held if cluster.timer.passed(each[2], INIT_NOTED_SECONDS)]):
        return
    pod, container, since = held[0]
    field = group_of(cluster, pod).container_field(container.name) or "it"
    tails = [each for each in cluster.history.log_tails if (each.pod_uid, each.container) == (pod.uid, container.name)]
    finding = _finding(
        cluster,
        [each[0] for each in held],
        detail="init",
        summary=f"Init container {container.name} of {pod.name} has not ended, so Ray has not started.",
        cause=(
            seen(f"Init container {container.name} has run since {clock(since)}.", pod, at=since),
            *(quoted("Its log ends with", each.log, each) for each in tails[-1:] if each.log.strip()),
        ),
        remedy=f"Read its log, and provide what it waits for. If it is meant to keep running, give {field} "
        f"restartPolicy: Always. {after_editing(cluster.owner.obj, head=pod.is_head)}",
    )
    yield replace(
        finding,
        severity="warning" if cluster.timer.passed(since, INIT_SECONDS) else "info",
        unknown=("Whether it is only slow.",),
        command=kubectl("logs", pod.ref, "-c", container.name),
    )


def _holds_up(cluster: ClusterContext, pod: Pod, container: Container) -> bool:
    later = (*pod.init_containers[pod.init_containers.index(container) + 1 :], *pod.containers)
    overtaken = any(each.running_since or each.terminated or each.waiting in _IMAGE for each in later)
    return not overtaken and (pod.is_head or cluster.head_up_since is not None)


@POD_CANNOT_START.owner_rule(priority=430)
def submitter_stuck(owner: OwnerContext) -> Findings:
    for pod in submitter_pods(owner.view, owner.obj) if owner.job_stage == "Running" and owner.wanted else ():
        waiting = pod.phase == "Pending" and trouble(pod)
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


def _if_edited(cluster: ClusterContext, pod: Pod, container: Container | None = None) -> str:
    group = group_of(cluster, pod)
    field = group.container_field(collector.NAME) if container and container.name == collector.NAME else group.pod_field
    return f"Or correct the template, {field}. {after_editing(cluster.owner.obj, head=pod.is_head)}"


def _was_scaled_down(cluster: ClusterContext, end: TerminationRecord) -> bool:
    """The autoscaler stops Ray in an idle worker before it has the pod deleted."""
    lowered = (each for each in cluster.history.scalings if each.group == end.group and each.new < each.old)
    return end.main and end.was_ready and any(abs(each.at - end.at) < SCALE_DOWN for each in lowered)


def _keeps_crashing(cluster: ClusterContext, end: TerminationRecord) -> bool:
    if end.how != "exited" or end.reason == "OOMKilled" or end.container in ("autoscaler", submitter.NAME):
        return False
    if end.container == collector.NAME or is_kept_from_volume(cluster, cluster.pod(end)):
        return False
    if end.main and not end.head and cluster.head_up_since is None and not _regardless_of_head(cluster, end):
        return False
    # A container that the runtime could not start is dated 1970.
    brief_run = end.started is None or end.started.year < 2000 or end.at - end.started < SHORT_LIFE
    return brief_run and not (liveness_kill(cluster, end) or is_store_fault(cluster, end)) and _repeats(cluster, end)


def _regardless_of_head(cluster: ClusterContext, end: TerminationRecord) -> bool:
    """Whether a worker's crash is its own, although the head is down now."""
    up_then = any(
        each.was_ready and each.started and each.started < end.at < each.at for each in cluster.head_terminations
    )
    found_before = any(cluster.owner.is_open(kind.name, "crash") for kind in (POD_CANNOT_START, VERSION_SKEW))
    earlier = series_of(cluster, end)[0]
    same_as_ever = (
        found_before
        and earlier.exit_code == end.exit_code
        and any(earlier.at < each.at for each in cluster.head_terminations)
    )
    return end.exit_code in BAD_COMMAND or up_then or same_as_ever


def _repeats(cluster: ClusterContext, end: TerminationRecord) -> bool:
    """Whether it is a crash loop. That takes more crashes for a container that had been ready."""
    pod = cluster.pod(end)
    containers = (*pod.init_containers, *pod.containers) if pod else ()
    restarts = next((each.restarts for each in containers if each.name == end.container), 0)
    series = [
        each
        for each in series_of(cluster, end)
        if not (caused_by_head_loss(cluster, each) or _was_scaled_down(cluster, each))
    ]
    if end.was_ready:
        return len(series) >= 3
    if end.main and end.exit_code in BAD_COMMAND:
        return True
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
