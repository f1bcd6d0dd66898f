"""What is abnormal in Kubernetes: in containers, pods and nodes, in Events, and in the conditions of Ray objects."""

from dataclasses import replace

from rayledger_core.diagnosis.anomalies import Anomalies, Anomaly, Layer, Weight
from rayledger_core.diagnosis.claims import quoted, seen
from rayledger_core.diagnosis.context import ClusterContext, OwnerContext, changed_at, running_since
from rayledger_core.diagnosis.kube_events import KubeEvent, events_about
from rayledger_core.diagnosis.queue_waits import wait_of
from rayledger_core.diagnosis.spec_fields import SUBMITTER
from rayledger_core.diagnosis.termination_impact import caused_by_head_loss
from rayledger_core.diagnosis.termination_text import how_it_ended, name_terminated
from rayledger_core.kube import nested
from rayledger_core.kube.text import brief, clock, sentence
from rayledger_core.masking.output import without_quoted_output
from rayledger_core.ray.errors import bearing_on_failure, names_a_fault
from rayledger_core.state import KubeObject, Pod, View
from rayledger_core.state.history.records import History, LogTail, TerminationRecord
from rayledger_core.state.history.terminations import node_fault
from rayledger_proto.incidents import Claim

PODS_READ = 6
"""Of each cluster: its head, and then the workers that are not ready."""
_USUAL_WAITS = ("", "PodInitializing", "ContainerCreating", "CrashLoopBackOff")
_REACTING_EVENTS = ("Unhealthy", "BackOff", "BackoffLimitExceeded", "FailedToUpdateEndpoint")
_SETUP_EVENTS = ("FailedScheduling", "FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox", "NetworkNotReady")
_PRESSURES = ("MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable")


def in_pods(cluster: ClusterContext) -> Anomalies:
    for end in cluster.history.terminations:
        yield from _termination(cluster, end)
    queued = set(wait.pods) if (wait := wait_of(cluster)) else set()
    pods = [pod for pod in cluster.pods if (pod.is_head or not pod.ready) and pod not in queued][:PODS_READ]
    for pod in pods:
        yield from _pod(cluster.view, pod, pod.group)
        yield from _stuck_containers(cluster.history, pod, pod.group)
    for name in sorted({pod.node for pod in pods if pod.node}):
        if node := cluster.view.objects.named("Node", "", name):
            yield from _node(node)


def _termination(cluster: ClusterContext, end: TerminationRecord) -> Anomalies:
    text = f"{name_terminated(end)} {how_it_ended(cluster, end)} at {clock(end.at)}"
    killed = end.reason == "OOMKilled"
    text += f" (limit {end.memory_limit or 'none'})" if killed else f": {brief(end.message)}" * (end.how == "evicted")
    weight = Weight.DECISIVE if killed or end.how == "evicted" or (end.head and end.main) else Weight.FAULT
    if caused_by_head_loss(cluster, end):
        weight = Weight.REACTION
    elif not (end.head and end.main) and (end.exit_code == 0 or (end.how == "deleted" and not end.serve_apps)):
        weight = Weight.CIRCUMSTANCE
    remedy = f"Raise the memory limit of container {end.container} in group {end.group}." if killed else ""
    claim = seen(sentence(text), end, at=end.at)
    tail = cluster.log_tail(end)
    if not killed and tail and names_a_fault(error := bearing_on_failure(tail.log, tail.finished)):
        said = quoted(f"{sentence(text)} Its log says", error, end, tail, at=end.at)
        yield Anomaly(Layer.CONTAINER, weight, said, end.at, pod=end.pod.name, group=end.group, error=error)
    else:
        layer = Layer.NODE if end.node_fault else Layer.CONTAINER if end.how == "exited" else Layer.POD
        yield Anomaly(
            layer, weight, claim, end.at, pod=end.pod.name, group=end.group, container=end.container, remedy=remedy
        )


def _pod(view: View, pod: Pod, group: str) -> Anomalies:
    def lasting(layer: Layer, weight: Weight, text: str, remedy: str = "") -> Anomaly:
        claim = seen(sentence(text), pod)
        return Anomaly(layer, weight, claim, pod.created, lasts=True, pod=pod.name, group=group, remedy=remedy)

    if pod.gates:
        yield lasting(Layer.POD, Weight.FAULT, f"{pod.name} is held by the scheduling gate {pod.gates[0]}")
    elif not pod.node and not pod.dead:
        why = brief(pod.condition("PodScheduled").message) or f"scheduler {pod.scheduler} has not looked at it"
        yield lasting(Layer.POD, Weight.FAULT, f"{pod.name} has no node: {why}")
    for each in (*pod.init_containers, *pod.containers):
        name = f"{'init ' * each.init}container {each.name} of {pod.name}"
        if each.waiting not in _USUAL_WAITS:
            yield lasting(Layer.CONTAINER, Weight.DECISIVE, f"{name} waits with {each.waiting}")
        elif each.init and each.running_since and not each.ready and pod.phase == "Pending":
            own = each.name == "wait-gcs-ready"
            text = f"{name} has run since {clock(each.running_since)}, and Ray cannot start until it ends"
            remedy = f"Read the log of {each.name}. If it is meant to keep running, give it restartPolicy: Always."
            yield lasting(Layer.CONTAINER, *((Weight.REACTION, text) if own else (Weight.FAULT, text, remedy)))
        elif each is not pod.ray and not each.init and not each.ready and running_since(pod) and group != SUBMITTER:
            remedy = f"Make container {each.name} run and pass its readiness probe, or take it out of the pod."
            text = f"{name} is not ready, which keeps the pod from being ready"
            yield replace(lasting(Layer.CONTAINER, Weight.FAULT, text, remedy), container=each.name)
    if pod.condition("Ready").reason == "ReadinessGatesNotReady":
        text = f"{pod.name} waits for a readiness gate: {brief(pod.condition('Ready').message)}"
        remedy = "Run the controller that sets that condition, or remove readinessGates from the pod template."
        yield lasting(Layer.POD, Weight.DECISIVE, text, remedy)
    yield from _warnings(view, pod, group)


