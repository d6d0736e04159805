"""The geometry of several paths drawn as one graph, with the user on the left and the item on the right.

Nodes stand in the even columns and relation labels in the odd ones. An edge reserves a slot in every
column that it crosses and bends only between columns, so that nothing can cover anything else.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from statistics import fmean

from dglkg.explain.records import Reason
from dglkg.explain.sentences import relation_label

NAME_SIZE, LABEL_SIZE = 13, 11  # font sizes; every length here is in pixels
LINE_HEIGHT = 1.25
MARGIN, ROW_GAP, PORT_GAP, ARROW = 6, 16, 13, 9
ENTITY_COLOURS = 6  # as many as the style sheet has, after the user's and the item's


@dataclass(eq=False)
class Box:
    """A node, a relation's label, or, with no text, the room for an edge to pass. `x`, `y`: its centre."""

    lines: list[str] = field(default_factory=list)
    title: str = ""  # the text in full, where `lines` may be cut short
    font_size: float = LABEL_SIZE
    width: float = 0
    height: float = 4
    type: str = ""
    column: int = 0
    x: float = 0
    y: float = 0

    def baselines(self) -> list[tuple[str, float]]:
        step = self.font_size * LINE_HEIGHT
        first = self.y - step * (len(self.lines) - 1) / 2 + 0.35 * self.font_size
        return [(line, first + step * row) for row, line in enumerate(self.lines)]


@dataclass(frozen=True)
class Arrow:
    line: str  # SVG path data
    tip: str  # SVG polygon points
    width: float
    label: Box


@dataclass(frozen=True)
class Drawing:
    width: float
    height: float
    nodes: list[Box]  # the user first
    target: Box
    arrows: list[Arrow]
    colours: dict[str, str]  # a CSS class for each type


@dataclass(eq=False)
class _Edge:
    head: Box
    relation: str
    tail: Box
    weight: float = 0
    route: list[Box] = field(default_factory=list)  # a box a column, from left to right


def draw(paths: Sequence[Reason], *, show_users: bool = False) -> Drawing:
    """Lay out one or more paths that share their two ends."""
    walks = _merged_nodes(paths, show_users)
    nodes = list(dict.fromkeys(node for walk in walks for node in walk))
    _assign_columns(walks)
    edges = _merged_edges(paths, walks)
    for node in nodes:
        ports = max(sum(edge.route[side] is node for edge in edges) for side in (0, -1))
        node.height = max(node.height, PORT_GAP * ports + 6)

    columns: list[list[Box]] = [[] for _ in range(walks[0][-1].column + 1)]
    for box in dict.fromkeys(box for edge in edges for box in edge.route):
        columns[box.column].append(box)
    height = _assign_heights(columns, edges)
    spans = _assign_spans(columns, edges)

    heaviest = max(edge.weight for edge in edges) or 1
    arrows = [_arrow(edge, edges, spans, 1.2 + 3.3 * edge.weight / heaviest) for edge in edges]
    return Drawing(spans[-1][1] + MARGIN, height, nodes, walks[0][-1], arrows, _colours(nodes))


def _merged_nodes(paths: Sequence[Reason], show_users: bool) -> list[list[Box]]:
    """Each path as a list of boxes, with one box for each distinct node."""
    boxes: dict[tuple[str, str], Box] = {}
    for path in paths:
        for node_type, node, name in zip(path.types, path.nodes, path.names, strict=True):
            if (node_type, node) in boxes:
                continue
            if node_type == "user":
                name = "you" if not boxes else f"user {name}" if show_users else "someone"
            box = boxes[node_type, node] = _text_box(name, NAME_SIZE, ems=8.5, padding=9)
            box.type = node_type
    return [[boxes[key] for key in zip(path.types, path.nodes, strict=True)] for path in paths]


def _assign_columns(walks: list[list[Box]]) -> None:
    earlier: dict[Box, list[Box]] = defaultdict(list)
    for walk in walks:
        for before, after in pairwise(walk):
            earlier[after].append(before)
            try:
                TopologicalSorter(earlier).prepare()
            except CycleError:  # two paths visit these in opposite orders, so this hop runs leftwards
                earlier[after].pop()
                earlier[before].append(after)
    target = walks[0][-1]
    earlier[target] = [node for walk in walks for node in walk[:-1]]
    for node in TopologicalSorter(earlier).static_order():
        node.column = max((before.column + 2 for before in earlier[node]), default=0)


def _merged_edges(paths: Sequence[Reason], walks: list[list[Box]]) -> list[_Edge]:
    """One edge for each distinct triple, with the weight of all the paths that use it."""
    weights: dict[tuple[Box, str, Box], float] = defaultdict(float)
    for path, walk in zip(paths, walks, strict=True):
        for (this, following), relation, inverse in zip(
            pairwise(walk), path.relations, path.inverse, strict=True
        ):
            triple = (following, relation, this) if inverse else (this, relation, following)
            weights[triple] += path.weight if path.weight > 0 else 0
    return [_Edge(*triple, weight, _route(*triple)) for triple, weight in weights.items()]


def _route(head: Box, relation: str, tail: Box) -> list[Box]:
    left, right = sorted((head, tail), key=lambda node: node.column)
    between = [Box(column=column) for column in range(left.column + 1, right.column)]
    middle = len(between) // 4 * 2  # an even place is an odd column
    between[middle] = _text_box(relation_label(relation), LABEL_SIZE, ems=6.5, padding=3)
    between[middle].column = left.column + 1 + middle
    return [left, *between, right]


