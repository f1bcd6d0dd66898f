"""A small language for the shape of JSON, and its checker."""

import difflib
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from rayledger_core.kube import quantities
from rayledger_core.ray.validation.problems import Problems, invalid, warning


@dataclass(frozen=True)
class Scalar:
    expected: str
    accepts: Callable[[object], bool]


@dataclass(frozen=True)
class ListOf:
    item: "Shape"


@dataclass(frozen=True)
class MapOf:
    value: "Shape"
    key: Scalar | None = None


@dataclass(frozen=True)
class Record:
    fields: Mapping[str, "Shape"]
    required: tuple[str, ...] = ()
    open: bool = False
    """Kubernetes' own types gain fields with each release, so we list only those that we read."""


Shape = Scalar | ListOf | MapOf | Record


def is_masked(value: object) -> bool:
    """A masked value hides its text, so no rule about the text can be held against it."""
    return isinstance(value, str) and "masked:" in value


def text(expected: str, accepts: Callable[[str], object]) -> Scalar:
    return Scalar(expected, lambda value: isinstance(value, str) and (is_masked(value) or bool(accepts(value))))


def matching(expected: str, pattern: str) -> Scalar:
    return text(expected, re.compile(pattern).fullmatch)


def one_of(*choices: str) -> Scalar:
    """An empty string is how Go clients write that there is no choice."""
    return text(f"one of {', '.join(choices)}", lambda value: value in ("", *choices))


def whole(low: int, high: int = 2**31 - 1) -> Scalar:
    return Scalar(f"a whole number from {low} to {high}", lambda value: type(value) is int and low <= value <= high)


ANYTHING = Scalar("anything", lambda _: True)
STRING = Scalar("a string (in YAML, quote numbers and booleans)", lambda value: isinstance(value, str))
BOOLEAN = Scalar("true or false, without quotes", lambda value: isinstance(value, bool))
QUANTITY = Scalar(
    "a quantity that is not negative, such as 2, 500m or 4Gi",
    lambda value: is_masked(value) or ((amount := quantities.parse(value)) is not None and amount >= 0),
)
AMOUNT = Scalar("a number that is not negative", lambda value: type(value) in (int, float) and value >= 0)  # type: ignore[operator]
OBJECT = Record({}, open=True)


def check(value: object, shape: Shape, path: str) -> Problems:
    if isinstance(shape, Scalar):
        if not shape.accepts(value):
            yield invalid(path, f"must be {shape.expected}")
    elif isinstance(shape, ListOf):
        if not isinstance(value, list):
            yield invalid(path, "must be a list")
            return
        for index, item in enumerate(value):
            yield from check(item, shape.item, f"{path}[{index}]")
    elif not isinstance(value, dict) or not all(isinstance(key, str) for key in value):
        yield invalid(path, "must be a mapping with string keys")
    elif isinstance(shape, MapOf):
        yield from _check_map(value, shape, path)
    else:
        yield from _check_record(value, shape, f"{path}." if path else "")


def _check_map(value: dict[str, object], shape: MapOf, path: str) -> Problems:
    for key, item in value.items():
        if shape.key and not shape.key.accepts(key):
            yield invalid(f"{path}[{key}]", f"must have as its key {shape.key.expected}")
        yield from check(item, shape.value, f"{path}[{key}]")


def _check_record(value: dict[str, object], shape: Record, prefix: str) -> Problems:
    for name in shape.required:
        if value.get(name, "") in ("", []):
            yield invalid(prefix + name, "is required")
    for name, item in value.items():
        if name in shape.fields:
            yield from check(item, shape.fields[name], prefix + name)
        elif not shape.open:
            yield warning(
                prefix + name, f"is not a known field and has no effect{suggestion(name, list(shape.fields))}"
            )


def suggestion(name: str, known: list[str]) -> str:
    close = difflib.get_close_matches(name, known, n=1, cutoff=0.7)
    return f"; did you mean {close[0]}?" if close else ""
