"""Remembers what Ray said: which applications served, and when and how they stopped."""

from datetime import timedelta

from rayledger_core.kube.digests import digest
from rayledger_core.state.history.records import AppHistory, History, MemoryKill, Timestamped
from rayledger_core.state.history.roles import REFUSALS, serves
from rayledger_proto.probes import HeadProbed, ServeApp, ServeState

APPS_KEPT = 200
KILLS_KEPT = 8
CLOCK_SLACK = timedelta(seconds=2)
"""Kubernetes rounds its times down to the second."""


def answered(history: History, answer: HeadProbed, mark: Timestamped, *, durable: bool) -> None:
    history.failing = (history.failing or mark) if answer.failure not in (None, *REFUSALS) else None
    if answer.incarnation and not answer.failure:
        if history.incarnation not in ("", answer.incarnation):
            history.answering = None
            if not durable:
                lose_state(history, mark)
        history.incarnation = answer.incarnation
    if not answer.failure:
        history.answering = history.answering or mark
    if answer.demands is not None:
        history.demanding = (history.demanding or mark) if answer.demands else None
    for kill in answer.memory_kills:
        if (name := digest(kill.model_dump())) not in history.kills_reported:
            new = MemoryKill(**dict(mark), victim=kill.victim, ip=kill.ip, message=kill.message[:600])
            history.memory_kills = [*history.memory_kills, new][-KILLS_KEPT:]
            history.kills_reported = [*history.kills_reported, name][-8 * KILLS_KEPT :]


def lose_state(history: History, mark: Timestamped) -> None:
    for app in history.apps.values():
        if app.serving_since and app.serving_since <= mark.at + CLOCK_SLACK and not app.lost:
            app.down = app.down or Timestamped(at=mark.at, position=mark.position, noticed=mark.noticed)
            app.lost, app.lost_at, app.requested, app.rebuilds = True, mark.at, False, 0


def listed(history: History, state: ServeState, mark: Timestamped, wanted: tuple[str, ...] | None) -> None:
    """`wanted` is None where the spec does not speak for this cluster."""
    for name in sorted(history.apps.keys() | state.apps.keys())[:APPS_KEPT]:
        if name not in state.apps and wanted is not None and name not in wanted:
            del history.apps[name]
        else:
            _follow(history.apps.setdefault(name, AppHistory(changed=mark)), state.apps.get(name), mark)


def _follow(app: AppHistory, now: ServeApp | None, mark: Timestamped) -> None:
    status = now.status if now else ""
    resent = bool(now and app.deployed_at and now.deployed_at != app.deployed_at)
    if serves(now):
        if app.down or not app.serving_since:
            app.serving_since = mark.at
        app.down, app.lost, app.vanished, app.requested = None, False, False, False
    elif app.serving_since:
        if not app.down:
            app.down, app.requested = mark, status == "DEPLOYING"
        app.vanished = app.vanished or status in ("", "NOT_STARTED", "DELETING")
    if status != app.status:
        app.status, app.changed, app.rebuilds, resent = status, mark, 0, False
    if now:
        _follow_config(app, now, mark, resent=resent)


def _follow_config(app: AppHistory, now: ServeApp, mark: Timestamped, *, resent: bool) -> None:
    deployments = now.deployments.values()
    building = now.status == "DEPLOYING" and all(each.status == "HEALTHY" for each in deployments)
    app.rebuilds = app.rebuilds + resent if building else 0
    if app.import_path and now.import_path not in ("", app.import_path):
        app.repointed = mark
    app.deployed_at, app.import_path = now.deployed_at, now.import_path or app.import_path
    short = any(each.running_replicas < each.target_replicas for each in deployments)
    app.short = (app.short or mark) if short else None
    # Ray may drop a replica before Kubernetes reports what happened to its pod.
    ips = {ip for each in deployments for ip in each.replica_ips}
    app.ips = tuple(sorted(ips | set(app.ips) if short else ips))[:500]
