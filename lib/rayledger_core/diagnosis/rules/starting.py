"""Pods that have a node, and still do not run."""

import re
from datetime import timedelta

from rayledger_core.diagnosis import termination_impact, termination_text
from rayledger_core.diagnosis.context import ClusterContext, changed_at
from rayledger_core.diagnosis.findings import Finding, Findings, inferred, quoted, seen
from rayledger_core.diagnosis.kube_events import notices
from rayledger_core.diagnosis.text import brief, clock, counted, kubectl, sentence, some
from rayledger_core.ray import specs
from rayledger_core.state import Container, Pod
from rayledger_core.state.history.records import TerminationRecord
from rayledger_proto.incidents import Claim

KIND = "PodCannotStart"
PULL_RETRIED = 10
SETUP_RETRIED = 60
SHORT_LIFE = timedelta(minutes=5)
TOKEN_BY_DEFAULT = (2, 61, 0)
_IMAGE = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError")
_CONFIG = ("CreateContainerConfigError", "CreateContainerError")
_SETUP = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
_NO_TOKEN = re.compile(r"auth\w*[ _]token|token auth", re.IGNORECASE)
_MISMATCH = re.compile(r"version mismatch", re.IGNORECASE)


def no_image(site: ClusterContext) -> Findings:
    if not (waiting := _waiting(site, _IMAGE)):
        return
    pod, container = waiting[0]
    # The pod's own message alternates between the error and the back-off, while the Event keeps the error.
    failures = [each for each in notices(site.view, pod, "Failed", "ErrImage", "Inspect") if "image" in each.message]
    error = brief(failures[-1].message if failures else container.waiting_message)
    yield _finding(
        site,
        [pod for pod, _ in waiting],
        detail="image",
        summary=f"Image {container.image} cannot be pulled.",
        cause=(seen(f"Container {container.name} of {pod.name} cannot get its image: {error}", pod, *failures[-1:]),),
        remedy="Check the image's name and tag, and the pull secret for its registry.",
        prevention="Pin images by digest, and push them before the manifest that names them.",
    )


def no_configuration(site: ClusterContext) -> Findings:
    if waiting := _waiting(site, _CONFIG):
        pod, container = waiting[0]
        yield _finding(
            site,
            [pod for pod, _ in waiting],
            detail="config",
            summary=sentence(f"Container {container.name} cannot be created: {brief(container.waiting_message, 160)}"),
            cause=(seen(f"{pod.name}: {container.waiting}: {brief(container.waiting_message)}", pod),),
            remedy="Create what the message names, or correct the pod template. The kubelet retries by itself.",
        )


def no_sandbox(site: ClusterContext) -> Findings:
    """Once any container has started, such an Event is history, however alarming it reads."""
    unstarted = (pod for pod in site.pods if pod.node and pod.phase == "Pending" and not _ever_started(pod))
    held = [(pod, found[0]) for pod in unstarted if (found := notices(site.view, pod, *_SETUP, "Pull")[:1])]
    held = [(pod, notice) for pod, notice in held if notice.reason in _SETUP]
    if held := [each for each in held if site.timer.passed(changed_at(each[0], "PodScheduled"), SETUP_RETRIED)]:
        pod, notice = held[0]
        yield _finding(
            site,
            [pod for pod, _ in held],
            detail="setup",
            summary=sentence(f"The kubelet cannot set up {pod.name}: {brief(notice.message, 160)}"),
            cause=(seen(f"{notice.reason} on node {pod.node}: {brief(notice.message)}", notice),),
            remedy="Provide the volume, or repair the node's network plugin. The kubelet retries by itself.",
        )


def crashing(site: ClusterContext) -> Findings:
    deaths = [each for each in termination_impact.own_deaths(site) if _crashed(site, each) and _repeats(site, each)]
    if not (deaths := [each for each in deaths if termination_impact.unsettled(site, each, KIND, "crash")]):
        return
    death = max(deaths, key=lambda each: (each.head, each.at))
    run, words = termination_impact.run_of(site, death), site.last_words(death)
    kind, reason, remedy = _reading(site, death, f"{death.message}\n{words.log if words else ''}")
    group = "the head" if death.head else f"group {death.group}"
    yield Finding(
        kind=kind,
        detail="crash",
        part=site.part,
        since=run[0].at,
        summary=f"Container {death.container} of {group} keeps exiting with code {death.exit_code}. {reason}".strip(),
        impact=lacking(site, list(filter(None, map(site.pod, deaths)))) or termination_text.toll(site, deaths),
        cause=(
            *termination_text.account(site, death),
            *([quoted("The runtime says", death.message, death, pick=brief)] if death.message else []),
            seen(f"It has ended so again and again since {clock(run[0].at)}.", *run),
            *([inferred(reason, death, words)] if reason else []),
        ),
        effects=termination_text.effects_of_head(site, death) if death.head else (),
        ruled_out=("its memory limit",),
        not_allowed=termination_text.missing_log(site.case.policy, words),
        remedy=remedy,
        command=termination_text.log_command(site, death),
        prevention="Run the image's start command once by hand before deploying it.",
        affected=(site.cluster.ref, *(each.pod for each in deaths)),
    )


