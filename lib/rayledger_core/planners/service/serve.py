"""Keeps a head running the Serve applications that it should.

Ray cancels a running build on every submission, so a config is sent only on evidence that Ray lacks it.
"""

from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from rayledger_core.planners.plan_builder import PlanBuilder, annotate, backoff, prober_timeout
from rayledger_core.planners.service import capacity
from rayledger_core.planners.service.capacity import Sizing
from rayledger_core.planners.service.serve_record import (
    ConfigRef,
    RejectedConfig,
    SentConfig,
    ServeRecord,
    StoredConfig,
)
from rayledger_core.ray import names
from rayledger_core.state import RayCluster, RayService
from rayledger_core.state.reconcile_state import BACKOFF_RESETS_AFTER, Submission
from rayledger_proto.actions import Action, ServeCause, SubmitServeConfig
from rayledger_proto.probes import HeadProbed, ServeState

VISIBLE_WITHIN = timedelta(seconds=15)
"""If a submission whose outcome was lost did reach Ray, probes show it this long after it expired, at the latest."""
RETRIES = 3
"""For an app that fails to deploy."""


class SendReason(NamedTuple):
    cause: ServeCause
    because: str
    pause: timedelta = timedelta()
    """How long to wait after the last submission."""
    noun: str = "ServeApplications"


@dataclass(frozen=True)
class ServeHead:
    """A head whose Serve controller has answered, and what has been sent to its cluster."""

    probe: HeadProbed
    serve: ServeState
    record: ServeRecord
    submission: Submission | None
    sizing: Sizing
    """What any config is sent with now."""

    @property
    def is_building(self) -> bool:
        return any(app.status == "DEPLOYING" and not app.deployments for app in self.serve.apps.values())

    def missing_apps(self, config: ConfigRef) -> list[str]:
        apps = self.serve.apps
        return [name for name in config.apps if name not in apps or apps[name].status == "NOT_STARTED"]


def reconcile(plan: PlanBuilder[RayService], cluster: RayCluster, config: ConfigRef | None) -> None:
    """`config` is the desired one, or None if this cluster is to keep the one it has."""
    probe = plan.view.probe(cluster)
    serve = probe.answer.serve if probe else None
    submission = plan.reconcile_state.submissions.get(cluster.uid)
    stored = ServeRecord.on(cluster)
    record = _with_outcome(stored, submission, serve)
    rejected = None
    if config and record.rejected and record.rejected.config_id == config.config_id:
        plan.stall("ServeConfigRejected", f"Ray refused the config: {record.rejected.message}")
        rejected, config = config, None
    elif record.keeps_failing:
        plan.wait("ServeConfigRetried", f"{cluster.name} has not taken the Serve config in several tries; see Events")

    head = None
    if probe and serve:
        head = ServeHead(probe.answer, serve, record, submission, capacity.sizing(plan, cluster, serve, record))
    if head and not _is_in_flight(plan, head) and (chosen := _choose(plan, head, config, rejected)):
        to_send, reason = chosen
        if record.last_sent is None or plan.is_due(record.last_sent.at + reason.pause):
            _send(plan, cluster, head, to_send, reason)
            return
    if record != stored:
        lane, because = f"serve/{cluster.name}", "the outcome of sending the Serve config is known"
        plan.do(annotate(cluster, record.annotation(), lane=lane, because=because, if_unchanged=True))


def _choose(
    plan: PlanBuilder[RayService], head: ServeHead, config: ConfigRef | None, rejected: ConfigRef | None
) -> tuple[ConfigRef, SendReason] | None:
    """The config to send, if any, and why. The spec's is passed as `rejected` if Ray has refused it."""
    if head.record.accepted and (reason := _reason_to_fall_back(head)):
        return head.record.accepted, reason
    if (desired := config or head.record.last_sent) and (reason := _reason_to_send(head, desired)):
        return desired, reason
    if rejected and _may_retry_rejected(plan, head):
        return rejected, SendReason("new-config", "it may not be refused this time")
    return None


