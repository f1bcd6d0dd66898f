"""Kubernetes resource quantities, such as `500m` and `1Gi`, in exact arithmetic."""

import math
import re
from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache

_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
# Lengths are bounded so that no input can ask for an enormous number.
_QUANTITY = re.compile(
    r"([+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40}))(?:([KMGTPE]i)|[eE]([+-]?[0-9]{1,2})|([numkMGTPE]?))"
)


def parse(value: object) -> Fraction | None:
    """The amount in a quantity, which JSON may hold as a string or a number. None if it is not one."""
    if isinstance(value, int) and abs(value) >= 10**40:
        return None
    if not isinstance(value, str | int | float) or not (match := _QUANTITY.fullmatch(str(value).strip())):
        return None
    return _amount(*match.groups())


@lru_cache(maxsize=1024)
def _amount(number: str, binary: str | None, exponent: str | None, decimal: str) -> Fraction:
    if binary:
        return Fraction(number) * (1 << _BINARY[binary])
    return Fraction(number) * Fraction(10) ** (int(exponent) if exponent else _DECIMAL[decimal])


def render(amount: Fraction, *, binary: bool = False) -> str:
    """The canonical form: a whole number with the largest suffix that loses nothing."""
    if amount == 0:
        return "0"
    if binary and amount.denominator == 1 and abs(amount) >= 1024:
        for suffix, power in reversed(_BINARY.items()):
            if amount % (1 << power) == 0:
                return f"{amount // (1 << power)}{suffix}"
        return str(amount)
    nanos = math.ceil(amount * 10**9)
    suffix, power = next(pair for pair in reversed(_DECIMAL.items()) if nanos % 10 ** (pair[1] + 9) == 0)
    return f"{nanos // 10 ** (power + 9)}{suffix}"


def total(terms: Iterable[tuple[object, int]]) -> str:
    """The sum of (quantity, count) pairs. As in Kubernetes, the first term decides between `G` and `Gi`."""
    amount, binary = Fraction(0), False
    for quantity, count in terms:
        if amount == 0:
            binary = isinstance(quantity, str) and quantity.endswith("i")
        amount += (parse(quantity) or 0) * count
    return render(amount, binary=binary)
