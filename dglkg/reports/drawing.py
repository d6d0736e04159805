"""Several reasons drawn as one graph, with the user on the left and the item on the right."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from dglkg.explain.records import Reason
from dglkg.reports.layout import MARGIN, Box, Span, assign_columns, place, route_between, text_box

# Lengths are in pixels.
NAME_SIZE, LABEL_SIZE = 13, 11
PORT_GAP = 13  # between the places where two arrows meet one side of a node
TIP_LENGTH = 9
BOLD_WIDTH = 1.08  # The recommended item's name is bold, and so this much wider.
THINNEST, THICKEST = 1.2, 4.5
ENTITY_COLOURS = 6  # as many as the style sheet has, after the user's and the item's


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
    target: Box  # the recommended item
    arrows: list[Arrow]
    colours: dict[str, str]  # a CSS class for each type of node


@dataclass(eq=False)
class _Edge:
    """One triple, which one or more of the reasons use."""

    tail: Box  # the node that its arrow points at
    label: Box
    route: list[Box]
    share: float  # of all the reasons that use it


def draw(reasons: Sequence[Reason]) -> Drawing:
    """Lay out one or more reasons for the same user and item."""
    walks = _walks(reasons)
    nodes = list(dict.fromkeys(node for walk in walks for node in walk))
    walks[0][-1].width *= BOLD_WIDTH
    assign_columns(walks)
    edges = _edges(reasons, walks)
    for node in nodes:
        ports = max(sum(edge.route[side] is node for edge in edges) for side in (0, -1))
        node.height = max(node.height, PORT_GAP * ports + 6)
    spans, height = place([edge.route for edge in edges])

    largest = max(edge.share for edge in edges) or 1
    widths = [THINNEST + (THICKEST - THINNEST) * edge.share / largest for edge in edges]
    arrows = [_arrow(edge, edges, spans, width) for edge, width in zip(edges, widths, strict=True)]
    return Drawing(spans[-1].right + MARGIN, height, nodes, walks[0][-1], arrows, _colours(nodes))


def _walks(reasons: Sequence[Reason]) -> list[list[Box]]:
    """Each reason as a list of boxes. Reasons that pass through the same node share its box."""
    boxes: dict[Hashable, Box] = {}
    walks = []
    for number, reason in enumerate(reasons):
        walk = []
        nodes = zip(reason.types, reason.nodes, reason.captions, strict=True)
        for step, (node_type, node, caption) in enumerate(nodes):
            # The other people of one reason are not those of another, even if their captions are the same.
            key = (number, step) if node_type == "user" and step > 0 else (node_type, node)
            if key not in boxes:
                boxes[key] = text_box(caption, NAME_SIZE, max_ems=8.5, padding=9)
                boxes[key].type = node_type
            walk.append(boxes[key])
        walks.append(walk)
    return walks


def _edges(reasons: Sequence[Reason], walks: list[list[Box]]) -> list[_Edge]:
    shares: dict[tuple[Box, str, Box], float] = defaultdict(float)
    for reason, walk in zip(reasons, walks, strict=True):
        hops = zip(pairwise(walk), reason.labels, reason.inverse, strict=True)
        for (this, following), words, inverse in hops:
            shares[(following, words, this) if inverse else (this, words, following)] += reason.share
    edges = []
    for (head, words, tail), share in shares.items():
        label = text_box(words, LABEL_SIZE, max_ems=6.5, padding=3)
        edges.append(_Edge(tail, label, route_between(head, tail, label), share))
    return edges


def _arrow(edge: _Edge, edges: list[_Edge], spans: list[Span], width: float) -> Arrow:
    """The line runs level through each column, curves in each gap, and stops where its tip begins."""
    first, *between, last = edge.route
    levels = [_port(edge, edges, 0, 1), *(box.y for box in between), _port(edge, edges, -1, -2)]
    start, end = first.x + first.width / 2, last.x - last.width / 2
    if edge.tail is last:
        tip_x, tip_y = end, levels[-1]
        base_x = end = end - TIP_LENGTH
    else:
        tip_x, tip_y = start, levels[0]
        base_x = start = start + TIP_LENGTH

    line = f"M{start:.1f},{levels[0]:.1f}"
    for box, (before, after) in zip(edge.route, pairwise(levels), strict=False):
        left, right = max(spans[box.column].right, start), min(spans[box.column + 1].left, end)
        middle = (left + right) / 2
        line += f" H{left:.1f} C{middle:.1f},{before:.1f} {middle:.1f},{after:.1f} {right:.1f},{after:.1f}"
    flare = 3.5 + width / 2
    tip = f"{tip_x:.1f},{tip_y:.1f} {base_x:.1f},{tip_y - flare:.1f} {base_x:.1f},{tip_y + flare:.1f}"
    return Arrow(f"{line} H{end:.1f}", tip, width, edge.label)


def _port(edge: _Edge, edges: list[_Edge], end: int, next_to_end: int) -> float:
    """The height at which an edge meets the node at one end of its route.

    The edges that meet there are ordered by where they come from, so that they do not cross.
    """
    node = edge.route[end]
    meeting = [other for other in edges if other.route[end] is node]
    meeting.sort(key=lambda other: other.route[next_to_end].y)
    return node.y + PORT_GAP * (meeting.index(edge) - (len(meeting) - 1) / 2)


def _colours(nodes: list[Box]) -> dict[str, str]:
    entities = sorted({node.type for node in nodes} - {"user", "item"})
    shades = {name: f"entity-{number % ENTITY_COLOURS}" for number, name in enumerate(entities)}
    return {"user": "user", "item": "item", **shades}
