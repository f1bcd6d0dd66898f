"""Follows the latest revision until it has passed or failed, and says what the clusters are to run meanwhile.

Each turn is recorded in one pass and acted on in the next, so a restart can neither lose a rollback nor repeat one.
"""

from datetime import datetime

from rayledger_core.planners import adoption
from rayledger_core.planners.plan_builder import PlanBuilder, Reason
from rayledger_core.planners.service import admission, analysis, revisions
from rayledger_core.planners.service.desired import Desired, desired_of, stored_config
from rayledger_core.planners.service.serve_record import ConfigRef, ServeRecord
from rayledger_core.planners.service.traffic import is_ready_for_traffic
from rayledger_core.ray import labels
from rayledger_core.ray.keyed_digests import same_key
from rayledger_core.state import RayCluster, RayService
from rayledger_core.state.release_failures import ABORTED, Failure
from rayledger_core.state.revisions import (
    ANALYSIS_TIMEOUT,
    ROLLED_BACK,
    Revision,
    Revisions,
    is_asked,
    is_paused,
    rolls_back_by_itself,
)
from rayledger_core.state.rollout import BuiltFrom, Rollout
from rayledger_core.state.serve import cannot_start

REFUSALS = 5
"""A record that the API server has refused this often must not keep a fix from going out. That takes 15 s."""
PATHS_SHOWN = 2


