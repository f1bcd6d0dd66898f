"""Starts a revision for each release, and keeps the revisions in Kubernetes."""

import re
from itertools import count

from rayledger_core.planners.plan_builder import PlanBuilder, annotate
from rayledger_core.planners.service import analysis
from rayledger_core.planners.service.clusters import upgrades_enabled
from rayledger_core.ray import kueue, labels, names, serve_config
from rayledger_core.state import RayCluster, RayService
from rayledger_core.state.release_failures import Baseline
from rayledger_core.state.revisions import GOOD_KEPT, OTHERS_KEPT, Revision, Revisions, is_asked, is_paused
from rayledger_core.state.rollout import BuiltFrom, Rollout
from rayledger_proto.actions import Announce, PatchStatus

LANE = "revisions"
SECRET_LANE = "revision-secret"
COPY_LANE = "revisions-copy"
PATHS_KEPT = 4
TEXT_LENGTH = 200
_WHY_COPIED = "the revisions must outlast an edit that drops the service's annotations"


def is_new_release(service: RayService, rollout: Rollout, latest: Revision) -> bool:
    """Scaling is no release. A failed revision is tried again after any edit that could help it."""
    if not latest.is_spec_of(service):
        return True
    other_strategy = latest.strategy != service.spec.upgrade_strategy
    if latest.failure:
        scaled = latest.cluster.replicas != BuiltFrom.of(service).replicas
        return scaled or other_strategy or is_asked(service, labels.RETRY, latest)
    # The strategy None held its cluster config back until now.
    if latest.held_back and rollout.active is None:
        return True
    running = BuiltFrom.recorded_on(rollout.active) if rollout.active else None
    return other_strategy and running is not None and not running.can_become(latest.cluster)


def start(plan: PlanBuilder[RayService], rollout: Rollout, revisions: Revisions) -> Revisions:
    """Ends the latest revision, adds one for the spec, and forgets the oldest."""
    service, previous = plan.owner, revisions.latest
    assert service.serve
    kept = _kept(revisions.with_revision(_ended(plan, previous)) if previous else revisions)
    history = plan.view.history.of(service.uid)
    edits = [each for each in history.edits if previous and each.generation > previous.generation]
    edits = [each for each in edits if each.manager != kueue.MANAGER]
    revision = Revision(
        number=previous.number + 1 if previous else 1,
        generation=service.generation,
        cluster=BuiltFrom.of(service),
        unadmitted=kueue.digest_without_admission(service.body) if kueue.is_admitted(service.cluster_spec) else "",
        config_id=service.serve.config_id,
        apps=service.serve.apps,
        app_digests=serve_config.app_digests(service.spec.get("serveConfigV2")),
        strategy=service.spec.upgrade_strategy,
        slot=next(slot for slot in count() if all(each.slot != slot for each in kept.items)),
        manager=(edits[-1].manager if edits else service.manager)[:TEXT_LENGTH],
        change_cause=service.annotations.get(labels.CHANGE_CAUSE, "")[:TEXT_LENGTH],
        started_at=plan.now,
    )
    if previous is None:
        return kept.with_revision(revision)
    seen = dict.fromkeys(path[:TEXT_LENGTH] for each in edits for path in each.paths)
    retried = previous.failure is not None and previous.is_spec_of(service)
    rollback_to = _rollback_to(plan, rollout, kept, previous, revision)
    fields = {
        "changed": previous.changed if retried else tuple(seen)[:PATHS_KEPT] or _changed_fields(previous, revision),
        "retry_of": previous.number if retried else None,
        "rollback_to": rollback_to,
        "baseline": _baseline(plan, rollout, previous, rollback_to),
    }
    return kept.with_revision(revision.model_copy(update=fields))


def _ended(plan: PlanBuilder[RayService], revision: Revision) -> Revision:
    ended = revision.model_copy(update={"ended_at": plan.now})
    if ended.serving_at and not ended.failure:
        found = analysis.analyze_ended(plan, ended)
        failure = None if ended.passed_at or ended.rollback_to is None else found.failure
        return ended.model_copy(update={"requests": found.requests or ended.requests, "failure": failure})
    return ended


def _kept(revisions: Revisions) -> Revisions:
    good = [each for each in revisions.items if each.good][-GOOD_KEPT:]
    others = [each for each in revisions.items if not each.good][-OTHERS_KEPT:]
    kept = sorted([*good, *others], key=lambda each: each.number)
    # Only the last one's requests can still be judged.
    items = [*(each.model_copy(update={"baseline": Baseline()}) for each in kept[:-1]), *kept[-1:]]
    return revisions.model_copy(update={"items": tuple(items)})


