"""Keeps each worker group at its size and on its template. Groups do not hold each other up."""

from collections import defaultdict
from itertools import chain, count, islice

from rayledger_core.planners.cluster import head, pods
from rayledger_core.planners.cluster.desired_spec import DesiredSpec
from rayledger_core.planners.cluster.worker_drain import WorkerDrain
from rayledger_core.planners.plan_builder import MAX_PODS, PlanBuilder
from rayledger_core.ray import labels, names
from rayledger_core.ray.model import WorkerGroup
from rayledger_core.state import Pod, RayCluster, drains
from rayledger_proto.actions import PodSlot

Replica = list[Pod]
"""The pods that are created and deleted together: one, unless the group has several hosts."""


def reconcile(plan: PlanBuilder[RayCluster], desired: DesiredSpec) -> None:
    if plan.has_planned(head.RECREATE_LANE):
        return
    # A terminating worker does not count: on a lost node it would block its replacement for ever.
    by_group: defaultdict[str, list[Pod]] = defaultdict(list)
    for pod in plan.objects.pods(plan.owner):
        if pod.is_worker and not pod.deleted_at:
            by_group[pod.group].append(pod)
    drain = WorkerDrain(plan)
    for group in desired.groups:
        _reconcile_group(plan, desired, group, by_group.pop(group.name, []), drain)
    for name, members in by_group.items():
        drain.delete([[pod] for pod in members], f"removed/{name}", f"group {name} is no longer in the spec")
    drain.reconcile()


def _reconcile_group(
    plan: PlanBuilder[RayCluster], desired: DesiredSpec, group: WorkerGroup, members: list[Pod], drain: WorkerDrain
) -> None:
    named, dead, incomplete, live = _classify(group, members)
    drain.delete(named, f"named/{group.name}", "named in workersToDelete")
    because = f"a replica of {group.name} must have {group.hosts} pods"
    plan.delete(chain.from_iterable(incomplete), lane=f"broken/{group.name}", noun="WorkerPod", because=because)
    pods.delete_dead(plan, group.name, [pod for each in dead for pod in sorted(each, key=lambda pod: not pod.dead)])

    size = group.wanted_replicas
    because = f"group {group.name} has {len(live)} of {size} replicas"
    # Dead replicas hold their places until they are deleted, which is what makes the backoff work.
    if (missing := size - len(live) - len(dead)) > 0:
        _scale_up(plan, desired, group, members, missing, because)
    elif (surplus := len(live) - size) > 0:
        # Only the autoscaler knows which workers are idle.
        if group.suspended or plan.policy.random_pod_delete or not desired.spec.autoscaling:
            drain.delete(sorted(live, key=_deletion_order)[:surplus], f"surplus/{group.name}", because)
    else:
        _replace_outdated(plan, desired, group, live, drain)


def _classify(group: WorkerGroup, members: list[Pod]) -> tuple[list[Replica], ...]:
    """The replicas that `workersToDelete` names, those with a dead pod, those that lack a host, and the rest."""
    to_delete = set(group.workers_to_delete)
    named: list[Replica] = []
    dead: list[Replica] = []
    incomplete: list[Replica] = []
    live: list[Replica] = []
    for replica in _replicas(group, members):
        if any(pod.name in to_delete for pod in replica):
            named.append(replica)
        elif any(pod.dead for pod in replica):
            dead.append(replica)
        else:
            (live if len(replica) == group.hosts else incomplete).append(replica)
    return named, dead, incomplete, live


