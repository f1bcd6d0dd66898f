"""The API path of a kind or of one object."""

from urllib.parse import quote

from rayledger_core.ray.kinds import KINDS


def path_of(kind: str, namespace: str = "", name: str = "") -> str:
    """Names come from users' manifests, so they are escaped: none can lead to another path."""
    resource = KINDS[kind]
    parts = ["/apis" if resource.group else "/api", resource.api_version]
    if namespace and resource.namespaced:
        parts += ["namespaces", _segment(namespace)]
    parts.append(resource.plural)
    if name:
        parts.append(_segment(name))
    return "/".join(parts)


def _segment(name: str) -> str:
    if name in (".", "..") or "/" in name:
        raise ValueError(f"{name!r} is not an object's name")
    return quote(name, safe=":")
