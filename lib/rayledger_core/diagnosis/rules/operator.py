"""KubeRay's operator is down, or nothing is acting on Ray objects."""

import re
from datetime import datetime

from rayledger_core.diagnosis.claims import inferred, quoted, seen
from rayledger_core.diagnosis.context import changed_at, log_tail_of, running_since
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind, Inconclusive
from rayledger_core.diagnosis.global_context import GlobalContext
from rayledger_core.diagnosis.termination_impact import LOOP_WINDOW
from rayledger_core.diagnosis.termination_text import why_no_log
from rayledger_core.diagnosis.text import error_line, kubectl, qualified_names
from rayledger_core.kube import nested
from rayledger_core.kube.text import brief, clock, counted, some
from rayledger_core.state import KubeObject, Pod, RayObject
from rayledger_core.state.history import OPERATOR
from rayledger_core.state.history.records import LogTail, TerminationRecord
from rayledger_proto.base import Ref
from rayledger_proto.incidents import Claim

OPERATOR_DEGRADED = IncidentKind(
    "OperatorDegraded",
    blocks_operator=lambda _: True,
    public_summary="KubeRay's operator is not acting on Ray objects.",
)


RESTART_SECONDS = 60
STABLE_SECONDS = 60
FIRST_RECONCILE_SECONDS = 120
_BRING_IT_BACK = "Bring the operator back. Ray pods keep running meanwhile, so leave them alone."
_PANIC = re.compile(r"(?:panic: |Observed a panic[^:\n]{0,40}: )([^\n\"]+)")
_HANDLING = (
    re.compile(r'"(Ray(?:Cluster|Service|Job))": ?\{"name": ?"(?P<name>[^"]+)", ?"namespace": ?"(?P<namespace>[^"]+)"'),
    re.compile(r'(Ray(?:Cluster|Service|Job))\b.{0,200}?[="](?P<namespace>[a-z0-9-]+)/(?P<name>[a-z0-9.-]+)(?:"|\s|$)'),
)


@OPERATOR_DEGRADED.global_rule(priority=10)
def operator_degraded(context: GlobalContext) -> Findings:
    if context.policy.mode == "manage":
        return
    parts = context.existing(context.view.history.flagged("operator"))
    pods = [each for each in parts if isinstance(each, Pod) and not each.deleted_at]
    deployment = next((each for each in parts if each.ref.kind == "Deployment"), None)
    if not pods and not deployment and (left := context.view.history.of(OPERATOR).operator_gone):
        yield from _gone(context, left)
    elif not pods and not deployment:
        yield from _nobody_acts(context)
    elif not any(_healthy(context, pod) for pod in pods):
        yield from _down(context, pods, deployment)


def _gone(context: GlobalContext, left: TerminationRecord) -> Findings:
    if not context.all_owners():
        return
    if not context.timer.passed(left.at, RESTART_SECONDS):
        yield Inconclusive(OPERATOR_DEGRADED)
        return
    how = "was found to be gone" if left.noticed else "was deleted"
    cause = (seen(f"{left.pod} {how} at {clock(left.at)}, and no pod has taken its place.", left, at=left.at),)
    command = f"kubectl -n {left.pod.namespace} get deployments,pods"
    yield _finding(context, left.pod, left.at, "has no pod", cause, _BRING_IT_BACK, command)


def _down(context: GlobalContext, pods: list[Pod], deployment: KubeObject | None) -> Findings:
    crashes = [each for pod in pods for each in _crashes(context, pod)]
    if len(crashes) >= 2 or (crashes and any(pod.restarts >= 2 and not pod.ready for pod in pods)):
        yield _crash_loop(context, deployment or pods[0], crashes)
        return
    subject = pods[0] if pods else deployment
    if subject is None or (not pods and nested.integer(subject.status, "availableReplicas")):
        return
    ends = context.view.history.of(OPERATOR).terminations
    podless_since = ends[-1].at if ends else changed_at(subject, "Available")
    since = changed_at(subject, "Ready") if pods else podless_since
    if not context.timer.passed(since, RESTART_SECONDS):
        # A new pod that is not healthy yet must not resolve the incident.
        yield Inconclusive(OPERATOR_DEGRADED)
        return
    state = _state(subject)
    cause = (seen(f"{subject.ref} {state}.", subject, at=since),)
    yield _finding(
        context, (deployment or subject).ref, since, state, cause, _BRING_IT_BACK, kubectl("describe", subject.ref)
    )