def _assign_heights(columns: list[list[Box]], edges: list[_Edge]) -> float:
    """Pull each box level with its neighbours, which straightens edges and undoes most crossings."""
    left: dict[Box, list[Box]] = defaultdict(list)
    right: dict[Box, list[Box]] = defaultdict(list)
    for edge in edges:
        for before, after in pairwise(edge.route):
            left[after].append(before)
            right[before].append(after)
    both = {box: left[box] + right[box] for column in columns for box in column}
    # Last, the slots of an edge follow each other alone, so that it runs level and not as a staircase.
    level = both | {box: edge.route[1:-1] for edge in edges if edge.route[3:] for box in edge.route[1:-1]}
    sweeps = [(columns, left), (columns[::-1], right)] * 3 + [(columns, both)] * 3 + [(columns, level)] * 30
    for order, neighbours in sweeps:
        for column in order:
            for box in column:
                box.y = round(fmean(other.y for other in neighbours[box] or [box]), 3)
            _spread(column)

    top = min(box.y - box.height / 2 for box in both) - MARGIN
    for box in both:
        box.y -= top
    return max(box.y + box.height / 2 for box in both) + MARGIN


def _spread(column: list[Box]) -> None:
    """Part the boxes of a column, half-way between pushing them all down and pushing them all up."""
    column.sort(key=lambda box: box.y)
    gaps = [(upper.height + lower.height) / 2 + ROW_GAP for upper, lower in pairwise(column)]
    down, up = [box.y for box in column], [box.y for box in column]
    for row, gap in enumerate(gaps):
        down[row + 1] = max(down[row + 1], down[row] + gap)
    for row, gap in reversed(list(enumerate(gaps))):
        up[row] = min(up[row], up[row + 1] - gap)
    for box, low, high in zip(column, down, up, strict=True):
        box.y = (low + high) / 2


def _assign_spans(columns: list[list[Box]], edges: list[_Edge]) -> list[tuple[float, float]]:
    """The left and right of each column. A gap widens with the climb of the edges that bend in it."""
    climbs = [0.0] * len(columns)
    for edge in edges:
        for before, after in pairwise(edge.route):
            climbs[before.column] = max(climbs[before.column], abs(after.y - before.y))
    spans, left = [], float(MARGIN)
    for column, climb in zip(columns, climbs, strict=True):
        width = max(box.width for box in column)
        for box in column:
            box.x = left + width / 2
        spans.append((left, left + width))
        left += width + 22 + min(climb / 2, 32)
    return spans


def _arrow(edge: _Edge, edges: list[_Edge], spans: list[tuple[float, float]], width: float) -> Arrow:
    first, *between, last = edge.route
    levels = [_port(edge, edges, 0, 1), *(box.y for box in between), _port(edge, edges, -1, -2)]
    start, end = first.x + first.width / 2, last.x - last.width / 2
    if edge.tail is last:
        point, level = end, levels[-1]
        base = end = end - ARROW
    else:
        point, level = start, levels[0]
        base = start = start + ARROW

    line = f"M{start:.1f},{levels[0]:.1f}"
    for box, (before, after) in zip(edge.route, pairwise(levels), strict=False):
        left, right = max(spans[box.column][1], start), min(spans[box.column + 1][0], end)
        middle = (left + right) / 2
        line += f" H{left:.1f} C{middle:.1f},{before:.1f} {middle:.1f},{after:.1f} {right:.1f},{after:.1f}"
    flare = 3.5 + width / 2
    tip = f"{point:.1f},{level:.1f} {base:.1f},{level - flare:.1f} {base:.1f},{level + flare:.1f}"
    return Arrow(f"{line} H{end:.1f}", tip, width, next(box for box in between if box.lines))


def _port(edge: _Edge, edges: list[_Edge], end: int, beside: int) -> float:
    """Where an edge meets the node at one `end` of its route: each has its own place, in order of height."""
    node = edge.route[end]
    sharing = [other for other in edges if other.route[end] is node]
    sharing.sort(key=lambda other: other.route[beside].y)
    return node.y + PORT_GAP * (sharing.index(edge) - (len(sharing) - 1) / 2)


def _colours(nodes: list[Box]) -> dict[str, str]:
    entities = sorted({node.type for node in nodes} - {"user", "item"})
    shades = {name: f"entity-{place % ENTITY_COLOURS}" for place, name in enumerate(entities)}
    return {"user": "user", "item": "item", **shades}


def _text_box(text: str, font_size: float, ems: float, padding: float) -> Box:
    lines = _wrap(text, ems)
    width = font_size * max(map(_ems, lines)) + 2 * padding
    return Box(lines, text, font_size, width, font_size * LINE_HEIGHT * len(lines) + 1.6 * padding)


def _wrap(text: str, ems: float, max_lines: int = 3) -> list[str]:
    """Break at spaces where there are any, and anywhere otherwise, as in Chinese or in a long id."""
    lines: list[str] = []
    rest = " ".join(text.split())
    while rest and len(lines) < max_lines:
        fits = max(end for end in range(1, min(len(rest), 40) + 1) if _ems(rest[:end]) <= ems)
        space = rest.rfind(" ", 0, fits + 1)
        end = space if fits < len(rest) and space > 0 else fits
        lines.append(rest[:end])
        rest = rest[end:].lstrip()
    if rest:
        lines[-1] = lines[-1][:-1] + "…"
    return lines or [" "]


def _ems(text: str) -> float:
    """About how wide a text is, erring wide: the reader's fonts cannot be measured from here."""
    return sum(map(_character_ems, text))


def _character_ems(character: str) -> float:
    if unicodedata.east_asian_width(character) in "WF" or character in "MWmw@%…—":
        return 1
    if character in " fijlrtI.,:;'!()-":
        return 0.34
    return 0.74 if character.isupper() else 0.59
