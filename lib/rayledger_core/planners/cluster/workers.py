"""Keeps each worker group at its size. Groups do not hold each other up."""

from collections import defaultdict
from itertools import count, islice

from rayledger_core.planners.cluster import head, pods
from rayledger_core.planners.cluster.desired_spec import DesiredSpec
from rayledger_core.planners.plan_builder import MAX_PODS, PlanBuilder
from rayledger_core.ray import labels, names, specs
from rayledger_core.state import Pod
from rayledger_proto.actions import CreatePods, Delete, PodSlot

Replica = list[Pod]
"""The pods that are created and deleted together: one, unless the group has several hosts."""


def plan(draft: PlanBuilder, wanted: DesiredSpec) -> None:
    if any(isinstance(action, Delete) and action.lane == "recreate" for action in draft.actions):
        return
    # A terminating worker does not count: on a lost node it would block its replacement for ever.
    by_group: defaultdict[str, list[Pod]] = defaultdict(list)
    for pod in draft.view.objects.pods(draft.owner):
        if pod.is_worker and not pod.deleted_at:
            by_group[pod.group].append(pod)
    for group in wanted.groups:
        _plan_group(draft, wanted, group, by_group.pop(group.name, []))
    for name, left in by_group.items():
        _delete(draft, f"removed/{name}", f"group {name} is no longer in the spec", [left])


def _plan_group(draft: PlanBuilder, wanted: DesiredSpec, group: specs.Group, members: list[Pod]) -> None:
    named, dead, broken, whole = _sort_out(group, members)
    _delete(draft, f"named/{group.name}", "named in workersToDelete", named)
    _delete(draft, f"broken/{group.name}", f"a replica of {group.name} must have {group.hosts} pods", broken)
    pods.remove_dead(
        draft, group.name, [pod for replica in dead for pod in sorted(replica, key=lambda pod: not pod.dead)]
    )

    size = group.wanted_replicas
    # Dead replicas hold their places until they are deleted, which is what makes the backoff work.
    missing = size - len(whole) - len(dead)
    because = f"group {group.name} has {len(whole)} of {size} replicas"
    if missing > 0:
        # The head comes with the Secret that workers read their token from.
        if draft.view.objects.head(draft.owner):
            draft.do(_creation(draft, wanted, group, missing, members, because))
        elif head.is_being_made(draft) and not draft.view.objects.pods(draft.owner):
            draft.do(_creation(draft, wanted, group, missing, members, because).model_copy(update={"needs": head.LANE}))
    elif len(whole) > size:
        # Only the autoscaler knows which workers are idle.
        if group.suspended or draft.policy.random_pod_delete or not specs.autoscaling(wanted.spec):
            _delete(draft, f"surplus/{group.name}", because, sorted(whole, key=_expendable_first)[: len(whole) - size])
    else:
        _roll(draft, wanted, group, whole)


def _replicas(group: specs.Group, members: list[Pod]) -> list[Replica]:
    replicas: defaultdict[object, Replica] = defaultdict(list)
    unlabelled = count()
    for pod in sorted(members, key=lambda pod: pod.created):
        if labels.REPLICA_NAME in pod.labels or labels.REPLICA_INDEX in pod.labels:
            replicas[pod.labels.get(labels.REPLICA_NAME, pod.name)].append(pod)
        else:
            # An older KubeRay does not say which pods belong together, and made them in order.
            replicas[next(unlabelled) // group.hosts].append(pod)
    return list(replicas.values())


def _sort_out(group: specs.Group, members: list[Pod]) -> tuple[list[Replica], ...]:
    doomed = set(group.workers_to_delete)
    named: list[Replica] = []
    dead: list[Replica] = []
    broken: list[Replica] = []
    whole: list[Replica] = []
    for replica in _replicas(group, members):
        if any(pod.name in doomed for pod in replica):
            named.append(replica)
        elif any(pod.dead for pod in replica):
            dead.append(replica)
        else:
            (whole if len(replica) == group.hosts else broken).append(replica)
    return named, dead, broken, whole


def _expendable_first(replica: Replica) -> tuple[bool, bool, float, int]:
    """Pending, then unready, then newest."""
    started = all(pod.phase != "Pending" for pod in replica)
    return started, _ready(replica), -replica[0].created.timestamp(), -_index(replica[0])


def _ready(replica: Replica) -> bool:
    return all(pod.ready for pod in replica)


def _index(pod: Pod) -> int:
    text = pod.labels.get(labels.REPLICA_INDEX, "")
    return int(text) if text.isdecimal() else -1


def _delete(draft: PlanBuilder, lane: str, because: str, replicas: list[Replica]) -> None:
    draft.delete(lane, "WorkerPod", because, [pod for replica in replicas for pod in replica])


def _creation(
    draft: PlanBuilder, wanted: DesiredSpec, group: specs.Group, missing: int, members: list[Pod], because: str
) -> CreatePods:
    taken = set(map(_index, members))
    prefix = names.worker_pod_prefix(draft.owner.name, group.name)
    free = (index for index in count() if index not in taken)
    slots = []
    for index in islice(free, min(missing, max(1, MAX_PODS // group.hosts))):
        if group.hosts == 1:
            slots.append(PodSlot(name=prefix + draft.suffix(group.name, index), replica_index=index))
            continue
        replica = f"{group.name[:57]}-{draft.suffix(group.name, index)}"
        slots += [
            PodSlot(
                name=prefix + draft.suffix(replica, host), replica_index=index, replica_name=replica, host_index=host
            )
            for host in range(min(group.hosts, MAX_PODS))
        ]
    return wanted.create_pods(draft, group.name, slots, lane=f"create/{group.name}", because=because)


def _roll(draft: PlanBuilder, wanted: DesiredSpec, group: specs.Group, replicas: list[Replica]) -> None:
    """Replaces replicas whose template has changed, if the cluster asks for that."""
    budget = specs.annotation(wanted.body, labels.ROLLING_UPDATE)
    if not (budget or wanted.recreates) or not wanted.current:
        return
    pods.adopt(draft, wanted, [pod for replica in replicas for pod in replica])
    outdated = sorted((each for each in replicas if any(map(wanted.outdated, each))), key=_expendable_first)
    if not outdated:
        return
    draft.wait("RollingUpdate", f"{len(outdated)} replicas of {group.name} still run an earlier template")
    if budget:
        up = [replica for replica in replicas if all(_available(draft, pod) for pod in replica)]
        room = max(0, int(budget) - (group.wanted_replicas - len(up)))
        outdated = [each for each in outdated if each not in up] + [each for each in outdated if each in up][:room]
    _delete(draft, f"roll/{group.name}", f"the template of {group.name} changed", outdated)


def _available(draft: PlanBuilder, pod: Pod) -> bool:
    """A RayService's worker is never Ready while it has no Serve replica, so there Ray's own word counts too."""
    if pod.ready:
        return True
    probe = draft.view.probe(draft.owner)
    if probe is None or probe.answer.serve is None:
        return False
    joined = any(node.alive and node.ip == pod.ip for node in probe.answer.nodes or ())
    return joined and all(app.status == "RUNNING" for app in probe.answer.serve.apps.values())
