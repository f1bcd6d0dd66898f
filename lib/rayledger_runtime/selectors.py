"""Parses flags that list names. An empty name is refused, since it is usually a shell variable that was not set."""

from collections.abc import Iterable

from rayledger_proto.subjects import DNS_LABEL


def split_names(values: Iterable[str], noun: str) -> list[str]:
    """The names in values such as `a,b`, sorted. Raises ValueError."""
    names = sorted({name.strip() for value in values for name in value.split(",")})
    if "" in names:
        hint = "; name one, or pass -A for all namespaces" if noun == "namespace" else ""
        raise ValueError(f"a {noun}'s name is empty{hint}")
    if bad := [name for name in names if not DNS_LABEL.fullmatch(name)]:
        raise ValueError(f"{bad[0]!r} is not a {noun}'s name")
    return names
