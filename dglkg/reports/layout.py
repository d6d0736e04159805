"""Place the boxes of a graph in columns, from left to right, so that none covers another.

Nodes stand in the even columns and labels in the odd ones. A *route* is the boxes that one arrow passes,
one in each column from its left end to its right. It has an empty box wherever it only crosses a column.
"""

import unicodedata
from collections import defaultdict
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

LINE_HEIGHT = 1.25  # times the font size
MOST_LINES, MOST_CHARACTERS = 3, 40


@dataclass(eq=False)
class Box:
    """A node, an arrow's label, or, with no text, the room for an arrow to pass. Lengths are in pixels."""

    lines: list[str] = field(default_factory=list)
    title: str = ""  # the text in full, since `lines` may be cut short
    font_size: float = 0
    width: float = 0
    height: float = 4
    type: str = ""  # a node's type
    column: int = 0
    x: float = 0  # of its centre
    y: float = 0

    def baselines(self) -> list[tuple[str, float]]:
        """Each line, with the height at which it is written."""
        step = self.font_size * LINE_HEIGHT
        first = self.y - step * (len(self.lines) - 1) / 2 + 0.35 * self.font_size
        return [(line, first + step * row) for row, line in enumerate(self.lines)]


def text_box(text: str, font_size: float, max_ems: float, padding: float) -> Box:
    """A box that fits the text, wrapped to a width of `max_ems` times the font size."""
    lines = _wrap(text, max_ems)
    width = font_size * max(map(_ems, lines)) + 2 * padding
    return Box(lines, text, font_size, width, font_size * LINE_HEIGHT * len(lines) + 1.6 * padding)


def _wrap(text: str, max_ems: float) -> list[str]:
    """Break at spaces where there are any, and anywhere otherwise, as in Chinese or in a long id."""
    lines: list[str] = []
    rest = " ".join(text.split())
    while rest and len(lines) < MOST_LINES:
        fits = max(
            end for end in range(1, min(len(rest), MOST_CHARACTERS) + 1) if _ems(rest[:end]) <= max_ems
        )
        space = rest.rfind(" ", 0, fits + 1)
        end = space if fits < len(rest) and space > 0 else fits
        lines.append(rest[:end])
        rest = rest[end:].lstrip()
    if rest:
        lines[-1] = lines[-1][:-1] + "…"
    return lines or [" "]


def _ems(text: str) -> float:
    """A text's width in Helvetica, as a multiple of the font size. The estimate is on the wide side."""
    return sum(map(_character_ems, text))


def _character_ems(character: str) -> float:
    if unicodedata.east_asian_width(character) in "WF" or character in "MWmw@%…—":
        return 1
    if character in " fijlrtI.,:;'!()-":
        return 0.34
    return 0.74 if character.isupper() else 0.59


MARGIN, ROW_GAP, COLUMN_GAP, MOST_EXTRA_GAP = 6, 16, 22, 32  # pixels


class Span(NamedTuple):
    """The left and right of a column."""

    left: float
    right: float


def assign_columns(walks: list[list[Box]]) -> None:
    """Put each node to the right of those before it on a walk. The walks share both of their ends."""
    earlier: dict[Box, list[Box]] = defaultdict(list)
    for walk in walks:
        for before, after in pairwise(walk):
            earlier[after].append(before)
            try:
                TopologicalSorter(earlier).prepare()
            except CycleError:  # Two walks visit these in opposite orders, so this hop runs leftwards.
                earlier[after].pop()
                earlier[before].append(after)
    earlier[walks[0][-1]] = [node for walk in walks for node in walk[:-1]]
    for node in TopologicalSorter(earlier).static_order():
        node.column = max((before.column + 2 for before in earlier[node]), default=0)


def route_between(one: Box, other: Box, label: Box) -> list[Box]:
    """The route of an arrow between two nodes, with its label in an odd column near the middle."""
    left, right = sorted((one, other), key=lambda node: node.column)
    between = [Box(column=column) for column in range(left.column + 1, right.column)]
    middle = len(between) // 4 * 2
    label.column, between[middle] = between[middle].column, label
    return [left, *between, right]


def place(routes: list[list[Box]]) -> tuple[list[Span], float]:
    """Give every box its `x` and `y`. Returns each column's span, and the height of the whole."""
    boxes = list(dict.fromkeys(box for route in routes for box in route))
    columns: list[list[Box]] = [[] for _ in range(max(box.column for box in boxes) + 1)]
    for box in boxes:
        columns[box.column].append(box)
    _assign_heights(columns, routes)
    top = min(box.y - box.height / 2 for box in boxes) - MARGIN
    for box in boxes:
        box.y -= top
    return _assign_spans(columns, routes), max(box.y + box.height / 2 for box in boxes) + MARGIN


def _assign_heights(columns: list[list[Box]], routes: list[list[Box]]) -> None:
    """Pull each box level with its neighbours, which straightens arrows and undoes most crossings."""
    left: dict[Box, list[Box]] = defaultdict(list)
    right: dict[Box, list[Box]] = defaultdict(list)
    for route in routes:
        for before, after in pairwise(route):
            left[after].append(before)
            right[before].append(after)
    both = {box: left[box] + right[box] for column in columns for box in column}
    # In the last sweeps the boxes of a long route follow only each other, so it runs level, without steps.
    level = both | {box: route[1:-1] for route in routes if len(route) > 3 for box in route[1:-1]}
    sweeps = [(columns, left), (columns[::-1], right)] * 3 + [(columns, both)] * 3 + [(columns, level)] * 30
    for order, neighbours in sweeps:
        for column in order:
            for box in column:
                box.y = round(fmean(other.y for other in neighbours[box] or [box]), 3)
            _separate(column)


def _separate(column: list[Box]) -> None:
    """Move overlapping boxes apart, to half-way between pushing them all down and pushing them all up."""
    column.sort(key=lambda box: box.y)
    gaps = [(upper.height + lower.height) / 2 + ROW_GAP for upper, lower in pairwise(column)]
    down, up = [box.y for box in column], [box.y for box in column]
    for row, gap in enumerate(gaps):
        down[row + 1] = max(down[row + 1], down[row] + gap)
    for row, gap in reversed(list(enumerate(gaps))):
        up[row] = min(up[row], up[row + 1] - gap)
    for box, low, high in zip(column, down, up, strict=True):
        box.y = (low + high) / 2


def _assign_spans(columns: list[list[Box]], routes: list[list[Box]]) -> list[Span]:
    """Arrows bend only in the gaps between columns, so a gap is wider where they have far to climb."""
    climbs = [0.0] * len(columns)
    for route in routes:
        for before, after in pairwise(route):
            climbs[before.column] = max(climbs[before.column], abs(after.y - before.y))
    spans, left = [], float(MARGIN)
    for column, climb in zip(columns, climbs, strict=True):
        width = max(box.width for box in column)
        for box in column:
            box.x = left + width / 2
        spans.append(Span(left, left + width))
        left += width + COLUMN_GAP + min(climb / 2, MOST_EXTRA_GAP)
    return spans
