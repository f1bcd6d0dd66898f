"""Records what was seen inside a cluster, and when each thing was first reported."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from rayledger_core.state.history.records import History, Inspection, LostReplica, Reported, T, Timestamped
from rayledger_proto.inspections import ClusterInspected, Inspected, LogExcerpt, RayLogsInspected, ServeInspected

CLUSTERS_KEPT = 3
FAILURES_KEPT = 16
"""Of dead actors, and again of failed tasks and of dead nodes."""
LOST_REPLICAS_KEPT = 32
EXCERPTS_KEPT = 40
FAILURE_BYTES, EXCERPT_BYTES = 30_000, 60_000
"""An owner's history must fit in one message of a checkpoint."""

Key = Callable[[T], Hashable]


def for_update(history: History, answer: Inspected, exists: Callable[[str], bool]) -> Inspection:
    """`exists` tells by its name whether a cluster still does. Those that are gone make room first."""
    inspection, run = history.inspection(answer.cluster.name), (answer.head.uid, answer.restarts)
    if inspection.head_run != run:
        inspection = inspection.past_only()
        inspection.head_run = run
    others = (each for each in history.inspections if each.cluster != inspection.cluster)
    history.inspections = [*sorted(others, key=lambda each: exists(each.cluster)), inspection][-CLUSTERS_KEPT:]
    return inspection


def record_serve(inspection: Inspection, answer: ServeInspected, when: Timestamped) -> None:
    before = inspection.serve.item if inspection.serve else None
    if before == answer:
        return
    inspection.serve = _reported(answer, when)
    if before and not (before.partial or answer.partial):
        known = {each.replica.id for each in inspection.lost_replicas}
        lost = (each for each in _lost_replicas(before, answer, when) if each.replica.id not in known)
        inspection.lost_replicas = [*inspection.lost_replicas, *lost][-LOST_REPLICAS_KEPT:]


def _lost_replicas(before: ServeInspected, after: ServeInspected, when: Timestamped) -> list[LostReplica]:
    deployments = {(each.app, each.name): each for each in after.deployments}
    staying = {replica.id for each in after.deployments for replica in each.replicas if replica.state != "STOPPING"}
    return [
        LostReplica(
            **dict(when),
            app=old.app,
            deployment=old.name,
            replica=replica,
            ran=replica.state != "STARTING",
            status=new.status if new else "",
            trigger=new.trigger if new else "",
        )
        for old in before.deployments
        for new in [deployments.get((old.app, old.name))]
        for replica in old.replicas
        if replica.state != "STOPPING" and replica.id not in staying
    ]


def record_state(known: Inspection, answer: ClusterInspected, when: Timestamped) -> None:
    # An actor's time comes from other lists, and so is missing when one of those could not be fetched.
    dated = {(each.item.id, each.item.restarts, each.item.state) for each in known.dead_actors if each.item.died_at}
    actors = [
        each for each in answer.dead_actors or () if each.died_at or (each.id, each.restarts, each.state) not in dated
    ]
    known.dead_actors = _added(known.dead_actors, actors, when, lambda x: (x.id, x.restarts, x.state))
    known.failed_tasks = _added(known.failed_tasks, answer.failed_tasks, when, lambda x: (x.name, x.error_type))
    known.dead_nodes = _added(known.dead_nodes, answer.dead_nodes, when, lambda x: x.id)
    known.pending_actors = _replaced(known.pending_actors, answer.pending_actors, when, lambda x: x.class_name)
    known.pending_tasks = _replaced(known.pending_tasks, answer.pending_tasks, when, lambda x: (x.name, x.state))
    known.placement_groups = _replaced(known.placement_groups, answer.placement_groups, when, lambda x: (x.id, x.state))
    known.runtime_envs = _replaced(known.runtime_envs, answer.runtime_envs, when, lambda x: (x.state, x.fields, x.ip))
    known.node_holders = _replaced(known.node_holders, answer.node_holders, when, lambda x: x.node_id)
    if answer.capacity and not (known.capacity and known.capacity.item == answer.capacity):
        known.capacity = _reported(answer.capacity, when)
    known.unavailable, known.partial = answer.unavailable, answer.partial


def record_logs(known: Inspection, answer: RayLogsInspected, when: Timestamped) -> None:
    known.unread_logs = _replaced(known.unread_logs, answer.unread, when, lambda x: (x.ip, x.agent_down))
    seen = {each.item for each in known.excerpts}
    excerpts = [*known.excerpts, *(_reported(each, when) for each in answer.excerpts if each not in seen)]
    while len(excerpts) > EXCERPTS_KEPT or _size(excerpts) > EXCERPT_BYTES:
        excerpts.remove(_most_dispensable(excerpts))
    known.excerpts = excerpts


def _most_dispensable(excerpts: list[Reported[LogExcerpt]]) -> Reported[LogExcerpt]:
    """The oldest of the kind of process that has most, so that a noisy one cannot push out the others'."""
    [(process, _)] = Counter(each.item.process for each in excerpts).most_common(1)
    return next(each for each in excerpts if each.item.process == process)


def _added(known: list[Reported[T]], items: Sequence[T] | None, when: Timestamped, key: Key[T]) -> list[Reported[T]]:
    """Ray forgets old failures, and all of them when the head restarts. An item that has changed counts as new."""
    unchanged = {each.item for each in known}
    fresh = {key(item): _reported(item, when) for item in items or () if item not in unchanged}
    kept = [*(each for each in known if key(each.item) not in fresh), *fresh.values()][-FAILURES_KEPT:]
    while fresh and _size(kept) > FAILURE_BYTES:
        del kept[0]
    return kept


def _size(records: list[Reported[T]]) -> int:
    return sum(len(each.item.model_dump_json().encode()) for each in records)


def _replaced(known: list[Reported[T]], items: Sequence[T] | None, when: Timestamped, key: Key[T]) -> list[Reported[T]]:
    if items is None:
        return known
    first = {key(each.item): each for each in reversed(known)}
    return sorted((_reported(item, first.get(key(item), when)) for item in items), key=lambda each: each.at)


def _reported(item: T, when: Timestamped) -> Reported[T]:
    of_type: type[Reported[T]] = Reported[type(item)]  # type: ignore[assignment, misc]
    return of_type(at=when.at, position=when.position, noticed=when.noticed, item=item)