def _reason_to_send(head: ServeHead, config: ConfigRef) -> SendReason | None:
    last, missing = head.record.last_sent, head.missing_apps(config)
    if last is None:
        if missing:
            return SendReason("new-config", "this head has no config yet")
        if head.is_building:
            return None
        return SendReason("unconfirmed", "the apps run, but from a config that is not known")
    if last.config_id != config.config_id:
        if isinstance(config, StoredConfig):
            return SendReason("new-config", f"it must run revision {config.revision.number}")
        return SendReason("new-config", "serveConfigV2 changed")
    if head.is_building:
        return None
    restarted = last.incarnation != head.probe.incarnation
    if missing and restarted:
        return SendReason("new-head", f"the head restarted and lost its apps: {', '.join(missing)}")
    pause = backoff(last.streak, 2, 120)
    if missing:
        return SendReason("apps-missing", f"apps are missing: {', '.join(missing)}", pause)
    if head.sizing != Sizing.of(last):
        return _reason_to_resize(head.sizing, last)
    if head.record.intent:
        return SendReason("unconfirmed", "the last submission was not confirmed", pause)
    other_capacity = last.target_capacity not in (None, head.serve.target_capacity)
    if other_capacity or (last.echoed and head.serve.config_id != config.config_id):
        return SendReason("other-config", "Ray runs another config", pause)
    return _reason_to_retry(head, config, 0 if restarted else last.retries)


def _reason_to_retry(head: ServeHead, config: ConfigRef, retries: int) -> SendReason | None:
    failed = [name for name in config.apps if head.serve.apps[name].status == "DEPLOY_FAILED"]
    if failed and retries < RETRIES:
        because = f"retry {retries + 1} of {RETRIES} for the failed apps: {', '.join(failed)}"
        return SendReason("apps-failed", because, backoff(retries + 1, 20, 600))
    return None


def _reason_to_resize(sizing: Sizing, last: SentConfig) -> SendReason:
    if sizing.target_capacity == last.target_capacity and sizing.shutdown_seconds:
        return SendReason("other-config", f"replicas that stop get {sizing.shutdown_seconds} s for their requests")
    percent = 100 if sizing.target_capacity is None else sizing.target_capacity
    return SendReason("other-config", f"its capacity is {percent}%", noun="ServeTargetCapacity")


def _reason_to_fall_back(head: ServeHead) -> SendReason | None:
    """A head must not stay empty because a newer config keeps failing."""
    intent, accepted = head.record.intent, head.record.accepted
    if not (intent and accepted) or intent.config_id == accepted.config_id or head.is_building:
        return None
    submission = _of_attempt(head.submission, intent.attempt)
    failed = submission and submission.outcome in ("failed", "unknown") and intent.incarnation == head.probe.incarnation
    if failed and head.missing_apps(accepted) and head.missing_apps(intent):
        because = "Ray has not taken the new config, and lacks the apps of the last one"
        return SendReason("apps-missing", because, backoff(intent.attempt - accepted.attempt, 2, 10))
    return None


def _may_retry_rejected(plan: PlanBuilder[RayService], head: ServeHead) -> bool:
    """A rejected config gets one more try on each new head, once the accepted one is back there."""
    accepted, rejected = head.record.accepted, head.record.rejected
    if head.record.intent or rejected is None or head.is_building:
        return False
    if accepted and accepted.attempt > rejected.attempt:
        return True
    tried, this_head = _of_attempt(head.submission, rejected.attempt), (head.probe.head.uid, head.probe.incarnation)
    if tried and tried.head_uid and (tried.head_uid, tried.incarnation) != this_head:
        return True
    # With no apps to disturb, each new leader may try too.
    return accepted is None and (tried is None or tried.term != plan.view.term)


def _is_in_flight(plan: PlanBuilder[RayService], head: ServeHead) -> bool:
    intent = head.record.intent
    if intent is None or intent.incarnation != head.probe.incarnation:
        return False
    submission = _of_attempt(head.submission, intent.attempt)
    if submission and submission.outcome not in (None, "unknown"):
        return False
    expires_at = (submission.expires_at if submission else None) or intent.at + prober_timeout(None)
    return not plan.is_due(expires_at + VISIBLE_WITHIN)


