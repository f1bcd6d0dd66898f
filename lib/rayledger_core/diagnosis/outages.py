"""Whether a service that was serving no longer is. Nothing else about one object is critical."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from rayledger_core.diagnosis.findings import inferred, seen
from rayledger_core.diagnosis.text import apps, clock, duration, sentence
from rayledger_core.state.history import roles
from rayledger_core.state.history.records import AppHistory
from rayledger_core.state.objects import parse_time
from rayledger_proto.incidents import Claim

if TYPE_CHECKING:
    from rayledger_core.diagnosis.context import ClusterContext, OwnerContext

ENDPOINTS_MOVE = 5
"""Seconds. A Service has no endpoints for a moment when it is pointed at another cluster."""
PODS_APPEAR = 10
HEAD_RETURNS = 600
CLAIMS_SHOWN = 5


@dataclass(frozen=True)
class Outage:
    since: datetime
    apps: tuple[str, ...]
    """Empty if they run, and only the way to them is broken."""
    impact: tuple[Claim, ...]
    requested: bool = False
    """It follows a new config, and is expected unless something goes wrong."""


def find(case: OwnerContext) -> Outage | None:
    site = case.active
    if site is None:
        return _no_cluster(case)
    return _apps_stopped(site) or _apps_found_stopped(site) or _no_endpoints(case, site)


def ready_endpoints(case: OwnerContext) -> int | None:
    """Of the serve Service. None if we may not see them."""
    if not all(case.view.covers(kind, case.owner.ref.namespace) for kind in ("Service", "EndpointSlice")):
        return None
    front = roles.serve_service(case.view, case.owner)
    return sum(map(roles.ready_endpoints, case.view.objects.children(front, "EndpointSlice"))) if front else 0


def _no_cluster(case: OwnerContext) -> Outage | None:
    lost = case.history.cluster_lost
    if lost is None or lost.pod.name != case.active_name:
        return _no_endpoints(case, None)
    wanted = case.owner.serve.apps if case.owner.serve else ()
    return Outage(lost.at, wanted, (seen(f"No cluster has served since {clock(lost.at)}.", lost, at=lost.at),))


def _apps_stopped(site: ClusterContext) -> Outage | None:
    known = {name: site.history.apps[name] for name in site.apps if name in site.history.apps}
    down = {name: app.down.at for name, app in known.items() if app.down}
    if not down:
        return None
    # Those that went together stay listed together, though one comes back before another.
    losses = {known[name].lost_at for name in down if known[name].lost}
    stopped = {name: app for name, app in known.items() if app.down or app.lost_at in losses}
    impact = tuple(_stopped(name, app) for name, app in stopped.items())[:CLAIMS_SHOWN]
    return Outage(min(down.values()), tuple(down), impact, all(known[name].requested for name in down))


def _stopped(name: str, app: AppHistory) -> Claim:
    if app.down and app.serving_since:
        spell = duration(app.down.at - app.serving_since)
        text = f'App "{name}" stopped serving at {clock(app.down.at)}, after at least {spell} of serving.'
        return seen(text, app.down, at=app.down.at)
    times = [clock(time) for time in (app.lost_at, app.serving_since) if time]
    return seen(f'App "{name}" stopped serving at {" and came back at ".join(times)}.', app.changed, at=app.lost_at)


def _apps_found_stopped(site: ClusterContext) -> Outage | None:
    """It began before we were looking. A cluster takes traffic only once its apps have run, so they did."""
    records = site.history.apps
    if not site.apps or any(app.serving_since for app in records.values()):
        return _found_unhealthy(site)
    if site.serve is None and not _head_just_went(site):
        return None
    if not site.timer.passed(site.cluster.created, PODS_APPEAR):
        return None
    death = site.head_deaths[-1] if site.head_deaths else None
    first_seen = site.history.answering.at if site.history.answering else site.cluster.created
    since = death.at if death else _not_ready_since(site.case) or first_seen
    impact = (
        seen(sentence(f"{apps(site.apps)} {'is' if len(site.apps) == 1 else 'are'} not serving"), site.probe, death),
        inferred(f"The service did serve, since {site.cluster.name} was given its traffic.", site.case.owner),
    )
    deploying = any(app.status == "DEPLOYING" for app in records.values())
    return Outage(since, site.apps, impact, requested=deploying and not death)


def _head_just_went(site: ClusterContext) -> bool:
    """Whether the apps must be gone, though Ray cannot be asked."""
    if roles.keeps_state(site.cluster):
        return False
    if site.head_started is None:
        return True
    recent = bool(site.head_deaths) and not site.timer.passed(site.head_deaths[-1].at, HEAD_RETURNS)
    return recent and (site.head_up_since is None or ready_endpoints(site.case) == 0)


def _found_unhealthy(site: ClusterContext) -> Outage | None:
    """Only an app that has been RUNNING becomes UNHEALTHY."""
    found = {
        name: app for name, app in site.history.apps.items() if app.status == "UNHEALTHY" and not app.serving_since
    }
    if not found:
        return None
    since = min(app.changed.at for app in found.values())
    text = sentence(f"{apps(sorted(found))} had no running replica when first seen, at {clock(since)}")
    return Outage(since, tuple(sorted(found)), (seen(text, *(app.changed for app in found.values())),))


def _no_endpoints(case: OwnerContext, site: ClusterContext | None) -> Outage | None:
    lost = case.history.endpoint_lost
    since = lost.at if lost else _not_ready_since(case)
    if ready_endpoints(case) or since is None or (ready_endpoints(case) is None and not _not_ready_since(case)):
        return None
    if (site and _scaled_to_zero(site)) or not case.timer.passed(since, ENDPOINTS_MOVE):
        return None
    text = f"The serve Service lost its last ready endpoint at {clock(since)}, so no request got through."
    return Outage(since, (), (seen(text, lost or case.owner, at=since),))


def _not_ready_since(case: OwnerContext) -> datetime | None:
    ready = case.owner.condition("Ready")
    return parse_time(ready.get("lastTransitionTime")) if ready.get("reason") == "ZeroServeEndpoints" else None


def _scaled_to_zero(site: ClusterContext) -> bool:
    if not (site.serve and site.all_serving and site.probe and site.probe.answer.serve):
        return False
    return not any(each.running_replicas for app in site.serve.apps.values() for each in app.deployments.values())
