"""Records which Serve applications served, and when and how they stopped."""

from datetime import timedelta

from rayledger_core.state.history.records import AppHistory, History, PastOutage, Timestamped
from rayledger_core.state.objects import Pod, RayService
from rayledger_core.state.revisions import wanted_apps
from rayledger_core.state.serve import awaits_replica, cannot_start, is_unbuilt, serve_state, serves
from rayledger_proto.probes import HeadProbed, ServeApp

APPS_KEPT = 200
OUTAGES_KEPT = 12
TIMES_KEPT = 8
CLOCK_SLACK = timedelta(seconds=2)
"""Kubernetes rounds its times down to the second."""


def record_state_lost(history: History, when: Timestamped) -> None:
    """The head has restarted with no store for its state, so every application that served is down."""
    for app in history.apps.values():
        if app.serving_since and app.serving_since <= when.at + CLOCK_SLACK and not app.lost:
            app.down = app.down or Timestamped(at=when.at, position=when.position, noticed=when.noticed)
            app.lost, app.lost_at, app.requested, app.rebuilds = True, when.at, False, 0


def record(history: History, answer: HeadProbed, service: RayService, head: Pod | None, when: Timestamped) -> None:
    if (state := serve_state(answer, service, head)) is None:
        return
    history.has_served = history.has_served or any(map(serves, state.apps.values()))
    # While the operator reports another cluster as pending, the spec's applications are meant for that one.
    wanted = wanted_apps(service) if service.status.reported_pending.cluster_name in ("", answer.cluster.name) else None
    for name in sorted(history.apps.keys() | state.apps.keys())[:APPS_KEPT]:
        if name not in state.apps and wanted is not None and name not in wanted:
            del history.apps[name]
        else:
            _record_status(history.apps.setdefault(name, AppHistory(changed=when)), state.apps.get(name), when)


def _record_status(app: AppHistory, now: ServeApp | None, when: Timestamped) -> None:
    status = now.status if now else ""
    resent = bool(now and app.deployed_at and now.deployed_at != app.deployed_at)
    _record_replicas(app, now, when)
    if serves(now):
        if app.down:
            over = PastOutage(**dict(app.down), until=when.at, requested=app.requested, lost=app.lost)
            app.outages = [*app.outages, over][-OUTAGES_KEPT:]
        if app.down or not app.serving_since:
            app.serving_since = when.at
        app.down, app.lost, app.vanished, app.requested = None, False, False, False
    elif app.serving_since and not is_unbuilt(now):
        if not app.down:
            app.down, app.requested = when, status == "DEPLOYING"
        app.vanished = app.vanished or status in ("", "NOT_STARTED", "DELETING")
    if status != app.status:
        app.status, app.changed, app.rebuilds, resent = status, when, 0, False
        app.running_since = when.at if status == "RUNNING" else app.running_since
    if now:
        _record_config(app, now, when, resent=resent)


def _record_replicas(app: AppHistory, now: ServeApp | None, when: Timestamped) -> None:
    deployments = now.deployments.values() if now else ()
    # What is first seen after a gap may have happened long before.
    if now and deployments and (app.building or now.deployed_at != app.deployed_at) and not when.noticed:
        app.applied = [*app.applied, when.at][-TIMES_KEPT:]
    app.building = is_unbuilt(now)
    app.start_failing_since = (app.start_failing_since or when.at) if now and cannot_start(now) else None
    awaits = now is None or any(map(awaits_replica, deployments))
    if app.awaits_replica and not awaits:
        app.awaited_until = when.at
    running = sum(each.running_replicas for each in deployments)
    unhealthy = any(each.status == "UNHEALTHY" for each in deployments)
    if unhealthy and app.running and (running < app.running or app.status == "RUNNING"):
        app.replica_losses = [*app.replica_losses, when.at][-TIMES_KEPT:]
    app.awaits_replica, app.running = awaits, running


def _record_config(app: AppHistory, now: ServeApp, when: Timestamped, *, resent: bool) -> None:
    deployments = now.deployments.values()
    building = now.status == "DEPLOYING" and all(each.status == "HEALTHY" for each in deployments)
    app.rebuilds = app.rebuilds + resent if building else 0
    if app.import_path and now.import_path not in ("", app.import_path):
        app.import_path_changed = when
    app.deployed_at, app.import_path = now.deployed_at, now.import_path or app.import_path
    short = any(each.running_replicas < each.target_replicas for each in deployments)
    if app.under_replicated_since and not short:
        app.replicated_at = when.at
    app.under_replicated_since = (app.under_replicated_since or when) if short else None
    unhealthy = tuple(name for name, each in now.deployments.items() if each.status == "UNHEALTHY")
    app.unhealthy = unhealthy or app.unhealthy
    # Ray may drop a replica before Kubernetes reports what happened to its pod.
    ips = {ip for each in deployments for ip in each.replica_ips}
    app.ips = tuple(sorted(ips | set(app.ips) if short or is_unbuilt(now) else ips))[:500]
