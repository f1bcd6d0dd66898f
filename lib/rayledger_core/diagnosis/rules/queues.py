"""Waits in a queue that are not ordinary. One whose turn will come is no incident."""

from datetime import timedelta

from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import CausalRole, ClusterContext, OwnerContext
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind, Inconclusive
from rayledger_core.diagnosis.queue_waits import after_queue, wait_claims, waits_of
from rayledger_core.diagnosis.text import kubectl
from rayledger_core.kube.text import counted, sentence
from rayledger_core.ray import kueue
from rayledger_core.ray.batch_schedulers import VOLCANO, pod_group_name
from rayledger_core.state import scheduling
from rayledger_core.state.queues import KUEUE, Wait

STUCK_IN_QUEUE = IncidentKind(
    "StuckInQueue", explains=("JobNotStarting",), may_quote_logs=False, ends_with_its_signs=True
)


SETTLE_SECONDS = 20
"""A queue may be applied together with its first workload, and a replacement pod may be placed at once."""
NOTICE_SECONDS = 120
"""scheduler-plugins says nothing of a gang for the first minute."""
REPLACED_WITHIN = timedelta(minutes=6)
"""A dead pod's replacement backs off for up to five minutes."""


@STUCK_IN_QUEUE.owner_rule(priority=228)
def stuck_in_queue(owner: OwnerContext) -> Findings:
    for obj, wait in waits_of(owner):
        serving = owner.active is None or owner.active.obj is obj
        if found := _fault(owner, wait) or (serving and _lost_pods(owner, wait)):
            (summary, remedy), lack = found, counted(sum(each.size for each in wait.needs), "pod")
            yield Finding(
                kind=STUCK_IN_QUEUE,
                role=CausalRole.OBSTACLE if serving else CausalRole.UNRELATED,
                since=wait.since,
                summary=sentence(summary),
                impact=(seen(f"{obj.ref} lacks {lack}.", obj),),
                cause=tuple(wait_claims(owner, obj, wait)),
                remedy=remedy,
                command=kubectl("describe", wait.pods[0].ref)
                if wait.pods and wait.scheduler != KUEUE
                else f"kubectl -n {obj.namespace} get workloads.kueue.x-k8s.io,localqueues -o wide",
                affected=(obj.ref, *(pod.ref for pod in wait.pods)),
            )
            return
    # Rejected pods are about to be replaced.
    if any(not cluster.pods for cluster in owner.clusters):
        yield Inconclusive(STUCK_IN_QUEUE)


def _fault(owner: OwnerContext, wait: Wait) -> tuple[str, str] | None:
    """A summary and a remedy."""
    # YuniKorn fails rejected pods, and their replacements must not restart the wait.
    patience = 0 if wait.pods and wait.pods[0].dead else SETTLE_SECONDS if wait.noticed else NOTICE_SECONDS
    if wait.ordinary or not owner.overdue(STUCK_IN_QUEUE.name, "", wait.since, patience):
        return None
    if wait.lacks_queue:
        again = " Then delete the pods, which keep the label that they were made with." * (wait.scheduler != KUEUE)
        return (
            f"it waits for {wait.place}, which does not exist or rejects it",
            f"Create the queue, or correct the label that names it.{again}",
        )
    if wait.exceeds_queue:
        return f"it needs more than the whole quota of {wait.place}", "Ask for less, or raise the ClusterQueue's quota."
    check = {
        KUEUE: f"that its integrations include ray.io/{owner.ref.kind.lower()}",
        VOLCANO.title: f"that the queue {wait.queue or 'default'} exists",
    }.get(wait.scheduler, "that it watches this namespace")
    return (
        f"{wait.scheduler} has not looked at it, and may not be running",
        f"Start {wait.scheduler}, and check {check}.",
    )


