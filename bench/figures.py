"""Collects measurements, and prints their medians and ratios."""

import math
import sys
from collections import defaultdict
from statistics import median

OURS = "rayledger"


def percentile(values: list[float], share: float) -> float:
    """By nearest rank, so it is always a value that was measured."""
    return sorted(values)[math.ceil(share * len(values)) - 1]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{value:.3g}"


class Figures:
    def __init__(self) -> None:
        self._values: defaultdict[tuple[str, int], defaultdict[str, list[float]]] = defaultdict(
            lambda: defaultdict(list)
        )

    def add(self, who: str, size: int, values: dict[str, float]) -> None:
        """One run's figures, by name. `size` is 0 for work that has none."""
        for name, value in values.items():
            self._values[name, size][who].append(value)
        said = "; ".join(f"{name}: {number(value)}" for name, value in values.items())
        print(f"  {who}{f', {size:,}' if size else ''}: {said}", file=sys.stderr, flush=True)

    def table(self) -> str:
        """Markdown. A cell has the median, and in brackets the lowest and the highest run."""
        columns = sorted({who for runs in self._values.values() for who in runs}, key=lambda who: (who != OURS, who))
        lines = [["Figure", "Size", *columns, "Ratios"], ["---"] * (len(columns) + 3)]
        for name, size in sorted(self._values, key=lambda key: -key[1]):
            cells = (_cell(self._values[name, size].get(who)) for who in columns)
            lines.append([name, f"{size:,}" if size else "", *cells, ", ".join(self._ratios(name, size))])
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def _ratios(self, name: str, size: int) -> list[str]:
        runs = self._values[name, size]
        others = {who: values for who, values in runs.items() if who != OURS}
        for (other, smaller), values in self._values.items():
            if other == name and 0 < smaller < size and OURS in values:
                others[f"size {smaller:,}"] = values[OURS]
        bases = {who: median(values) for who, values in others.items() if OURS in runs}
        return [f"{median(runs[OURS]) / base:.2f} of {who}" for who, base in bases.items() if base]


def _cell(values: list[float] | None) -> str:
    if not values:
        return ""
    spread = f" ({number(min(values))} to {number(max(values))})" if min(values) != max(values) else ""
    return number(median(values)) + spread
