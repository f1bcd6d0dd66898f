"""A release that was taken back. `release_causes` asks for this finding, and folds its symptoms into it."""

from collections.abc import Sequence

from rayledger_core.diagnosis.claims import quoted, seen
from rayledger_core.diagnosis.context import OwnerContext
from rayledger_core.diagnosis.findings import Finding, IncidentKind
from rayledger_core.diagnosis.text import name_writer, rollout_command
from rayledger_core.kube.text import brief, clock, sentence, some
from rayledger_core.state.release_failures import ABORTED, Failure
from rayledger_core.state.revisions import Revision
from rayledger_proto.incidents import Claim

RELEASE_ROLLED_BACK = IncidentKind("ReleaseRolledBack", severities=("warning", "critical"), ends_with_its_signs=True)

OBSTACLES_SHOWN = 3


def rolled_back(
    owner: OwnerContext, revision: Revision, failure: Failure, *, in_vain: bool, obstacles: Sequence[Finding]
) -> Finding:
    """`in_vain` is whether callers fail although the rollback has had its time. `obstacles` say why."""
    good, number = f"revision {revision.rollback_to}", revision.number
    if in_vain:
        summary = f"Revision {number} was rolled back, and callers still fail: {failure.what}"
    else:
        summary = f"Revision {number} {'was' if revision.restored_at else 'is being'} rolled back: {failure.what}"
    serves = f"{good} has served again since {clock(revision.restored_at)}" if revision.restored_at else ""
    held = sentence(f"the spec is not in force: {good} takes its place")
    stuck = [seen(f"{each.kind.name}: {each.summary}", owner.obj) for each in obstacles[:OBSTACLES_SHOWN]]
    if not revision.restored_at and owner.obj.condition("Stalled").reason == "RollbackFailed":
        stuck.append(seen("The API server refuses a write of the rollback. The service's Events say why.", owner.obj))
    return Finding(
        kind=RELEASE_ROLLED_BACK,
        severity="critical" if in_vain else "warning",
        since=failure.since or failure.at,
        summary=sentence(summary),
        impact=(seen(held, owner.obj),),
        cause=(_change(owner, revision), *_verdict(owner, failure)),
        stuck=tuple(stuck),
        progress=(seen(sentence(serves or f"{good} is being brought back"), owner.obj, at=revision.restored_at),),
        remedy=_remedy(owner, revision, in_vain=in_vain),
        command=rollout_command("status" if in_vain else "history", owner.ref),
        prevention="" if failure.reason == ABORTED else _prevention(owner),
        affected=(owner.ref,),
    )


def how_to_revert(owner: OwnerContext) -> str:
    """A sentence to follow another kind's advice to revert an edit. Empty if there is no revision to go back to."""
    latest = owner.revisions.latest
    if latest is None or latest.rollback_to is None or latest.failure:
        return ""
    undo = f" `{rollout_command('undo', owner.ref)}` puts the last good spec back"
    return f"{undo}." if latest.serving_at else f"{undo}, and `rollout abort` rolls back without an edit."


def _change(owner: OwnerContext, revision: Revision) -> Claim:
    began = f"revision {revision.number} began at {clock(revision.started_at)}"
    fields = some((f"spec.{path}" for path in revision.changed), 3) or "the spec"
    if revision.retry_of:
        text = f"{began}, as a retry of revision {revision.retry_of}, which changed {fields}"
    else:
        text = f"{name_writer(revision.manager)} changed {fields}, and {began}"
    edits = (each for each in owner.history.edits if each.generation == revision.generation)
    return seen(sentence(text), next(edits, None) or owner.obj, at=revision.started_at)


def _verdict(owner: OwnerContext, failure: Failure) -> list[Claim]:
    claims = [seen(f"At {clock(failure.at)} it was given up, because {failure.summary}.", owner.obj, at=failure.at)]
    if failure.error:
        claims.append(
            quoted("Ray's error" if failure.app else "The kubelet says", failure.error, owner.obj, pick=brief)
        )
    return claims


def _remedy(owner: OwnerContext, revision: Revision, *, in_vain: bool) -> str:
    if in_vain:
        return (
            f"Look for a cause outside the spec, such as a dependency, or code or an image that changed under the same "
            f"name: revision {revision.rollback_to} worked before, and the rollback to it has not brought callers back."
        )
    undo, retry = (rollout_command(verb, owner.ref) for verb in ("undo", "retry"))
    return f"Fix the spec, or put the last good one back with `{undo}`. If the fault has passed, run `{retry}`."


def _prevention(owner: OwnerContext) -> str:
    if owner.service and owner.service.spec.incremental:
        return ""
    return "With upgradeStrategy.type NewClusterWithIncrementalUpgrade, a bad release gets only its first step's share."