def _lost_pods(owner: OwnerContext, wait: Wait) -> tuple[str, str] | None:
    """A service that grows may wait. One that has lost pods which served may not."""
    outage = owner.outage is not None and not owner.outage.requested
    if not (outage or (owner.active and _replaces_serving_pod(owner.active, wait))):
        return None
    if wait.pods and not owner.overdue(STUCK_IN_QUEUE.name, "", wait.since, SETTLE_SECONDS):
        return None
    remedy = "Free or add quota in that queue. Give the service a priority that other work cannot preempt."
    return f"the service has lost pods that served, and waits for others in {wait.place}", remedy


def _replaces_serving_pod(cluster: ClusterContext, wait: Wait) -> bool:
    """The autoscaler removes only idle workers, and a drained one was removed on purpose."""
    present = {pod.uid for pod in cluster.pods if not pod.dead}
    ends = (end for end in cluster.history.terminations if end.pod.uid not in present and not end.drained)
    lost = [end for end in ends if end.serve_apps or end.head] if cluster.owner.is_service else []
    return any(
        end.group == pod.group and abs(pod.created - end.at) < REPLACED_WITHIN for end in lost for pod in wait.pods
    )


@STUCK_IN_QUEUE.owner_rule(priority=227)
def left_suspended(owner: OwnerContext) -> Findings:
    """KubeRay reads a service's nested `suspend` only when it makes a cluster."""
    spec, clusters = owner.obj.cluster_spec, owner.rollout.in_use if owner.rollout and owner.wanted else []
    if owner.managed or spec.suspend or not kueue.is_admitted(spec) or not (clusters and clusters[-1].spec.suspend):
        return
    cluster, edit = clusters[-1], owner.last_edit()
    since = after_queue(owner, edit.at if edit else cluster.created)
    if owner.timer.passed(since, 3 * SETTLE_SECONDS):
        yield Finding(
            kind=STUCK_IN_QUEUE,
            detail="suspended",
            role=CausalRole.OBSTACLE,
            since=since,
            summary=f"Kueue has admitted the service, but its cluster {cluster.name} stays suspended.",
            impact=(seen(f"{cluster.ref} has no pods, and its quota is reserved.", cluster),),
            cause=(inferred("Neither Kueue nor KubeRay resumes a RayService's cluster.", owner.obj, cluster),),
            remedy="Delete that RayCluster, so that KubeRay makes one that runs.",
            command=kubectl("delete", cluster.ref),
            affected=(cluster.ref,),
        )


@STUCK_IN_QUEUE.cluster_rule(priority=229)
def pod_group_refused(cluster: ClusterContext) -> Findings:
    """Volcano refuses a PodGroup whose queue is missing or closed, and KubeRay only logs that."""
    owner, view, queue = cluster.owner, cluster.view, cluster.obj.labels.get(VOLCANO.queue_label)
    if owner.managed or owner.blocker or cluster.pods or not queue or cluster.obj.provisioned:
        return
    holder = scheduling.pod_group_owner(view, VOLCANO, cluster.obj)
    missing = view.covers(VOLCANO.pod_group_kind, holder.namespace) and not scheduling.pod_group_of(
        view, VOLCANO, holder
    )
    if (
        missing
        and not cluster.obj.status.suspended_at
        and cluster.timer.passed(cluster.obj.created, 3 * SETTLE_SECONDS)
    ):
        name = pod_group_name(VOLCANO, holder.body)
        yield Finding(
            kind=STUCK_IN_QUEUE,
            detail="pod-group",
            role=cluster.role,
            since=cluster.obj.created,
            summary=f"KubeRay has made no PodGroup: Volcano's queue {queue} may not exist, or be closed.",
            impact=(seen(f"{cluster.ref} has no pods.", cluster.obj),),
            cause=(
                seen(f"It names the queue {queue}, and there is no PodGroup {name}.", cluster.obj),
                inferred("Volcano refuses a PodGroup unless its queue is open, and KubeRay then makes no pod."),
            ),
            remedy="Create or open the queue, or correct the label that names it. KubeRay's log has the refusal.",
            command="kubectl get queues.scheduling.volcano.sh",
            affected=(cluster.ref,),
        )
