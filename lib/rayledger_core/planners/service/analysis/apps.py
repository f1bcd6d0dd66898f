"""Fails a release whose apps cannot start, or keep losing their replicas."""

import re
from datetime import datetime, timedelta

from rayledger_core.kube.text import brief
from rayledger_core.planners.plan_builder import duration_annotation
from rayledger_core.planners.service.analysis.candidate import Candidate
from rayledger_core.planners.service.analysis.counts import FEWEST_FAILED, LARGE_RISE
from rayledger_core.planners.service.analysis.past import WITH_ITS_POD, ran_out_of_memory, replica_losses
from rayledger_core.ray import labels
from rayledger_core.ray.capacity import capacity_of
from rayledger_core.ray.errors import innermost_error
from rayledger_core.ray.requests import figures_of
from rayledger_core.state import queues
from rayledger_core.state.release_failures import (
    BUILD_FAILED,
    PROGRESS_DEADLINE_EXCEEDED,
    REPLICAS_CANNOT_START,
    REPLICAS_DO_NOT_FIT,
    REPLICAS_LOST,
    Failure,
)
from rayledger_core.state.serve import FAILED, awaits_replica, fails_to_start, is_unbuilt
from rayledger_proto.probes import ServeApp

LEFT_OVER = timedelta(seconds=30)
"""A failure that Ray showed before it got the config counts once it has outlasted the submission by this long."""
NOTICED_WITHIN = timedelta(seconds=3)
"""Kubernetes may report the end of a pod this long after Ray has missed its replicas."""
AFTER_A_LOST_POD = timedelta(minutes=2)
LOSSES = 2
BACK_WITHIN = timedelta(minutes=1)
FITS_WAIT, PENDING_WAIT = timedelta(seconds=10), timedelta(minutes=2)
PROGRESS_DEADLINE = timedelta(minutes=10)
_NODE_DIED = re.compile(r"its node has died|its node was terminated|NodeDiedError")


def failure(candidate: Candidate) -> Failure | None:
    if candidate.is_losing_a_node:
        return None
    checks = (_cannot_start, _does_not_fit, _never_starts, _loses_replicas)
    return next(
        filter(None, (check(candidate, name, app) for name, app in candidate.apps.items() for check in checks)), None
    )


def _cannot_start(candidate: Candidate, name: str, app: ServeApp) -> Failure | None:
    plan, sent, since = candidate.plan, candidate.sent, candidate.history.apps[name].start_failing_since
    probe = plan.view.probe(candidate.cluster)
    if not (since and sent and probe) or probe.at < sent.at:
        return None
    failing = [each for each in app.deployments.values() if fails_to_start(each)]
    error = "\n".join([app.message, *(each.message for each in failing[:1])])
    if is_unbuilt(app):
        # Ray never tries a build again by itself.
        proven = candidate.cluster is candidate.rollout.active or sent.retries > 0
    else:
        given_up = app.status == "DEPLOY_FAILED" or any(each.status in FAILED for each in failing)
        down = any(map(awaits_replica, failing)) and candidate.has_callers(name)
        proven = given_up or down or (app.status != "RUNNING" and _callers_fail(candidate, name))
    if not proven or (since < sent.at and not plan.is_due(sent.at + LEFT_OVER)):
        return None
    lost = _lost_pod(candidate, since, sent.at) or (since if _NODE_DIED.search(error) else None)
    if lost and not plan.is_due(lost + AFTER_A_LOST_POD):
        return None
    reason = BUILD_FAILED if is_unbuilt(app) else REPLICAS_CANNOT_START
    return candidate.failure(reason, app=name, since=since, error=_line(error))


def _callers_fail(candidate: Candidate, name: str) -> bool:
    period = candidate.latest_period(candidate.cluster)
    figures = figures_of([period] if period and period.until > candidate.revision.started_at else [], (name,))
    return figures.failed >= FEWEST_FAILED and figures.failed_share >= LARGE_RISE


