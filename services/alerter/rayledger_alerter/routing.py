"""Who is told of an incident."""

from fnmatch import fnmatchcase

from rayledger_alerter.config import Config, Route
from rayledger_proto.incidents import Incident


def receivers_of(incident: Incident, config: Config) -> set[str]:
    """Those of every route that matches, up to the first that says `stop`."""
    found: set[str] = set()
    for route in config.routes or [Route(to=[receiver.name for receiver in config.receivers])]:
        if _matches(route, incident):
            found.update(route.to)
            if route.stop:
                break
    return found


def _matches(route: Route, incident: Incident) -> bool:
    return (
        incident.severity in route.severity
        and _fits(incident.kind.lower(), [kind.lower() for kind in route.kind])
        and any(_fits(namespace, route.namespace) for namespace in _namespaces(incident))
        and all(key in incident.labels and _fits(incident.labels[key], each) for key, each in route.labels.items())
    )


def _namespaces(incident: Incident) -> set[str]:
    """A lost node is in no namespace, but concerns each one that it hit."""
    return {incident.owner.namespace, *(ref.namespace for ref in incident.affected)}


def _fits(value: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(value, pattern) for pattern in patterns)