def _replicas(group: WorkerGroup, members: list[Pod]) -> list[Replica]:
    replicas: defaultdict[object, Replica] = defaultdict(list)
    unlabelled = count()
    for pod in sorted(members, key=lambda pod: pod.created):
        if labels.REPLICA_NAME in pod.labels or labels.REPLICA_INDEX in pod.labels:
            replicas[pod.labels.get(labels.REPLICA_NAME, pod.name)].append(pod)
        else:
            # An older KubeRay does not say which pods belong together, and made them in order.
            replicas[next(unlabelled) // group.hosts].append(pod)
    return list(replicas.values())


def _deletion_order(replica: Replica) -> tuple[bool, bool, bool, float, int]:
    """Those that are being drained first, then pending, then unready, then newest."""
    started, ready = all(pod.phase != "Pending" for pod in replica), all(pod.ready for pod in replica)
    return (
        not any(map(drains.mark_of_worker, replica)),
        started,
        ready,
        -replica[0].created.timestamp(),
        -_replica_index(replica[0]),
    )


def _replica_index(pod: Pod) -> int:
    text = pod.labels.get(labels.REPLICA_INDEX, "")
    return int(text) if text.isdecimal() else -1


def _scale_up(
    plan: PlanBuilder[RayCluster],
    desired: DesiredSpec,
    group: WorkerGroup,
    members: list[Pod],
    missing: int,
    because: str,
) -> None:
    """Workers wait for the head, since it comes with the Secret that they read their token from."""
    has_head = plan.objects.head(plan.owner) is not None
    if not has_head and (not plan.has_planned(head.CREATE_LANE) or plan.objects.pods(plan.owner)):
        return
    taken = set(map(_replica_index, members))
    free = (index for index in count() if index not in taken)
    indexes = islice(free, min(missing, max(1, MAX_PODS // group.hosts)))
    slots = [slot for index in indexes for slot in _slots(plan, group, index)]
    create = desired.create_pods(plan, group.name, slots, lane=f"create/{group.name}", because=because)
    plan.do(create if has_head else create.model_copy(update={"needs": head.CREATE_LANE}))


def _slots(plan: PlanBuilder[RayCluster], group: WorkerGroup, index: int) -> list[PodSlot]:
    """The names and places of the pods of one new replica."""
    prefix, suffix = names.worker_pod_prefix(plan.owner.name, group.name), plan.name_suffix(group.name, index)
    if group.hosts == 1:
        return [PodSlot(name=prefix + suffix, replica_index=index)]
    name = f"{group.name[:57]}-{suffix}"
    return [
        PodSlot(name=prefix + plan.name_suffix(name, host), replica_index=index, replica_name=name, host_index=host)
        for host in range(min(group.hosts, MAX_PODS))
    ]


def _replace_outdated(
    plan: PlanBuilder[RayCluster], desired: DesiredSpec, group: WorkerGroup, replicas: list[Replica], drain: WorkerDrain
) -> None:
    """Replaces replicas whose template has changed, if the cluster asks for that."""
    max_unavailable = desired.manifest.rolling_update
    if not (max_unavailable or desired.recreates) or not desired.current:
        return
    pods.adopt(plan, desired, list(chain.from_iterable(replicas)))
    outdated = sorted((each for each in replicas if any(map(desired.is_outdated, each))), key=_deletion_order)
    if not outdated or not plan.may_create_pods():
        return
    plan.wait("RollingUpdate", f"{len(outdated)} replicas of {group.name} still run an earlier template")
    if max_unavailable:
        up = [replica for replica in replicas if all(_is_available(plan, pod) for pod in replica)]
        allowed = max(0, int(max_unavailable) - (group.wanted_replicas - len(up)))
        outdated = [each for each in outdated if each not in up] + [each for each in outdated if each in up][:allowed]
    drain.delete(outdated, f"roll/{group.name}", f"the template of {group.name} changed")


def _is_available(plan: PlanBuilder[RayCluster], pod: Pod) -> bool:
    """A RayService's worker is never Ready while it has no Serve replica, so there Ray's own report counts too."""
    if pod.ready:
        return True
    probe = plan.view.probe(plan.owner)
    if probe is None or probe.answer.serve is None:
        return False
    joined = any(node.alive and node.ip == pod.ip for node in probe.answer.nodes or ())
    return joined and all(app.status == "RUNNING" for app in probe.answer.serve.apps.values())
