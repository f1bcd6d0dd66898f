"""KubeRay's operator is down, or nothing is acting on Ray objects."""

import re
from datetime import datetime

from rayledger_core.diagnosis.cluster_wide.context import GlobalContext, named
from rayledger_core.diagnosis.context import changed_at, last_words, running_since
from rayledger_core.diagnosis.findings import Finding, Findings, Inconclusive, inferred, quoted, seen
from rayledger_core.diagnosis.termination_impact import LOOP_WINDOW
from rayledger_core.diagnosis.termination_text import missing_log
from rayledger_core.diagnosis.text import brief, clock, counted, error_line, kubectl, some
from rayledger_core.ray import specs
from rayledger_core.state import KubeObject, Pod
from rayledger_core.state.history import OPERATOR
from rayledger_core.state.history.records import LogTail, TerminationRecord
from rayledger_proto.base import Ref
from rayledger_proto.incidents import Claim

KIND = "OperatorDegraded"
RESTARTS = 60
STAYS_UP = 60
PICKS_UP = 120
_PANIC = re.compile(r"(?:panic: |Observed a panic[^:\n]{0,40}: )([^\n\"]+)")
_HANDLING = (
    re.compile(r'"(Ray(?:Cluster|Service|Job))": ?\{"name": ?"(?P<name>[^"]+)", ?"namespace": ?"(?P<namespace>[^"]+)"'),
    re.compile(r'(Ray(?:Cluster|Service|Job))\b.{0,200}?[="](?P<namespace>[a-z0-9-]+)/(?P<name>[a-z0-9.-]+)(?:"|\s|$)'),
)


def degraded(fleet: GlobalContext) -> Findings:
    if fleet.policy.mode == "manage":
        return
    parts = fleet.existing(fleet.view.history.flagged("operator"))
    pods = [each for each in parts if isinstance(each, Pod) and not each.deleted_at]
    deployment = next((each for each in parts if each.ref.kind == "Deployment"), None)
    if not pods and not deployment and (left := fleet.view.history.of(OPERATOR).left):
        yield from _gone(fleet, left)
    elif not pods and not deployment:
        yield from _nobody_acts(fleet)
    elif not any(_healthy(fleet, pod) for pod in pods):
        yield from _down(fleet, pods, deployment)


def _gone(fleet: GlobalContext, left: TerminationRecord) -> Findings:
    if not fleet.everyone():
        return
    if not fleet.timer.passed(left.at, RESTARTS):
        yield Inconclusive(KIND)
        return
    how = "was found to be gone" if left.noticed else "was deleted"
    cause = (seen(f"{left.pod} {how} at {clock(left.at)}, and no pod has taken its place.", left, at=left.at),)
    remedy = "Bring the operator back. Ray pods keep running meanwhile, so leave them alone."
    command = f"kubectl -n {left.pod.namespace} get deployments,pods"
    yield _finding(fleet, left.pod, left.at, "has no pod", cause, remedy, command)


def _down(fleet: GlobalContext, pods: list[Pod], deployment: KubeObject | None) -> Findings:
    crashes = [each for pod in pods for each in _crashes(fleet, pod)]
    if len(crashes) >= 2 or (crashes and any(pod.restarts >= 2 and not pod.ready for pod in pods)):
        yield _crash_loop(fleet, deployment or pods[0], crashes)
        return
    subject = pods[0] if pods else deployment
    if subject is None or (not pods and specs.integer(subject.status, "availableReplicas")):
        return
    deaths = fleet.view.history.of(OPERATOR).terminations
    since = changed_at(subject, "Ready") if pods else deaths[-1].at if deaths else changed_at(subject, "Available")
    if not fleet.timer.passed(since, RESTARTS):
        # A replacement that has yet to prove itself does not end the incident.
        yield Inconclusive(KIND)
        return
    state = _state(subject)
    cause = (seen(f"{subject.ref} {state}.", subject, at=since),)
    remedy = "Bring the operator back. Ray pods keep running meanwhile, so leave them alone."
    yield _finding(fleet, (deployment or subject).ref, since, state, cause, remedy, kubectl("describe", subject.ref))