def _lost_pod(candidate: Candidate, failed_at: datetime, sent_at: datetime) -> datetime | None:
    """When a pod went that may have held the replica that was starting."""
    ends = (end.at for end in candidate.history.terminations if end.main and not ran_out_of_memory(end))
    start = max(sent_at, failed_at - WITH_ITS_POD)
    return max((at for at in ends if start <= at <= failed_at + NOTICED_WITHIN), default=None)


def _does_not_fit(candidate: Candidate, name: str, app: ServeApp) -> Failure | None:
    """Ray stops the old replicas first, and then waits for ever. No capacity that comes later can help."""
    spec, effect = candidate.cluster.spec, candidate.took_effect(name)
    pods = [capacity_of(group) for group in (spec.head, *spec.groups)]
    waiting = (each for each in app.deployments.values() if awaits_replica(each))
    if effect is None or all(any(pod.fits(each.resources) for pod in pods) for each in waiting):
        return None
    # A replica that has run fits, whatever the manifest says. A group that the same edit adds may be on its way.
    has_run = (candidate.history.apps[name].awaited_until or effect) > effect
    if has_run or len(spec.groups) < len(candidate.revision.cluster.groups):
        return None
    if not candidate.plan.is_due(
        effect + (FITS_WAIT if candidate.cluster is candidate.rollout.active else PENDING_WAIT)
    ):
        return None
    return candidate.failure(REPLICAS_DO_NOT_FIT, app=name, since=effect)


def _never_starts(candidate: Candidate, name: str, app: ServeApp) -> Failure | None:
    """Ray sets a constructor no time limit. One that hangs cannot be told from a large model, except by waiting."""
    plan, sent, effect = candidate.plan, candidate.sent, candidate.took_effect(name)
    if not (sent and effect) or candidate.revision.serving_at or candidate.cluster is not candidate.rollout.active:
        return None
    if not (any(map(awaits_replica, app.deployments.values())) and candidate.has_callers(name)):
        return None
    deadline = max(duration_annotation(plan.owner, labels.UPGRADE_DEADLINE) or timedelta(), PROGRESS_DEADLINE)
    since = max(effect, sent.at, queues.left_queue_at(plan.view, candidate.cluster) or effect)
    if queues.waits_its_turn(plan.view, candidate.cluster) or not plan.is_due(since + deadline):
        return None
    return candidate.failure(PROGRESS_DEADLINE_EXCEEDED, app=name, since=effect)


def _loses_replicas(candidate: Candidate, name: str, app: ServeApp) -> Failure | None:
    effect, start = candidate.took_effect(name), candidate.revision.started_at
    if effect is None or name in candidate.revision.baseline.unstable:
        return None
    losses = replica_losses(candidate.history, name)
    own = [at for at in losses if at > effect]
    others = [*(at for at in losses if at <= effect), *replica_losses(candidate.old_history, name)]
    if not own or any(at > start and not candidate.past.is_tainted(at, at) for at in others):
        return None
    plan, down = candidate.plan, candidate.history.apps[name].down
    repeated = len(own) >= LOSSES and plan.is_due(own[LOSSES - 1] + NOTICED_WITHIN)
    # An outage that began later has another cause, such as a lost pod.
    took_it_down = down is not None and app.status in FAILED and abs(down.at - own[-1]) <= NOTICED_WITHIN
    if not (repeated or (took_it_down and plan.is_due(own[-1] + BACK_WITHIN))):
        return None
    return candidate.failure(REPLICAS_LOST, app=name, since=own[0], error=_why_lost(candidate, name, app, effect))


def _why_lost(candidate: Candidate, name: str, app: ServeApp, effect: datetime) -> str:
    history = candidate.history
    if any(end.at > effect and ran_out_of_memory(end) and name in end.serve_apps for end in history.terminations):
        return "OOMKilled"
    kills = (each.message for each in history.memory_kills if each.at > effect)
    return _line(
        next(kills, "") or next((each.message for each in app.deployments.values() if each.status in FAILED), "")
    )


def _line(text: str) -> str:
    error = innermost_error(text)
    return brief(error.line if error else text)
