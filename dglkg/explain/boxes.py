"""Boxes of text for a drawing. A page has no script to measure text with, so widths are estimated."""

import unicodedata
from dataclasses import dataclass, field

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