def _crash_loop(fleet: GlobalContext, subject: KubeObject, crashes: list[TerminationRecord]) -> Finding:
    death = crashes[-1]
    words = last_words(fleet.view.history.of(OPERATOR), death)
    oom = death.reason == "OOMKilled"
    fate = f"was OOMKilled (limit {death.memory_limit})" if oom else f"exited with code {death.exit_code}"
    cause = [
        seen(f"Pod {death.pod.name} keeps restarting. It last {fate} at {clock(death.at)}.", *crashes, at=death.at)
    ]
    remedy = "Raise the operator's memory limit." if oom else "Read the operator's last log. Leave the Ray pods alone."
    command = kubectl("logs", death.pod, "--previous")
    panic, culprit = _read_log(words)
    # The name comes from a log, so it is repeated only if such an object exists.
    culprit = culprit if culprit and fleet.view.objects.named(*culprit) else None
    if words and not oom and (line := panic or error_line(words.log)):
        cause.append(quoted("Its log says", line, words))
    if culprit:
        kind, namespace, name = culprit
        cause.append(inferred(f"It was handling {kind} {namespace}/{name}, the last object that its log names.", words))
        remedy = (
            f"Correct or remove {kind} {namespace}/{name}, which crashes the operator for everybody. Save it first."
        )
        command = f"kubectl -n {namespace} get {kind.lower()}/{name} -o yaml"
    state = "is crash-looping" + (f" on {culprit[0]} {culprit[1]}/{culprit[2]}" if culprit else "")
    withheld = () if oom else missing_log(fleet.policy, words)
    return _finding(fleet, subject.ref, crashes[0].at, state, tuple(cause), remedy, command, withheld)


def _finding(
    fleet: GlobalContext,
    subject: Ref,
    since: datetime,
    state: str,
    cause: tuple[Claim, ...],
    remedy: str,
    command: str,
    withheld: tuple[str, ...] = (),
) -> Finding:
    owners, evidence = fleet.everyone(), fleet.view.objects.get(subject.uid)
    listed = f": {some(named(owners), 6)}" if owners else ""
    return Finding(
        kind=KIND,
        owner=subject,
        severity="critical",
        since=since,
        summary=f"KubeRay's operator {state}.",
        impact=(inferred(f"Nothing creates, scales or heals {counted(len(owners), 'Ray object')}{listed}.", evidence),),
        cause=cause,
        not_allowed=withheld,
        remedy=remedy,
        command=command,
        prevention="Keep KubeRay up to date, and run `rayledger check -f` on manifests before applying them.",
        affected=tuple(each.ref for each in owners),
    )


def _nobody_acts(fleet: GlobalContext) -> Findings:
    """With no operator in sight, objects that have neither a status nor a child nor an Event are the only sign."""
    unattended = fleet.existing(fleet.view.history.flagged("unattended"))
    ignored = [each for each in unattended if _untouched(fleet, each) and fleet.timer.passed(each.created, PICKS_UP)]
    if ignored:
        yield Finding(
            kind=KIND,
            owner=ignored[0].ref,
            since=min(each.created for each in ignored),
            summary=f"No operator has acted on {counted(len(ignored), 'Ray object')}.",
            impact=(seen(f"Nothing has been created for {some(named(ignored), 6)}.", *ignored[:3]),),
            cause=(inferred("KubeRay is down, is not installed, or does not watch that namespace.", *ignored[:3]),),
            not_allowed=("KubeRay's own pod: none is in the namespaces that rayledger may read.",),
            remedy="Check that KubeRay runs, and that its --watch-namespace covers these objects.",
            command="kubectl get pods -A -l app.kubernetes.io/component=kuberay-operator",
            affected=tuple(each.ref for each in ignored),
        )


def _untouched(fleet: GlobalContext, owner: KubeObject) -> bool:
    children = any(fleet.view.objects.children(owner, kind) for kind in ("Event", "Service", "RayCluster", "Pod"))
    return not (children or owner.deleted_at or specs.managed_elsewhere(owner.body))


def _healthy(fleet: GlobalContext, pod: Pod) -> bool:
    started = running_since(pod)
    if not (pod.ready and started):
        return False
    return pod.restarts < 2 or fleet.timer.passed(started, STAYS_UP)


def _crashes(fleet: GlobalContext, pod: Pod) -> list[TerminationRecord]:
    own = [
        each
        for each in fleet.view.history.of(OPERATOR).terminations
        if each.pod.uid == pod.uid and each.how == "exited"
    ]
    return [each for each in own if own[-1].at - each.at < 4 * LOOP_WINDOW]


def _state(subject: KubeObject) -> str:
    if not isinstance(subject, Pod):
        return "is scaled to 0" if subject.spec.get("replicas") == 0 else "has no pod"
    waiting = next((each.waiting for each in subject.containers if each.waiting), "")
    return f"is not ready ({waiting or subject.phase})" if subject.node else "has no node"


def _read_log(words: LogTail | None) -> tuple[str, tuple[str, str, str] | None]:
    """The panic, and the kind, namespace and name of the object that was logged last before it."""
    panics = list(_PANIC.finditer(words.log)) if words else []
    if not (words and panics):
        return "", None
    panic, end = f"panic: {brief(panics[-1][1], 200)}", words.log.find("\n", panics[-1].end())
    for line in words.log[: end if end > 0 else None].splitlines()[::-1]:
        if found := next(filter(None, (pattern.search(line[:2000]) for pattern in _HANDLING)), None):
            return panic, (found[1], found["namespace"], found["name"])
    return panic, None