def _crash_loop(context: GlobalContext, subject: KubeObject, crashes: list[TerminationRecord]) -> Finding:
    end = crashes[-1]
    log_tail = log_tail_of(context.view.history.of(OPERATOR), end)
    oom = end.reason == "OOMKilled"
    ending = f"was OOMKilled (limit {end.memory_limit})" if oom else f"exited with code {end.exit_code}"
    cause = [seen(f"Pod {end.pod.name} keeps restarting. It last {ending} at {clock(end.at)}.", *crashes, at=end.at)]
    remedy = "Raise the operator's memory limit." if oom else "Read the operator's last log. Leave the Ray pods alone."
    command = kubectl("logs", end.pod, "--previous")
    panic, culprit = _read_log(log_tail)
    # The name comes from a log, so it is repeated only if such an object exists.
    culprit = culprit if culprit and context.view.objects.named(*culprit) else None
    if log_tail and not oom and (line := panic or error_line(log_tail.log)):
        cause.append(quoted("Its log says", line, log_tail))
    if culprit:
        kind, namespace, name = culprit
        cause.append(
            inferred(f"It was handling {kind} {namespace}/{name}, the last object that its log names.", log_tail)
        )
        remedy = (
            f"Correct or remove {kind} {namespace}/{name}, which crashes the operator for everybody. Save it first."
        )
        command = f"kubectl -n {namespace} get {kind.lower()}/{name} -o yaml"
    state = "is crash-looping" + (f" on {culprit[0]} {culprit[1]}/{culprit[2]}" if culprit else "")
    withheld = () if oom else why_no_log(context.policy, log_tail)
    return _finding(context, subject.ref, crashes[0].at, state, tuple(cause), remedy, command, withheld)


def _finding(
    context: GlobalContext,
    subject: Ref,
    since: datetime,
    state: str,
    cause: tuple[Claim, ...],
    remedy: str,
    command: str,
    withheld: tuple[str, ...] = (),
) -> Finding:
    owners, evidence = context.all_owners(), context.view.objects.get(subject.uid)
    listed = f": {some(qualified_names(owners), 6)}" if owners else ""
    return Finding(
        kind=OPERATOR_DEGRADED,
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


def _nobody_acts(context: GlobalContext) -> Findings:
    """With no operator in sight, objects that have neither a status nor a child nor an Event are the only sign."""
    unattended = context.existing(context.view.history.flagged("unattended"))
    ignored = [each for each in unattended if isinstance(each, RayObject) and _never_reconciled(context, each)]
    if ignored:
        yield Finding(
            kind=OPERATOR_DEGRADED,
            owner=ignored[0].ref,
            since=min(each.created for each in ignored),
            summary=f"No operator has acted on {counted(len(ignored), 'Ray object')}.",
            impact=(seen(f"Nothing has been created for {some(qualified_names(ignored), 6)}.", *ignored[:3]),),
            cause=(inferred("KubeRay is down, is not installed, or does not watch that namespace.", *ignored[:3]),),
            not_allowed=("KubeRay's own pod: none is in the namespaces that rayledger may read.",),
            remedy="Check that KubeRay runs, and that its --watch-namespace covers these objects.",
            command="kubectl get pods -A -l app.kubernetes.io/component=kuberay-operator",
            affected=tuple(each.ref for each in ignored),
        )


def _never_reconciled(context: GlobalContext, owner: RayObject) -> bool:
    children = any(context.view.objects.children(owner, kind) for kind in ("Event", "Service", "RayCluster", "Pod"))
    untouched = not (children or owner.deleted_at or owner.spec.managed_elsewhere)
    return untouched and context.timer.passed(owner.created, FIRST_RECONCILE_SECONDS)


def _healthy(context: GlobalContext, pod: Pod) -> bool:
    started = running_since(pod)
    if not (pod.ready and started):
        return False
    return pod.restarts < 2 or context.timer.passed(started, STABLE_SECONDS)


def _crashes(context: GlobalContext, pod: Pod) -> list[TerminationRecord]:
    ends = context.view.history.of(OPERATOR).terminations
    own = [each for each in ends if each.pod.uid == pod.uid and each.how == "exited"]
    return [each for each in own if own[-1].at - each.at < 4 * LOOP_WINDOW]


def _state(subject: KubeObject) -> str:
    if not isinstance(subject, Pod):
        return "is scaled to 0" if subject.spec.get("replicas") == 0 else "has no pod"
    waiting = next((each.waiting for each in subject.containers if each.waiting), "")
    return f"is not ready ({waiting or subject.phase})" if subject.node else "has no node"


def _read_log(log_tail: LogTail | None) -> tuple[str, tuple[str, str, str] | None]:
    """The panic, and the kind, namespace and name of the object that was logged last before it."""
    panics = list(_PANIC.finditer(log_tail.log)) if log_tail else []
    if not (log_tail and panics):
        return "", None
    panic, end = f"panic: {brief(panics[-1][1], 200)}", log_tail.log.find("\n", panics[-1].end())
    for line in log_tail.log[: end if end > 0 else None].splitlines()[::-1]:
        if found := next(filter(None, (pattern.search(line[:2000]) for pattern in _HANDLING)), None):
            return panic, (found[1], found["namespace"], found["name"])
    return panic, None