def _stuck_containers(history: History, pod: Pod, group: str) -> Anomalies:
    waiting = {each.name for each in (*pod.init_containers, *pod.containers) if each.running_since and not each.ready}
    for tail in history.log_tails:
        if tail.pod_uid == pod.uid and not tail.finished and tail.container in waiting:
            yield from _log(tail, pod.name, group, lasts=True)


def _log(tail: LogTail, pod: str, group: str, *, lasts: bool) -> Anomalies:
    if error := bearing_on_failure(tail.log, tail.finished):
        weight = Weight.FAULT if names_a_fault(error) else Weight.CIRCUMSTANCE
        # Waiting for a head that is not up fails in many ways.
        weight = Weight.REACTION if tail.container == "wait-gcs-ready" else weight
        claim = quoted(f"The log of container {tail.container} in {pod} says", error, tail)
        at = tail.finished or tail.at
        yield Anomaly(Layer.CONTAINER, weight, claim, at, lasts=lasts, pod=pod, group=group, error=error)


def _node(node: KubeObject) -> Anomalies:
    if fault := node_fault(node):
        weight = Weight.CIRCUMSTANCE if node.holds("Ready") else Weight.DECISIVE
        yield Anomaly(Layer.NODE, weight, seen(f"The node of its pods {fault}.", node), None, lasts=True)
    for pressure in filter(node.holds, _PRESSURES):
        claim = seen(f"The node of its pods has {pressure}.", node)
        yield Anomaly(Layer.NODE, Weight.FAULT, claim, changed_at(node, pressure), lasts=True)


def in_submitter(owner: OwnerContext) -> Anomalies:
    objects = owner.view.objects
    for job in objects.children(owner.obj, "Job") if owner.job else ():
        yield from _warnings(owner.view, job, SUBMITTER)
        for pod in sorted(objects.children(job, Pod), key=lambda each: (each.created, each.name))[:PODS_READ]:
            if pod.phase == "Pending":
                yield from _pod(owner.view, pod, SUBMITTER)
            # It passes on the driver's output, which says nothing new once Ray has had the job.
            for tail in owner.history.log_tails if owner.history.job is None else ():
                if tail.pod_uid == pod.uid:
                    yield from _log(tail, pod.name, SUBMITTER, lasts=not tail.finished)


def in_status(view: View, obj: KubeObject) -> Anomalies:
    """What the operator says of a Ray object."""
    for each in obj.conditions:
        if each.type in ("Stalled", "Reconciling", "ReplicaFailure") and each.status == "True":
            message = without_quoted_output(each.message)
            claim = _with_output(f"{obj.ref} is {each.type} ({each.reason})", message, each.message, obj)
            weight = Weight.REACTION if each.type == "Reconciling" else Weight.CIRCUMSTANCE
            yield Anomaly(Layer.STATUS, weight, claim, each.last_transition_time, lasts=True)
    yield from _warnings(view, obj, "")


def _warnings(view: View, obj: KubeObject, group: str) -> Anomalies:
    """The latest Warning Event of each reason."""
    children = view.objects.children(obj, "Event")
    warned = {nested.string(each.body, "reason") for each in children if each.body.get("type") == "Warning"}
    pod = obj if isinstance(obj, Pod) else None
    latest = {each.reason: each for each in reversed(events_about(view, obj, *warned))}
    for event in (latest[reason] for reason in sorted(warned & latest.keys())):
        if pod and (pod.ready or (event.reason in _SETUP_EVENTS and pod.phase != "Pending")):
            continue
        yield Anomaly(
            Layer.POD if pod else Layer.STATUS,
            _weight_of(event, of_pod=pod is not None),
            _with_output(f"Event {event.reason} on {obj.ref}", event.message, event.whole, event),
            event.first if pod else event.at,
            lasts=pod is not None,
            pod=pod.name if pod else "",
            group=group,
            error="" if event.reason in (*_REACTING_EVENTS, *_SETUP_EVENTS) else event.whole,
        )


def _weight_of(event: KubeEvent, *, of_pod: bool) -> Weight:
    if event.reason.startswith(_REACTING_EVENTS):
        return Weight.REACTION
    return Weight.FAULT if event.reason.startswith("Failed" if of_pod else "FailedCreate") else Weight.CIRCUMSTANCE


def _with_output(lead: str, outlined: str, whole: str, evidence: KubeObject | KubeEvent) -> Claim:
    claim = seen(sentence(f"{lead}: {brief(outlined)}" if outlined else lead), evidence)
    return claim if outlined == whole else claim.model_copy(update={"output": brief(whole)})
