"""Keeps a head running the applications that it should.

Ray cancels a running build on every submission, so a config is sent only on evidence that Ray lacks it.
"""

from datetime import timedelta
from typing import NamedTuple

from rayledger_core.planners.plan_builder import PlanBuilder, annotate, backoff, expiry
from rayledger_core.planners.service.serve_record import Config, Rejected, Sent, ServeRecord
from rayledger_core.state import KubeObject
from rayledger_core.state.reconcile_state import STREAK_ENDS, Submission
from rayledger_proto.actions import Action, ServeCause, SubmitServeConfig, Update
from rayledger_proto.probes import HeadProbed, ServeState

SHOWS_WITHIN = timedelta(seconds=15)
"""So long after it expired, a submission whose outcome was lost shows in Ray, if it was made."""
RETRIES = 3


class Need(NamedTuple):
    cause: ServeCause
    because: str
    pause: timedelta = timedelta()
    """Since the last submission."""


def plan(draft: PlanBuilder, cluster: KubeObject, config: Config | None) -> None:
    """`config` is the spec's, or None if this cluster is to keep the one it has."""
    probe = draft.view.probe(cluster)
    head = probe.answer if probe else None
    stored = ServeRecord.on(cluster)
    submission = draft.memory.submissions.get(cluster.uid)
    record = _settle(stored, submission, head)
    refused = None
    if config and record.rejected and record.rejected.config_id == config.config_id:
        draft.stall("ServeConfigRejected", f"Ray refused the config: {record.rejected.message}")
        refused, config = config, None
    elif record.keeps_failing:
        draft.wait("ServeConfigRetried", f"{cluster.name} has not taken the Serve config in several tries; see Events")

    if head and head.serve is not None and not _in_flight(draft, record, submission, head):
        wanted, from_spec, last = (
            config or record.intent or record.accepted,
            config is not None,
            record.intent or record.accepted,
        )
        need = _need(wanted, record, head, head.serve) if wanted else None
        if fallback := _fallback(record, submission, head, head.serve):
            wanted, need, from_spec = record.accepted, fallback, False
        elif refused and not need and _worth_another_try(draft, record, submission, head, head.serve):
            wanted, need, from_spec = refused, Need("new-config", "it may not be refused this time"), True
        if wanted and need and (last is None or draft.due(last.at + need.pause)):
            _submit(draft, cluster, head, record, wanted, need, from_spec=from_spec)
            return
    if record != stored:
        because = "the outcome of sending the Serve config is known"
        draft.do(annotate(cluster, record.annotation(), lane=f"serve/{cluster.name}", because=because, cas=True))


def _settle(record: ServeRecord, submission: Submission | None, head: HeadProbed | None) -> ServeRecord:
    """The record, once what is now known of the last submission is written into it."""
    if (intent := record.intent) is None:
        return record
    ours = submission if submission and submission.attempt == intent.attempt else None
    first = record.accepted is None or record.accepted.config_id != intent.config_id
    # A config that Ray took before is valid, so its refusal is a failure like any other.
    if ours and ours.outcome == "rejected" and first:
        rejected = Rejected(config_id=intent.config_id, message=ours.message, attempt=intent.attempt)
        return ServeRecord(accepted=record.accepted, rejected=rejected)
    # An echo alone proves nothing, since Ray also reports the id of a config that it failed to apply.
    if ours and ours.outcome == "done":
        echoed = bool(head and head.serve and head.serve.config_id == intent.config_id)
        other = record.rejected if record.rejected and record.rejected.config_id != intent.config_id else None
        return ServeRecord(accepted=intent.model_copy(update={"echoed": echoed}), rejected=other)
    return record


def _fallback(record: ServeRecord, submission: Submission | None, head: HeadProbed, serve: ServeState) -> Need | None:
    """A head must not stay empty because a newer config keeps failing."""
    intent, accepted = record.intent, record.accepted
    if not (intent and accepted and submission) or intent.config_id == accepted.config_id or _building(serve):
        return None
    failed = submission.attempt == intent.attempt and submission.outcome in ("failed", "unknown")
    if failed and intent.incarnation == head.incarnation and _missing(accepted, serve) and _missing(intent, serve):
        because = "Ray has not taken the new config, and lacks the apps of the last one"
        return Need("apps-missing", because, backoff(intent.attempt - accepted.attempt, 2, 10))
    return None


