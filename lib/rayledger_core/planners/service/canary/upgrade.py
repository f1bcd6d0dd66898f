"""One pass over an incremental upgrade: finds what the next change waits for, or makes it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from rayledger_core.planners.draining import drain_deadline
from rayledger_core.planners.plan_builder import PlanBuilder, Reason, annotate
from rayledger_core.planners.service import analysis, capacity
from rayledger_core.planners.service.canary import replicas, steps
from rayledger_core.planners.service.canary.share import Share
from rayledger_core.planners.service.canary.steps import Seen, Split, Wait
from rayledger_core.planners.service.desired import Desired
from rayledger_core.planners.service.serve_record import ServeRecord
from rayledger_core.planners.service.traffic import is_ready_for_traffic
from rayledger_core.ray import labels
from rayledger_core.state import RayCluster, RayService
from rayledger_core.state.release_failures import ABORTED
from rayledger_core.state.revisions import Revision, is_asked, is_promoted_past, rolls_back_by_itself
from rayledger_core.state.rollout import Rollout

RELEASE_FAILING = "ReleaseFailing"
ROLLBACK_IN_PROGRESS = "RollbackInProgress"
WORKERS_MARGIN = timedelta(minutes=2)
"""Added to the drain deadline and the idle timeout, for Serve's proxy to drain and the pod to end."""


@dataclass(frozen=True)
class Progress:
    promotes: Desired | None = None
    """Set if the pending cluster may become the active one, provided that it runs this."""
    rollback: Reason | None = None
    awaited_since: datetime | None = None
    """When the upgrade last changed anything, if it now waits for the pending cluster's replicas."""
    in_steps: bool = False


