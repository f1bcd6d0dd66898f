"""Chooses the receivers of an incident."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from rayledger_alerter.config import Config, Route
from rayledger_alerter.records import BLIND
from rayledger_proto.incidents import Incident


def receivers_of(incident: Incident, config: Config) -> set[str]:
    routes = config.routes or [Route(to=[receiver.name for receiver in config.receivers])]
    matched = [routes[index] for index in routes_of(incident, routes)]
    # Routes by namespace, kind or label do not match RayledgerBlind, although it affects every one of them.
    if incident.kind == BLIND and not matched:
        matched = routes
    return {name for route in matched for name in route.to}


def routes_of(incident: Incident, routes: list[Route]) -> Iterator[int]:
    """The indexes of the routes that match, up to the first that has `stop`."""
    # One namespace at a time, so that muting a sandbox does not mute a lost node that also hit production.
    for namespace in {ref.namespace for ref in (incident.owner, *incident.affected)} - {""} or {""}:
        for index, route in enumerate(routes):
            if _matches(route, incident, namespace):
                yield index
                if route.stop:
                    break


def _matches(route: Route, incident: Incident, namespace: str) -> bool:
    return (
        incident.severity in route.severity
        and _fits(incident.kind.lower(), [kind.lower() for kind in route.kind])
        and _fits(namespace, route.namespace)
        and all(key in incident.labels and _fits(incident.labels[key], each) for key, each in route.labels.items())
    )


def _fits(value: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(value, pattern) for pattern in patterns)