def lacking(site: ClusterContext, pods: list[Pod]) -> tuple[Claim, ...]:
    """The impact of pods that do not run."""
    if any(pod.is_head for pod in pods):
        return (seen(f"Cluster {site.cluster.name} has no working head, so nothing runs on it.", *pods[:1]),)
    names = list(dict.fromkeys(pod.name for pod in pods))
    text = f"Cluster {site.cluster.name} is short of {counted(len(names), 'worker')}: {some(names, 3)}."
    return (seen(text, *pods[:3]),) if pods else ()


def _reading(site: ClusterContext, death: TerminationRecord, log: str) -> tuple[str, str, str]:
    """The kind, the likely reason and the remedy."""
    if _MISMATCH.search(log):
        return "VersionSkew", "Its Ray or Python differs from the head's.", "Give the head and all workers one image."
    if death.exit_code == 127 or "executable file not found" in log:
        return KIND, "A command that it runs is not in the image.", "Use an image that has bash and Ray on its PATH."
    if (
        death.head
        and death.main
        and _lacks_token(site)
        and (_NO_TOKEN.search(log) or (death.exit_code == 1 and not log.strip() and _wants_token(site)))
    ):
        reason = "Ray 2.61 and later do not start without an auth token, and the manifest gives none."
        return KIND, reason, "Set authOptions.mode: token in the cluster's spec, so that the operator makes a token."
    return KIND, "", "Read the container's last log, and correct its image, command or start parameters."


def _lacks_token(site: ClusterContext) -> bool:
    variables = specs.env(specs.ray_container(specs.head(site.cluster.spec)))
    return not (
        site.case.managed or site.cluster.spec.get("authOptions") or any("RAY_AUTH_" in each for each in variables)
    )


def _wants_token(site: ClusterContext) -> bool:
    tag = specs.string(specs.ray_container(specs.head(site.cluster.spec)), "image").rpartition(":")[2]
    return specs.ray_at_least({"rayVersion": tag}, TOKEN_BY_DEFAULT)


def _crashed(site: ClusterContext, death: TerminationRecord) -> bool:
    if death.how != "exited" or death.reason == "OOMKilled" or death.container == "autoscaler":
        return False
    if death.main and not death.head and site.head_up_since is None:
        return False
    # A container that the runtime could not start is dated 1970.
    brief_run = death.started is None or death.started.year < 2000 or death.at - death.started < SHORT_LIFE
    return brief_run and not (
        termination_impact.liveness_kill(site, death) or termination_text.store_fault(site, death)
    )


def _repeats(site: ClusterContext, death: TerminationRecord) -> bool:
    """One that had been ready needs more to count as unable to start."""
    pod = site.pod(death)
    containers = (*pod.init_containers, *pod.containers) if pod else ()
    restarts = next((each.restarts for each in containers if each.name == death.container), 0)
    run = [each for each in termination_impact.run_of(site, death) if not termination_impact.follows_head(site, each)]
    if death.was_ready:
        return len(run) >= 3
    return len(run) >= 2 or (restarts >= 2 and not any(each.head for each in site.head_deaths if not death.head))


def _waiting(site: ClusterContext, reasons: tuple[str, ...]) -> list[tuple[Pod, Container]]:
    found = (
        (pod, each) for pod in site.pods for each in (*pod.init_containers, *pod.containers) if each.waiting in reasons
    )
    waiting = list({pod.uid: (pod, container) for pod, container in found}.values())
    return waiting if any(site.timer.passed(pod.created, PULL_RETRIED) for pod, _ in waiting) else []


def _ever_started(pod: Pod) -> bool:
    containers = (*pod.init_containers, *pod.containers)
    return any(each.running_since or each.terminated or each.last_terminated for each in containers)


def _finding(
    site: ClusterContext,
    pods: list[Pod],
    *,
    detail: str,
    summary: str,
    cause: tuple[Claim, ...],
    remedy: str,
    prevention: str = "",
) -> Finding:
    others = [pod for pod in site.workers if not pod.ready and pod not in pods] if pods[0].is_head else []
    return Finding(
        kind=KIND,
        detail=detail,
        part=site.part,
        since=min(pod.created for pod in pods),
        summary=summary,
        impact=lacking(site, pods),
        cause=cause,
        effects=termination_text.unready(others, "for want of a working head"),
        remedy=remedy,
        command=kubectl("describe", pods[0].ref),
        prevention=prevention,
        affected=(site.cluster.ref, *(pod.ref for pod in pods)),
    )