class Upgrade:
    def __init__(self, plan: PlanBuilder[RayService], rollout: Rollout, active: RayCluster, pending: RayCluster):
        service = plan.owner
        self._plan, self._rollout, self._active, self._pending = plan, rollout, active, pending
        self.share = Share.of(pending, rollout)
        self.shares = {active: 100 - self.share.percent, pending: self.share.percent}
        self._capacity = {cluster: capacity.of(service, cluster) for cluster in (active, pending)}
        self._split = Split(self._capacity[active].percent, self._capacity[pending].percent, self.share.percent)
        self._routed = self.share.is_routed(plan, rollout)
        surge = service.spec.upgrade_options.max_surge_percent
        self._surge = surge if service.spec.incremental and 0 < surge <= 100 else 100

    def reconcile(self, desired: Desired | None, target: RayCluster | None) -> Progress:
        """`target` is the cluster that is to run what is desired, if that exists."""
        plan, active, pending = self._plan, self._active, self._pending
        for cluster in (active, pending):
            self._warn_of_short_shutdown(cluster)
        if labels.RETIRE_AT in pending.annotations:
            self._record(Share(percent=self._rollout.share(pending)), "it is wanted again")
            return Progress(in_steps=True)
        failure = desired.revision.failure if desired else None
        # A third spec would otherwise wait for ever for the traffic to go back.
        no_way_back = self.share.percent > 0 and replicas.is_broken(plan.view, active)
        taking_over = (
            (self.share.rollback or no_way_back) and target is None and not replicas.is_down(plan.view, pending)
        )
        if desired and (taking_over or (target is pending and (failure or self.share.rollback))):
            return self._roll_back(active, pending, desired)
        if desired and target is not pending:
            return self._roll_back(pending, active, desired)
        if self.share.percent and replicas.is_down(plan.view, pending) and not replicas.is_down(plan.view, active):
            self._move(0, f"{pending.name} does not serve")
        elif desired and desired.paused and not is_promoted_past(plan.owner, desired.revision, self.share.percent):
            message = f"{pending.name} stays at {self.share.percent}% of the traffic"
            plan.wait("RolloutPaused", f"{message} while the service has the annotation {labels.ROLLOUT_PAUSED}")
        elif desired and plan.owner.spec.incremental:
            return self._advance(desired)
        elif desired:
            capacity.resize(plan, pending, 100, "as the upgrade is no longer incremental")
            capacity.resize(plan, active, 100, "as the upgrade is no longer incremental")
            ready = self._split.target == 100 and replicas.is_ready(plan, pending)
            return Progress(promotes=desired if ready else None)
        return Progress(in_steps=True)

    def _advance(self, desired: Desired) -> Progress:
        plan, share, active, pending = self._plan, self.share, self._active, self._pending
        revision = desired.revision
        if revision.may_fail(plan.now) and is_asked(plan.owner, labels.ABORT, revision):
            return Progress(in_steps=True)
        if share.percent and self._routed and share.routed_at is None:
            self._record(share.model_copy(update={"routed_at": plan.now}), "the Gateway has accepted its share")
            return Progress(in_steps=True)
        promoted = is_promoted_past(plan.owner, revision, share.percent)
        unfinished = None if promoted else self._why_step_goes_on(revision)
        holders = [] if is_asked(plan.owner, labels.PROMOTE, revision) else self._holding_workers(active)
        ready = is_ready_for_traffic(plan.view, pending, desired.config) and replicas.is_ready(plan, pending)
        ready = ready and self._rollout.ready_endpoints_of(pending) > 0
        seen = Seen(self._routed, self._split.target if ready else 0, freed=not holders, passed=unfinished is None)
        step = plan.owner.spec.upgrade_options.step_size_percent
        change = steps.advance(self._split, seen, surge=self._surge, step=step)
        if isinstance(change, Split):
            self._change(change, f"in the upgrade to revision {revision.number}", patient=True)
        elif change is Wait.STEP and unfinished:
            if unfinished.reason != RELEASE_FAILING:
                plan.waits.append(unfinished)
            elif not (revision.may_fail(plan.now) and rolls_back_by_itself(plan.owner)):
                plan.stalls.append(unfinished)
                plan.record_event(unfinished.reason, unfinished.message, key=revision.number)
        else:
            self._report(change, pending, holders)
        changes = (pending.created, share.moved_at, self._capacity[pending].raised_at)
        awaited_since = max(filter(None, changes)) if change is Wait.REPLICAS else None
        return Progress(desired if change is Wait.DONE else None, awaited_since=awaited_since, in_steps=True)

    def _why_step_goes_on(self, revision: Revision) -> Reason | None:
        plan, share = self._plan, self.share
        since = share.routed_at or plan.now
        step = f"{self._pending.name} has {share.percent}% of the traffic"
        found = analysis.analyze(plan, self._rollout, revision, self._pending, since)
        if found.failure:
            return Reason(RELEASE_FAILING, f"revision {revision.number} is failing: {found.failure.what}; {step}")
        if not share.percent:
            return None
        interval = timedelta(seconds=plan.owner.spec.upgrade_options.interval_seconds)
        if not plan.is_due(since + interval):
            return Reason("StepInterval", f"{step}, for at least {interval.total_seconds():.0f} s{found.so_far}")
        if found.passed:
            return None
        return Reason("StepAnalyzing", f"{step}; {found.waiting}{found.so_far}")

    def _roll_back(self, source: RayCluster, target: RayCluster, desired: Desired) -> Progress:
        """The target is the pending cluster if the release failed after it had taken all the traffic."""
        plan, failure, forward = self._plan, desired.revision.failure, target is self._pending
        if failure or forward:
            reason = Reason("ReleaseFailed", f"the traffic goes back from {source.name} to {target.name}")
        else:
            reason = Reason("DesiredClusterSpecChanged", f"the spec no longer describes {source.name}")
        if forward and not self.share.rollback:
            self._record(self.share.model_copy(update={"rollback": True}), "it is to take the traffic back")
            return Progress(rollback=reason, in_steps=True)
        reachable = not forward or self._rollout.ready_endpoints_of(target) > 0
        served = replicas.share_served(plan, target, desired.revision.baseline.unhealthy) if reachable else 0
        seen = Seen(self.share.is_settled(plan, self._rollout), served)
        split = self._split if forward else self._split.reversed()
        change = steps.roll_back(split, seen, surge=self._surge)
        if served and split.traffic < 100 and replicas.is_down(plan.view, source):
            change = replace(split, traffic=100)
        if isinstance(change, Split):
            patient = failure is None or failure.reason == ABORTED
            self._change(change if forward else change.reversed(), "in a rollback", patient=patient)
        elif ServeRecord.on(target).last_sent is None and not forward and self._capacity[target].raised_at:
            plan.stall(
                "RollbackImpossible",
                f"{target.name} was scaled down by another operator, and its Serve config is not known; "
                f"restore the spec of {target.name} or that of {source.name}",
            )
        elif wait := self._report(change, target):
            # A failed release is `Stalled`, which hides `Reconciling`.
            reason = Reason(reason.reason, f"{reason.message}; {wait.message}")
        own = ServeRecord.on(target).accepted if forward and change is Wait.DONE else None
        return Progress(replace(desired, config=own, paused=False) if own else None, reason, in_steps=True)

    def _holding_workers(self, source: RayCluster) -> list[str]:
        """The clusters whose workers are about to go. Actors that are not Serve's may keep one, so the wait ends."""
        plan = self._plan
        patience = drain_deadline(plan.owner) + WORKERS_MARGIN
        holding = {}
        if (lowered_at := self._capacity[source].lowered_at) and replicas.is_still_shrinking(plan, source):
            holding[source.name] = lowered_at + patience + replicas.idle_timeout(source)
        delay = timedelta(seconds=plan.owner.spec.deletion_delay_seconds)
        for cluster in self._rollout.retiring:
            if any(pod.is_worker for pod in plan.objects.pods(cluster)):
                holding[cluster.name] = self._pending.created + patience + delay
        return [name for name, deadline in holding.items() if not plan.is_due(deadline)]

    def _change(self, split: Split, because: str, *, patient: bool) -> None:
        """Unless it is `patient`, a replica that stops has only its own timeout to finish its requests."""
        shutdown = drain_deadline(self._plan.owner) if patient else None
        capacity.resize(self._plan, self._active, split.source, because, shutdown)
        capacity.resize(self._plan, self._pending, split.target, because, shutdown)
        if split.traffic != self.share.percent:
            self._move(split.traffic, because)

    def _move(self, percent: int, because: str) -> None:
        share = Share(percent=percent, moved_at=self._plan.now, rollback=self.share.rollback)
        self._record(share, f"it is to have {percent}% of the traffic, {because}")

    def _record(self, share: Share, because: str) -> None:
        # A cluster that was retiring is pending again from here on.
        revived = {labels.RETIRE_AT: None} if labels.RETIRE_AT in self._pending.annotations else {}
        lane = f"traffic/{self._pending.name}"
        self._plan.do(annotate(self._pending, share.annotation() | revived, lane=lane, because=because))

    def _report(self, wait: Wait, target: RayCluster, holders: Sequence[str] = ()) -> Reason | None:
        share, percent = self.share.percent, self._capacity[target].percent
        reason = {
            Wait.ROUTE: Reason("WaitingForGateway", f"{self._pending.name} is to have {share}% of the traffic"),
            Wait.REPLICAS: Reason("WaitingForReplicas", f"{target.name} lacks replicas for {percent}% capacity"),
            Wait.WORKERS: Reason(
                "WaitingForWorkers", f"{target.name} grows once the spare workers of {' and '.join(holders)} are gone"
            ),
        }.get(wait)
        if reason:
            self._plan.waits.append(reason)
        return reason

    def _warn_of_short_shutdown(self, cluster: RayCluster) -> None:
        if short := replicas.stopping_early(self._plan, cluster):
            self._plan.record_event(
                "ShutdownTimeoutNotRaised",
                f"long requests to {', '.join(short[:5])} may be cut as {cluster.name} shrinks, since Ray would "
                "restart them to take a longer graceful_shutdown_timeout_s. List them in serveConfigV2.",
                key=cluster.uid,
            )
