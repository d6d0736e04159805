"""Where the points and ticks of a learning curve go. The report's template draws them as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

# Lengths are in pixels, and y grows downwards.
WIDTH, HEIGHT = 340, 190
LEFT, RIGHT, TOP, BOTTOM = 56, 330, 18, 154  # the plot's edges
MOST_DOTS = 30  # A curve with more points is drawn without dots, which would run together.
LOSSES = {"loss": "Training loss", "graph_loss": "Graph loss"}


@dataclass(frozen=True)
class Chart:
    title: str
    points: list[tuple[float, float]]  # x and y
    x_ticks: list[tuple[float, str]]  # each tick's place and text
    y_ticks: list[tuple[float, str]]
    best_x: float | None  # of the marker for the best epoch
    best_y: float | None  # None where nothing was measured in the best epoch
    best_value: float | None


def learning_curves(history: Sequence[Mapping[str, Any]], best_epoch: int) -> list[Chart]:
    """A chart for each loss and each validation metric that has a finite value."""
    metrics = {key: f"Validation {key}" for row in history for key in row if "@" in key}
    epochs = [row["epoch"] for row in history]
    charts = []
    for key, title in (LOSSES | metrics).items():
        values = {
            row["epoch"]: row[key] for row in history if row.get(key) is not None and math.isfinite(row[key])
        }
        if values:
            charts.append(_chart(title, values, min(epochs), max(epochs), best_epoch))
    return charts


def _chart(title: str, values: dict[int, float], first: int, last: int, best_epoch: int) -> Chart:
    """The chart of `values` by epoch, on an axis from epoch `first` to epoch `last`."""
    low, high = min(values.values()), max(values.values())
    if math.isclose(low, high, rel_tol=1e-4, abs_tol=1e-12):
        room = abs(low) / 10 or 1  # A flat curve still needs an axis of some height.
        low, high = low - room, high + room
    step = _round_step((high - low) / 4)
    levels = [step * count for count in range(math.floor(low / step), math.ceil(high / step) + 1)]
    epochs_per_tick = int(_round_step(max((last - first) / 6, 1)))

    def x(epoch: int) -> float:
        return _scale(epoch, first, last, LEFT + 8, RIGHT - 8)

    def y(value: float) -> float:
        return _scale(value, levels[0], levels[-1], BOTTOM, TOP)

    best = values.get(best_epoch)
    return Chart(
        title,
        points=[(x(epoch), y(value)) for epoch, value in sorted(values.items())],
        x_ticks=[(x(epoch), str(epoch)) for epoch in range(first, last + 1) if epoch % epochs_per_tick == 0],
        y_ticks=[(y(level), _tick(level, step)) for level in levels],
        best_x=x(best_epoch) if first <= best_epoch <= last else None,
        best_y=None if best is None else y(best),
        best_value=best,
    )


def _scale(value: float, low: float, high: float, start: float, end: float) -> float:
    """Map a value between `low` and `high` to a place between `start` and `end`."""
    share = (value - low) / (high - low) if high > low else 0.5
    return round(start + share * (end - start), 1)


def _round_step(least: float) -> float:
    """The smallest of 1, 2 or 5 times a power of ten that is at least `least`."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= least)


def _tick(level: float, step: float) -> str:
    """A tick's text, with as many decimals as the step needs, or an exponent if that would not fit."""
    fixed = f"{level:.{max(0, -math.floor(math.log10(step)))}f}"
    return fixed if len(fixed) <= 7 else f"{level:.2g}"