class Release:
    """Make one before the clusters are planned, call `observe` once the target is known, and `record` last."""

    def __init__(self, plan: PlanBuilder[RayService], rollout: Rollout, *, valid: bool) -> None:
        service = plan.owner
        self._plan, self._valid, self._because = plan, valid, "the record of its revisions is out of date"
        self.desired: Desired | None = None
        """None while each cluster is to stay as it is."""
        self._revisions: Revisions | None = None
        """None if there is nothing more to record in this pass."""
        self.has_just_failed = False
        """If so, `desired` is out of date."""
        if service.omitted:
            return
        clusters = plan.objects.children(service, RayCluster)
        if not all(same_key(service.fingerprints, cluster.fingerprints) for cluster in clusters):
            plan.wait("MaskingKeyChanged", "the service and its cluster were observed under different masking keys")
            return
        record = admission.as_admitted(service, Revisions.of(plan.objects, service))
        self._revisions = self._with_new_release(rollout, record)
        if self._revisions:
            self.desired = desired_of(service, self._revisions, valid=valid)
            if (latest := self._revisions.latest) and latest.failure:
                plan.stall(ROLLED_BACK, _rolled_back(latest, latest.failure))

    def _with_new_release(self, rollout: Rollout, record: Revisions) -> Revisions | None:
        plan, latest = self._plan, record.latest
        if not self._valid or (latest and not revisions.is_new_release(plan.owner, rollout, latest)):
            return record
        can_wait = not self._runs_already(rollout, record)
        if latest and can_wait and is_paused(plan.owner):
            plan.wait("RolloutPaused", f"the edit waits while the service has the annotation {labels.ROLLOUT_PAUSED}")
            return record
        before, record = record, revisions.start(plan, rollout, record)
        assert record.latest
        in_place = record.latest.cluster_among(rollout.in_use[:1])
        figures_lost = latest and latest.serving_at and latest.serving_at < plan.view.complete_since
        # Waiting would undo an edit that another operator has sent to Ray.
        applied = latest and not latest.is_spec_of(plan.owner) and not adoption.unobserved(plan.owner)
        needs_baseline = can_wait and not (applied or plan.owner.spec.incremental) and (in_place or figures_lost)
        if record.latest.rollback_to is not None and needs_baseline and analysis.is_baseline_due(plan, rollout):
            plan.hold_observed_generation = True
            plan.wait("AwaitingBaseline", "the edit waits up to 25 s for figures to compare its requests with")
            return before
        self._because = f"revision {record.latest.number} begins"
        if record.latest.rollback_to is None:
            return record
        failure = plan.reconcile_state.failures.get(revisions.LANE)
        refused = failure and failure.outcome == "failed" and failure.count - failure.stale >= REFUSALS
        if failure and refused and failure.generation == plan.owner.generation:
            return record
        revisions.write(plan, record, self._because, valid=True)
        return None

    def _runs_already(self, rollout: Rollout, record: Revisions) -> bool:
        """Whether another operator has left a cluster for the spec, and none for the revision that we last wanted."""
        recorded = desired_of(self._plan.owner, record, valid=True)
        built = [each for cluster in rollout.in_use if (each := BuiltFrom.recorded_on(cluster))]
        if recorded is None or any(each.can_become(recorded.cluster) for each in built):
            return False
        return any(each.can_become(BuiltFrom.of(self._plan.owner)) for each in built)

    def observe(self, rollout: Rollout, target: RayCluster | None) -> None:
        """`target` is the cluster that is to run what is desired, if that exists."""
        if self._revisions is None or (latest := self._revisions.latest) is None:
            return
        plan, desired = self._plan, self.desired
        serving = bool(
            desired
            and target
            and target is rollout.active
            and not rollout.share(rollout.pending)
            and rollout.ready_endpoints
            and is_ready_for_traffic(plan.view, target, self._awaited(desired))
        )
        if latest.failure:
            if serving and not latest.restored_at:
                self._update(latest, f"revision {latest.rollback_to} serves again", restored_at=plan.now)
            elif target and rolls_back_by_itself(plan.owner):
                self._judge_replacement(rollout, latest, latest.failure.at, target)
        elif latest.may_fail(plan.now) and is_asked(plan.owner, labels.ABORT, latest):
            self._fail(latest, Failure(reason=ABORTED, at=plan.now))
        else:
            if serving and latest.serving_at is None:
                because, held_back = (
                    f"revision {latest.number} has the traffic",
                    not latest.cluster_among(rollout.in_use),
                )
                latest = self._update(latest, because, serving_at=plan.now, held_back=held_back)
            if cluster := target or (None if desired else latest.cluster_among(rollout.in_use)):
                self._judge(rollout, latest, cluster)

    def config_of_outgoing(self, cluster: RayCluster) -> ConfigRef | None:
        """The last good config, if the cluster that is being replaced was left with a bad edit. Otherwise None."""
        plan, record, sent = self._plan, self._revisions, ServeRecord.on(cluster).last_sent
        if not (record and self.desired and sent and rolls_back_by_itself(plan.owner)) or plan.owner.spec.incremental:
            return None
        good = record.numbered(self.desired.revision.rollback_to)
        if good is None or good.config_id == sent.config_id or not good.cluster_among([cluster]):
            return None
        edits = [each for each in record.items if each.number > good.number and each.config_id == sent.config_id]
        probe = plan.view.probe(cluster)
        apps = probe.answer.serve.apps.values() if probe and probe.answer.serve else ()
        is_bad = any(each.failure or any(map(cannot_start, apps)) for each in edits)
        return stored_config(plan.owner, good) if is_bad else None

    def record(self, first_on: RayCluster | None = None) -> None:
        if self._revisions is None or (latest := self._revisions.latest) is None:
            return
        plan, record = self._plan, self._revisions
        self._revisions = None
        if latest.failure and not latest.restored_at and plan.refusals:
            # `Stalled` hides `Reconciling`, where a refused write is otherwise reported.
            message = f"revision {latest.rollback_to} is not back yet: {plan.refusals[0]}"
            plan.stalls.insert(0, Reason("RollbackFailed", message))
            plan.record_event("RollbackFailed", message, key=latest.number)
        revisions.write(plan, record, self._because, valid=self._valid, first_on=first_on)

    def _awaited(self, desired: Desired) -> ConfigRef:
        """An app that was broken before, and that the release leaves as it was, may never run."""
        assert self._revisions
        latest = desired.revision
        before = good.app_digests if (good := self._revisions.numbered(latest.rollback_to)) else {}
        same = {name for name, digest in latest.app_digests.items() if before.get(name) == digest}
        return desired.required.without(same.intersection(latest.baseline.unhealthy))

    def _judge(self, rollout: Rollout, revision: Revision, cluster: RayCluster) -> None:
        plan, since = self._plan, revision.serving_at
        may_fail = revision.may_fail(plan.now)
        if revision.passed_at and not may_fail:
            return
        found = analysis.Analysis(passed=True)
        if revision.rollback_to is not None:
            found = analysis.analyze(plan, rollout, revision, cluster, since or revision.started_at)
        if found.failure and may_fail and rolls_back_by_itself(plan.owner):
            self._fail(revision.model_copy(update={"requests": found.requests}), found.failure)
        elif since is None or revision.passed_at:
            return
        elif is_asked(plan.owner, labels.PROMOTE, revision) or self._passes(found, since):
            self._update(revision, f"revision {revision.number} passed", passed_at=plan.now, requests=found.requests)
        elif found.failure or (found.unexplained and plan.is_due(since + ANALYSIS_TIMEOUT)):
            why = found.failure.what if found.failure else found.waiting
            message = f"revision {revision.number} is failing, and is not rolled back: {why}"
            plan.stalls.append(Reason("ReleaseFailing", message))
            plan.record_event("ReleaseFailing", message, key=revision.number)
        else:
            plan.wait("ReleaseAnalyzing", f"revision {revision.number} serves, but {found.waiting}{found.so_far}")

    def _passes(self, found: analysis.Analysis, since: datetime) -> bool:
        watched_since = max(since, self._plan.view.complete_since)
        if found.failure or found.unexplained or found.down:
            return False
        return found.passed or self._plan.is_due(watched_since + ANALYSIS_TIMEOUT)

    def _judge_replacement(self, rollout: Rollout, failed: Revision, failed_at: datetime, cluster: RayCluster) -> None:
        """One that was replaced before it had passed gets its verdict when it comes back. It only goes further back."""
        assert self._revisions
        plan, back = self._plan, self._revisions.numbered(failed.rollback_to)
        before = self._revisions.numbered(back.rollback_to) if back and not back.passed_at else None
        if not (back and before and before.good):
            return
        # To the analysis it is a release that follows the failed one.
        times = {"started_at": failed_at, "serving_at": failed.restored_at}
        again = back.model_copy(update={"number": failed.number + 1, "baseline": failed.baseline, **times})
        found = analysis.analyze(plan, rollout, again, cluster, failed.restored_at or failed_at)
        if found.failure:
            number = self._fail(back, found.failure).rollback_to
            self._update(failed, self._because, rollback_to=number, restored_at=None)
        elif failed.restored_at and self._passes(found, failed.restored_at):
            self._update(back, f"revision {back.number} passed", passed_at=plan.now)

    def _fail(self, revision: Revision, failure: Failure) -> Revision:
        assert self._revisions
        record = self._revisions
        good = record.numbered(revision.rollback_to)
        # One that was replaced within seconds may have been failing too, which only later figures show.
        before = record.numbered(good.rollback_to) if good and not good.passed_at else None
        if good and before and before.good and (late := analysis.analyze_ended(self._plan, good).failure):
            record, good = record.with_revision(good.model_copy(update={"failure": late})), before
        for each in record.items:
            if good and good.number < each.number < revision.number and each.good:
                record = record.with_revision(each.model_copy(update={"failure": failure}))
        self._revisions, number = record, good.number if good else None
        because = f"revision {revision.number} is rolled back to revision {number}: {failure.summary}"
        self.has_just_failed = True
        # Only a later change of the strategy is a reason to try again.
        strategy = self._plan.owner.spec.upgrade_strategy
        return self._update(revision, because, failure=failure, rollback_to=number, strategy=strategy)

    def _update(self, revision: Revision, because: str, **fields: object) -> Revision:
        assert self._revisions
        revision = revision.model_copy(update=fields)
        self._revisions, self._because = self._revisions.with_revision(revision), because
        return revision


def _rolled_back(revision: Revision, failure: Failure) -> str:
    paths = ", ".join(revision.changed[:PATHS_SHOWN]) + (" and more" if revision.changed[PATHS_SHOWN:] else "")
    change = f", in which {revision.manager or 'someone'} changed {paths}," if paths else ""
    return (
        f"revision {revision.number}{change} was rolled back: {failure.summary}. Revision {revision.rollback_to} "
        "takes its place until the spec changes or someone runs `rayledger rollout retry`"
        + (f". Ray's error: {failure.error}" if failure.error else "")
    )