def _changed_fields(previous: Revision, revision: Revision) -> tuple[str, ...]:
    """For an edit that was made while nothing was watching."""
    differs = {
        "rayClusterConfig": not previous.cluster.same_but_for_size(revision.cluster),
        "serveConfigV2": previous.config_id != revision.config_id,
        "upgradeStrategy": previous.strategy != revision.strategy,
    }
    return tuple(name for name in differs if differs[name])


def _rollback_to(
    plan: PlanBuilder[RayService], rollout: Rollout, kept: Revisions, previous: Revision, revision: Revision
) -> int | None:
    service = plan.owner
    # KubeRay may have run this spec for months since our last revision.
    handed_back = service.kuberay_wrote_at is not None and service.kuberay_wrote_at > previous.started_at
    if handed_back and service.status.observed_generation == service.generation:
        return None
    # A change of replica bounds must not clear the release that it follows.
    if previous.may_fail(plan.now) and revision.runs_like(previous):
        return previous.rollback_to
    # One whose cluster config has never run is good only for as long as the cluster stays.
    stays = rollout.active is not None and not upgrades_enabled(plan)
    good = next((each for each in reversed(kept.items) if each.good and (stays or not each.held_back)), None)
    return None if good is None or revision.runs_like(good) else good.number


def _baseline(plan: PlanBuilder[RayService], rollout: Rollout, previous: Revision, rollback_to: int | None) -> Baseline:
    """What a bad release has done to the service must not pass for its usual state."""
    if rollback_to is None:
        return Baseline()
    if previous.rollback_to is not None and previous.phase not in ("Complete", "RolledBack"):
        return previous.baseline
    return analysis.baseline(plan, rollout)


def write(
    plan: PlanBuilder[RayService],
    revisions: Revisions,
    because: str,
    *,
    valid: bool,
    first_on: RayCluster | None = None,
) -> None:
    """Stores the latest revision's spec, if that is due, and then the record, if it differs from the RayService's.

    With `first_on`, the copy is written before the record, so that no edit in between can lose what it says.
    """
    service, needs = plan.owner, None
    latest = revisions.latest
    if latest and valid and latest.is_spec_of(service) and latest.stored != service.generation:
        name = names.revision_secret(service.name, latest.slot)
        secret = plan.build_unseen("revision", "Secret", {"name": name, "number": latest.number})
        plan.do(secret.update(lane=SECRET_LANE, because=f"revision {latest.number} is kept whole"))
        # While the Secret is refused, the record is written without it.
        if plan.has_planned(SECRET_LANE):
            fields = {"stored": service.generation, "cluster": BuiltFrom.of(service)}
            revisions, needs = revisions.with_revision(latest.model_copy(update=fields)), SECRET_LANE
    if latest is None:
        return
    revisions = revisions.model_copy(update={"acknowledged": _in_force(service, latest)})
    if revisions == Revisions.on(service):
        return
    # What was asked of an earlier revision is done with.
    requests = (key for key in (labels.ABORT, labels.RETRY, labels.PROMOTE) if key in service.annotations)
    done = {key: None for key in requests if service.annotations[key].partition(":")[0] != str(latest.number)}
    record = revisions.model_copy(update={"sequence": revisions.sequence + 1}).annotation()
    if first_on and not plan.is_paused(first_on):
        plan.do(annotate(first_on, record, lane=COPY_LANE, because=_WHY_COPIED).model_copy(update={"needs": needs}))
    action = annotate(service, {**record, **done}, lane=LANE, because=because, if_unchanged=True)
    plan.do(action.model_copy(update={"needs": needs}))


def _in_force(service: RayService, latest: Revision) -> dict[str, str]:
    promotion = service.annotations.get(labels.PROMOTE, "")
    found = {labels.PROMOTE: promotion} if re.fullmatch(rf"{latest.number}(:[0-9]{{1,3}})?", promotion) else {}
    return found | ({labels.ROLLOUT_PAUSED: "true"} if is_paused(service) else {})


def copy_to(plan: PlanBuilder[RayService], cluster: RayCluster | None) -> None:
    """It waits for a pass that changes nothing else, so that it holds nothing up."""
    record, quiet = Revisions.on(plan.owner), all(isinstance(each, Announce | PatchStatus) for each in plan.actions)
    if cluster and quiet and not plan.is_paused(cluster) and record.uid == plan.owner.uid:
        copy = Revisions.on(cluster)
        if copy.uid != record.uid or copy.sequence < record.sequence:
            plan.do(annotate(cluster, record.annotation(), lane=COPY_LANE, because=_WHY_COPIED))
