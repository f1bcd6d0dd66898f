"""pause, resume, promote, abort and retry. Each sets an annotation, and waits for rayledger to act on it."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from rayledger.rollout.live import LiveService, ServiceState, Unavailable
from rayledger_core.kube.text import duration
from rayledger_core.ray import labels
from rayledger_core.state import RayService
from rayledger_core.state.revisions import Revision, is_paused
from rayledger_runtime.errors import UserError

MANAGER = "rayledger-rollout"
POLL_SECONDS = 0.5

Acknowledgement = Callable[[ServiceState], str | None]
"""What has happened, or None while rayledger has not acted. Raises UserError if it no longer can."""


@dataclass(frozen=True)
class Request:
    done: str
    """As in `rayservice/chat paused`."""
    acknowledgement: Acknowledgement
    annotation: str
    value: str
    revision: int | None = None


def refusal(problem: str, remedy: str = "") -> UserError:
    return UserError(problem, remedy, exit_code=1)


def require_managed(state: ServiceState) -> None:
    service = state.service
    if service.deleted_at:
        raise refusal(f"{service.ref} is being deleted")
    if state.managed is None:
        raise refusal(f"no operator has taken up {service.ref} yet", "check that rayledger runs with --mode manage")
    if not state.managed:
        raise refusal(
            f"rayledger does not manage {service.ref}: another operator does",
            "only `rollout status` and `rollout history` work in observe mode",
        )


def _latest(state: ServiceState, verb: str) -> Revision:
    """The revision that the spec names, or the one that goes on while a pause holds an edit back."""
    service, latest = state.service, state.revisions.latest
    _require_reconciled(service, verb)
    if latest is None:
        raise refusal(f"there is nothing to {verb}: {service.ref} has no revision yet")
    if not state.observed:
        raise refusal(
            f"rayledger has not seen the last edit of {service.ref} yet", "try again, or see `rollout status`"
        )
    return latest


def _require_reconciled(service: RayService, verb: str) -> None:
    if service.annotations.get(labels.PAUSED) == "true":
        raise refusal(
            f"rayledger leaves {service.ref} alone while it has the annotation {labels.PAUSED}", "remove that"
        )
    if service.spec.suspend:
        raise refusal(f"there is nothing to {verb}: {service.ref} is suspended")


def pause(state: ServiceState) -> Request:
    _require_reconciled(state.service, "pause")
    if is_paused(state.service) and labels.ROLLOUT_PAUSED in state.revisions.acknowledged:
        raise refusal(f"{state.service.ref} is already paused")

    def acknowledgement(now: ServiceState) -> str | None:
        paused = labels.ROLLOUT_PAUSED in now.revisions.acknowledged
        return "no release starts and no traffic moves until `rayledger rollout resume`" if paused else None

    return Request("paused", acknowledgement, labels.ROLLOUT_PAUSED, "true")


def resume(state: ServiceState) -> Request:
    service = state.service
    if not is_paused(service) and labels.ROLLOUT_PAUSED not in state.revisions.acknowledged:
        other = service.annotations.get(labels.PAUSED) == "true"
        raise refusal(
            f"{service.ref} is not paused", f"to end {labels.PAUSED}, remove that annotation" if other else ""
        )

    def acknowledgement(now: ServiceState) -> str | None:
        return None if labels.ROLLOUT_PAUSED in now.revisions.acknowledged else ""

    # Kubernetes would keep no author for an annotation that was removed.
    return Request("resumed", acknowledgement, labels.ROLLOUT_PAUSED, "false")


def promote(state: ServiceState, *, full: bool) -> Request:
    service, latest = state.service, _latest(state, "promote")
    number = latest.number
    if latest.failure:
        raise refusal(f"revision {number} has failed: {latest.failure.summary}", "`rollout retry` releases it again")
    if latest.phase == "Complete":
        raise refusal(f"there is nothing to promote: revision {number} is complete")
    if is_paused(service):
        raise refusal(f"{service.ref} is paused", "run `rayledger rollout resume` first")
    share = service.status.reported_pending.traffic_routed_percent
    if not full and (not service.spec.incremental or not share or latest.serving_at):
        problem = f"revision {number} is not waiting at a step of an incremental upgrade"
        raise refusal(problem, "--full skips all waiting for its request results")
    # A step must not take the place of an earlier --full.
    value = str(number) if full or service.annotations.get(labels.PROMOTE) == str(number) else f"{number}:{share}"
    skipped = "no longer waits for request results" if value == str(number) else f"does not wait at {share}%"

    def acknowledgement(now: ServiceState) -> str | None:
        if (revision := _still_latest(now, number, "promoted")).failure:
            raise refusal(f"revision {number} has failed meanwhile: {revision.failure.summary}")
        return f"revision {number} {skipped}" if now.revisions.acknowledged.get(labels.PROMOTE) == value else None

    return Request("promoted", acknowledgement, labels.PROMOTE, value, number)


def abort(state: ServiceState, now: datetime) -> Request:
    latest = _latest(state, "abort")
    number, undo = latest.number, "`rayledger rollout undo` goes back by editing the spec"
    if latest.failure:
        raise refusal(f"there is nothing to abort: revision {number} has failed already ({latest.failure.summary})")
    if latest.phase == "Complete" and not latest.may_fail(now):
        raise refusal(f"there is nothing to abort: revision {number} is complete", undo)
    if latest.rollback_to is None:
        raise refusal(f"there is nothing to go back to: no good revision before {number} has other pods or apps")

    def acknowledgement(seen: ServiceState) -> str | None:
        revision = seen.revisions.numbered(number)
        if revision and revision.failure:
            return f"it goes back to revision {revision.rollback_to}, and the spec still names revision {number}"
        _still_latest(seen, number, "aborted")
        return None

    return Request("aborted", acknowledgement, labels.ABORT, str(number), number)


def retry(state: ServiceState) -> Request:
    service, latest = state.service, _latest(state, "retry")
    number = latest.number
    if latest.failure is None:
        raise refusal(f"there is nothing to retry: revision {number} has not been rolled back")
    if not latest.is_spec_of(service):
        raise refusal(f"the spec no longer names revision {number}", "see `rayledger rollout status`")
    if is_paused(service):
        raise refusal(f"{service.ref} is paused", "run `rayledger rollout resume` first")

    def acknowledgement(now: ServiceState) -> str | None:
        if again := next((each for each in now.revisions.items if each.retry_of == number), None):
            return f"revision {number} is released again, as revision {again.number}"
        _still_latest(now, number, "retried")
        return None

    return Request("retried", acknowledgement, labels.RETRY, str(number), number)


def _still_latest(state: ServiceState, number: int, done: str) -> Revision:
    if (latest := state.revisions.latest) is None or latest.number != number:
        raise refusal(f"revision {number} was not {done}: another has begun", "see `rayledger rollout status`")
    return latest


def send(live: LiveService, state: ServiceState, request: Request, *, dry_run: bool) -> None:
    """The UID keeps it from another object of the same name, and the revision's number from another release."""
    patch = {"metadata": {"uid": state.service.uid, "annotations": {request.annotation: request.value}}}
    live.patch(patch, live.manager(MANAGER), dry_run=dry_run)


def await_acknowledgement(
    live: LiveService, uid: str, acknowledgement: Acknowledgement, timeout: timedelta | None, written: str
) -> str:
    """`written` says what the API server has taken, which stands even if rayledger does not answer."""
    began = time.monotonic()
    while True:
        with suppress(Unavailable):
            if (state := live.read()).service.uid != uid:
                raise refusal(f"{live} has been deleted meanwhile")
            if (effect := acknowledgement(state)) is not None:
                return effect
        if timeout and time.monotonic() - began >= timeout.total_seconds():
            raise refusal(
                f"{written}, but rayledger has not acknowledged that in {duration(timeout)}",
                f"it acts once it can, so check that it runs and see `kubectl describe {live} -n {live.namespace}`",
            )
        time.sleep(POLL_SECONDS)