def _with_outcome(record: ServeRecord, submission: Submission | None, serve: ServeState | None) -> ServeRecord:
    """The record, once what is now known of the last submission is written into it."""
    if (intent := record.intent) is None or (submission := _of_attempt(submission, intent.attempt)) is None:
        return record
    # A config that Ray accepted before is valid, so its rejection is a failure like any other.
    accepted_before = record.accepted and record.accepted.config_id == intent.config_id
    if submission.outcome == "rejected" and not accepted_before:
        rejected = RejectedConfig(config_id=intent.config_id, message=submission.message, attempt=intent.attempt)
        return ServeRecord(accepted=record.accepted, rejected=rejected)
    # An echo alone proves nothing, since Ray also reports the id of a config that it failed to apply.
    if submission.outcome == "done":
        echoed = serve is not None and serve.config_id == intent.config_id
        other = record.rejected if record.rejected and record.rejected.config_id != intent.config_id else None
        return ServeRecord(accepted=intent.model_copy(update={"echoed": echoed}), rejected=other)
    return record


def _of_attempt(submission: Submission | None, attempt: int) -> Submission | None:
    return submission if submission and submission.attempt == attempt else None


def _has_lost_its_revision(plan: PlanBuilder[RayService], lane: str, config: ConfigRef) -> bool:
    """Whether it could not be copied from its revision's Secret. The cluster's own may still hold it."""
    last = plan.reconcile_state.failures.get(lane)
    return (
        isinstance(config, StoredConfig) and last is not None and (last.step.do, last.outcome) == ("update", "failed")
    )


def _send(
    plan: PlanBuilder[RayService], cluster: RayCluster, head: ServeHead, config: ConfigRef, reason: SendReason
) -> None:
    """Stores the config and the intent to send it, and only then has the prober send it."""
    lane, record, incarnation = f"serve/{cluster.name}", head.record, head.probe.incarnation
    last = record.last_sent
    same = (config.config_id, incarnation, head.sizing)
    previous = last if last and (last.config_id, last.incarnation, Sizing.of(last)) == same else None
    intent = SentConfig(
        config_id=config.config_id,
        apps=config.apps,
        incarnation=incarnation,
        attempt=record.attempts + 1,
        at=plan.now,
        streak=previous.streak + 1 if previous and plan.now - previous.at < BACKOFF_RESETS_AFTER else 1,
        retries=(previous.retries if previous else 0) + (reason.cause == "apps-failed"),
        **head.sizing._asdict(),
    )
    steps: list[Action] = []
    # One that comes from the record is in the cluster's Secret already.
    if not isinstance(config, SentConfig) and not _has_lost_its_revision(plan, lane, config):
        # The accepted config stays beside the new one, in case Ray refuses that.
        params = {"config_id": config.config_id, "keep": [record.accepted.config_id] if record.accepted else []}
        because = "the cluster keeps its config, which the service no longer holds during a rollout"
        if isinstance(config, StoredConfig):
            named = params | {"name": names.serve_config_secret(cluster.name)}
            secret = plan.build_unseen("serve-config", "Secret", named, using=cluster, revision=config.revision)
        else:
            secret = plan.build("serve-config", params, using=cluster)
        steps.append(secret.update(lane=lane, because=because))
    with_intent = record.model_copy(update={"intent": intent}).annotation()
    plan.do(
        *steps,
        annotate(cluster, with_intent, lane=lane, because="a restart must not send it twice", if_unchanged=True),
        SubmitServeConfig(
            lane=lane,
            noun=reason.noun,
            because=reason.because,
            cluster=cluster.ref,
            head=head.probe.head,
            incarnation=incarnation,
            config_id=config.config_id,
            attempt=intent.attempt,
            cause=reason.cause,
            target_capacity=intent.target_capacity,
            shutdown_seconds=intent.shutdown_seconds,
            resizable=plan.owner.spec.incremental,
            expires_at=plan.now + prober_timeout(head.submission),
        ),
    )
