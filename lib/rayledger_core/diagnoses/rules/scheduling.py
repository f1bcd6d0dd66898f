"""Pods that get no node."""

from rayledger_core import specs
from rayledger_core.diagnoses import obituaries
from rayledger_core.diagnoses.case import Site, changed_at
from rayledger_core.diagnoses.findings import Finding, Findings, inferred, seen
from rayledger_core.diagnoses.rules.starting import lacking
from rayledger_core.diagnoses.wording import brief, counted, kubectl, sentence, some
from rayledger_core.view import Pod

ROOM_IS_FOUND = 20
NODE_IS_ADDED = 600
QUEUE_MOVES = 60


def unschedulable(site: Site) -> Findings:
    if not (pods := [pod for pod in site.pods if not pod.node and _overdue(site, pod)]):
        return
    pod = pods[0]
    reason = _reason(pod)
    cause = [seen(sentence(f"{pod.name} has no node: {reason}"), pod)]
    if pod.ray and pod.ray.requests and not pod.gates:
        asked = ", ".join(f"{name} {amount}" for name, amount in sorted(pod.ray.requests.items()))
        cause.append(seen(f"Its Ray container requests {asked}.", pod))
    crowded = "Insufficient" in reason and not site.active and site.case.rolling_out
    if crowded:
        old = site.case.sites[0].cluster
        cause.append(inferred(f"A rollout needs room for two clusters, and {old.name} still holds its share.", old))
    waiting = [each for each in site.workers if each.node and not each.ready] if pod.is_head else []
    yield Finding(
        kind="PodUnschedulable",
        part=site.part,
        since=min(each.created for each in pods),
        summary=sentence(
            f"{'The head' if pod.is_head else counted(len(pods), 'worker')} cannot be scheduled: {reason}"
        ),
        impact=lacking(site, pods),
        cause=tuple(cause),
        effects=obituaries.unready(waiting, "for want of a working head"),
        remedy="Ask the queue that set the gate why it holds the pod."
        if pod.gates
        else "Add a node that fits the pod, or relax its requests, node selector or tolerations.",
        command=kubectl("describe", pod.ref),
        prevention="Keep room for a second cluster, or set upgradeStrategy.type: None." if crowded else "",
        affected=(site.cluster.ref, *(each.ref for each in pods)),
    )


def _overdue(site: Site, pod: Pod) -> bool:
    if pod.gates or not pod.condition("PodScheduled"):
        return site.timer.passed(pod.created, QUEUE_MOVES)
    coming = any(each.body.get("reason") == "TriggeredScaleUp" for each in site.view.objects.children(pod, "Event"))
    return site.timer.passed(
        changed_at(pod, "PodScheduled"), NODE_IS_ADDED if coming and not site.outage else ROOM_IS_FOUND
    )


def _reason(pod: Pod) -> str:
    if pod.gates:
        return f"the scheduling gate {some(pod.gates)} holds it"
    message = specs.string(pod.condition("PodScheduled"), "message")
    # What follows is the scheduler's account of steps that would not help either.
    return brief(message.split(" preemption:")[0].split(" no new claims")[0], 240) or "no scheduler has looked at it"
