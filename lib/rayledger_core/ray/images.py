"""The versions of Ray and Python that an official image's tag gives. The tags of other images need not be Ray's."""

import re

_OFFICIAL = re.compile(r"(?:^|/)(?:rayproject|anyscale)/ray(?:-ml|-llm)?:(\d{1,3})\.(\d{1,3})\.(\d{1,3})([\w.-]*)")
_PYTHON = re.compile(r"-py(3)(\d{1,2})\b")


def ray_version(image: str) -> tuple[int, ...]:
    found = _OFFICIAL.search(image)
    return tuple(map(int, found.groups()[:3])) if found else ()


def python_version(image: str) -> tuple[int, ...]:
    """Empty if the tag leaves it to the release's default."""
    official = _OFFICIAL.search(image)
    found = _PYTHON.search(official[4]) if official else None
    return tuple(map(int, found.groups())) if found else ()


def dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def version_difference(worker_image: str, head_image: str) -> str:
    """A predicate for the worker, such as `has Ray 2.55.0 and the head has 2.61.0`. Empty if none is known."""
    for name, version_of in (("Ray", ray_version), ("Python", python_version)):
        worker, head = version_of(worker_image), version_of(head_image)
        if worker and head and worker != head:
            return f"has {name} {dotted(worker)} and the head has {dotted(head)}"
    return ""
