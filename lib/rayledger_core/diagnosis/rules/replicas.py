"""Two writers that undo each other's replica count."""

from datetime import timedelta
from itertools import pairwise

from rayledger_core.diagnosis.claims import inferred, seen
from rayledger_core.diagnosis.context import ClusterContext
from rayledger_core.diagnosis.findings import Finding, Findings, IncidentKind
from rayledger_core.diagnosis.text import timeline_command
from rayledger_core.kube.text import clock
from rayledger_core.state.history.records import Scaling

REPLICAS_FIGHT = IncidentKind("ReplicasFight", ends_with_its_signs=True, may_quote_logs=False)


QUIET_PERIOD = timedelta(minutes=10)
"""Longer than the usual interval of a GitOps sync."""
MIN_REVERSALS = 3


@REPLICAS_FIGHT.cluster_rule(priority=330)
def replicas_fight(cluster: ClusterContext) -> Findings:
    for group in sorted({each.group for each in cluster.history.scalings}):
        changes = _latest_run([each for each in cluster.history.scalings if each.group == group])
        undoing = [after for before, after in pairwise(changes) if _undoes(before, after)]
        if len(undoing) < MIN_REVERSALS or not (fixed := _constant_writer(changes)):
            continue
        if cluster.timer.passed(undoing[-1].at, QUIET_PERIOD.total_seconds()):
            continue
        writers = " and ".join(sorted({each.manager for each in changes}))
        yield Finding(
            kind=REPLICAS_FIGHT,
            detail=group,
            since=changes[0].at,
            summary=f"Two writers, {writers}, keep undoing each other's replica count for group {group}.",
            impact=(inferred(f"Workers of group {group} are started and stopped over and over, with their work."),),
            cause=(
                seen(f"{writers} changed replicas {len(changes)} times since {clock(changes[0].at)}.", *changes[-4:]),
                seen(f"Each time, {fixed.manager} sets it to {fixed.new}.", fixed),
            ),
            remedy="Leave the field to one writer: take `replicas` out of the manifest that is being synced.",
            command=timeline_command(cluster.ref, "--since 30m"),
            prevention="Have the GitOps tool ignore differences in .spec.workerGroupSpecs[].replicas.",
            affected=(cluster.ref,),
        )


def _latest_run(changes: list[Scaling]) -> list[Scaling]:
    pauses = [index for index in range(1, len(changes)) if changes[index].at - changes[index - 1].at > QUIET_PERIOD]
    return changes[max(pauses, default=0) :]


def _undoes(before: Scaling, after: Scaling) -> bool:
    return before.manager != after.manager and (before.new > before.old) != (after.new > after.old)


def _constant_writer(changes: list[Scaling]) -> Scaling | None:
    """A change by a writer that always sets the same count. The lower is likelier to come from a manifest."""
    writes = [
        [each for each in changes if each.manager == manager] for manager in sorted({each.manager for each in changes})
    ]
    fixed = [own[-1] for own in writes if len(own) > 1 and len({each.new for each in own}) == 1]
    return min(fixed, key=lambda each: each.new, default=None)