def _worth_another_try(
    draft: PlanBuilder, record: ServeRecord, submission: Submission | None, head: HeadProbed, serve: ServeState
) -> bool:
    """A refused config gets one on each new head, once the accepted one is back there."""
    if record.intent or record.rejected is None or _building(serve):
        return False
    if record.accepted and record.accepted.attempt > record.rejected.attempt:
        return True
    ours = submission if submission and submission.attempt == record.rejected.attempt else None
    if ours and ours.head_uid and (ours.head_uid, ours.incarnation) != (head.head.uid, head.incarnation):
        return True
    # With nothing to disturb, each new leader may ask too.
    return record.accepted is None and (ours is None or ours.term != draft.view.term)


def _missing(config: Config, serve: ServeState) -> list[str]:
    return [name for name in config.apps if name not in serve.apps or serve.apps[name].status == "NOT_STARTED"]


def _building(serve: ServeState) -> bool:
    return any(app.status == "DEPLOYING" and not app.deployments for app in serve.apps.values())


def _in_flight(draft: PlanBuilder, record: ServeRecord, submission: Submission | None, head: HeadProbed) -> bool:
    intent = record.intent
    if intent is None or intent.incarnation != head.incarnation:
        return False
    ours = submission if submission and submission.attempt == intent.attempt else None
    ended = ours and ours.outcome not in (None, "unknown")
    expires_at = (ours and ours.expires_at) or intent.at + expiry(None)
    return not ended and not draft.due(expires_at + SHOWS_WITHIN)


def _need(wanted: Config, record: ServeRecord, head: HeadProbed, serve: ServeState) -> Need | None:
    last = record.intent or record.accepted
    missing, building = _missing(wanted, serve), _building(serve)
    if last is None:
        if missing:
            return Need("new-config", "this head has no config yet")
        return None if building else Need("unconfirmed", "the apps run, but from a config that is not known")
    if last.config_id != wanted.config_id:
        return Need("new-config", "serveConfigV2 changed")
    if building:
        return None
    if missing and last.incarnation != head.incarnation:
        return Need("new-head", f"the head restarted and lost its apps: {', '.join(missing)}")
    pause = backoff(last.streak, 2, 120)
    if missing:
        return Need("apps-missing", f"apps are missing: {', '.join(missing)}", pause)
    if record.intent:
        return Need("unconfirmed", "the last submission was not confirmed", pause)
    if last.echoed and serve.config_id != wanted.config_id:
        return Need("other-config", "Ray runs another config", pause)
    failed = [name for name in wanted.apps if serve.apps[name].status == "DEPLOY_FAILED"]
    retries = last.retries if last.incarnation == head.incarnation else 0
    if failed and retries < RETRIES:
        because = f"retry {retries + 1} of {RETRIES} for the failed apps: {', '.join(failed)}"
        return Need("apps-failed", because, backoff(retries + 1, 20, 600))
    return None


def _submit(
    draft: PlanBuilder,
    cluster: KubeObject,
    head: HeadProbed,
    record: ServeRecord,
    wanted: Config,
    need: Need,
    *,
    from_spec: bool,
) -> None:
    lane, last = f"serve/{cluster.name}", record.intent or record.accepted
    again = last if last and (last.config_id, last.incarnation) == (wanted.config_id, head.incarnation) else None
    intent = Sent(
        config_id=wanted.config_id,
        apps=wanted.apps,
        incarnation=head.incarnation,
        attempt=record.attempts + 1,
        at=draft.now,
        streak=again.streak + 1 if again and draft.now - again.at < STREAK_ENDS else 1,
        retries=(again.retries if again else 0) + (need.cause == "apps-failed"),
    )
    steps: list[Action] = []
    if from_spec:
        # The accepted config stays beside the new one, in case Ray refuses that.
        keep = [record.accepted.config_id] if record.accepted else []
        recipe, secret = draft.recipe("serve-config", {"config_id": wanted.config_id, "keep": keep}, using=cluster)
        because = "the cluster keeps its config, which the service no longer holds during a rollout"
        steps.append(Update(lane=lane, because=because, target=draft.ref(secret), recipe=recipe))
    written_ahead = record.model_copy(update={"intent": intent}).annotation()
    draft.do(
        *steps,
        annotate(cluster, written_ahead, lane=lane, because="a restart must not send it twice", cas=True),
        SubmitServeConfig(
            lane=lane,
            noun="ServeApplications",
            because=need.because,
            cluster=cluster.ref,
            head=head.head,
            incarnation=head.incarnation,
            config_id=wanted.config_id,
            attempt=intent.attempt,
            cause=need.cause,
            expires_at=draft.now + expiry(draft.memory.submissions.get(cluster.uid)),
        ),
    )
