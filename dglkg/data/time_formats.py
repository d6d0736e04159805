"""The `strptime` format in which a date is written, from the shape of its text."""

import re
from typing import NamedTuple

# What follows an offset only names its zone: `+0100 (Central European Time)`, `+01:00[Europe/Paris]`.
AFTER_OFFSET = r"(:\d\d[.,\d]* ?(?:[AP]M )?(?:GMT|UTC)?[+-]\d\d:?\d\d)(?:\[| \D).*"
# Hours ahead of UTC. CST and IST are left out, since each is in wide use for several zones.
_ZONES = {
    **{"Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "BST": 1, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2},
    **{"EEST": 3, "MSK": 3, "SAST": 2, "HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AWST": 8, "ACST": 9.5},
    **{"ACDT": 10.5, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "EST": -5, "EDT": -4, "CDT": -5},
    **{"MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10},
}
_MONTHS = "january february march april may june july august september october november december".split()
_DAYS = "monday tuesday wednesday thursday friday saturday sunday".split()
_WORDS = {
    **{
        word: "" for word in ("t", "at", "of", "st", "nd", "rd", "th", "uhr", *"年月日년월일")
    },  # they say nothing
    **{name: code for names, code in ((_MONTHS, "%B"), (_DAYS, "%A")) for name in names},
    **{name[:3]: code for names, code in ((_MONTHS, "%b"), (_DAYS, "%a")) for name in names},
    **{"sept": "%bt", "am": "%p", "pm": "%p"},
}
_PIECE = re.compile(
    r"""(?P<clock>(?<!\d)\d\d?(?::\d\d|(?=\s?[ap]m\b))(?P<seconds>:\d\d(?P<fraction>[.,]\d+)?)?|(?<=\dT)\d{6})
    |(?P<offset>[+-]\d\d(?::?\d\d)?(?![\d/.-]))|(?P<place>[a-z]+(?:/[a-z_-]+)+(?![/\d]))
    |(?P<number>\d+)|(?P<word>[^\W\d_]+)|.""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


class Format(NamedTuple):
    day_first: str
    month_first: str  # the same, unless the shape leaves the order open
    hours_ahead: float = 0  # of a zone that is named and has no offset
    is_cut: bool = False  # the text has words after its offset


def format_of(text: str) -> Format | None:
    """The format of a text, or None if it has a word or a number that no date has."""
    text, cuts = re.subn(AFTER_OFFSET, r"\1", text[:200])
    pattern, numbers, hours, at = "", [], 0.0, 0
    while piece := _PIECE.match(text, at):
        found, at = piece[0], piece.end()
        if piece["clock"]:
            pattern += _clock(piece)
        elif piece["offset"] and "%H" in pattern:
            pattern += "%z"
        elif piece["offset"]:  # before the clock, this is a hyphen and a number
            pattern, at = pattern + found[0], piece.start() + 1
        elif piece["place"]:
            pattern += "%Z"
        elif piece["number"]:
            pattern += "{}"
            numbers.append(len(found))
        elif found in _ZONES:
            pattern, hours = pattern + found, _ZONES[found]
        elif piece["word"] and found.lower() not in _WORDS or found in "{}%":
            return None
        else:
            pattern += _WORDS.get(found.lower()) or found
    if "%p" in pattern:
        pattern = pattern.replace("%H", "%I")
    orders = _orders(numbers, pattern)
    if not orders:
        return None
    day_first, month_first = (pattern.format(*order) for order in (orders[0], orders[-1]))
    return Format(day_first, month_first, 0 if "%z" in pattern else hours, bool(cuts))


def _clock(piece: re.Match[str]) -> str:
    if ":" not in piece[0]:
        return "%H%M%S" if len(piece[0]) == 6 else "%H"
    fraction = piece["fraction"] and piece["fraction"][0] + ("%f" if len(piece["fraction"]) < 8 else "%n")
    return ("%H:%M:%S" if piece["seconds"] else "%H:%M") + (fraction or "")


def _orders(digits: list[int], pattern: str) -> list[tuple[str, ...]]:
    """What the numbers of a date can be, given how many digits each has. The day comes first, if it can."""
    shape = "".join("n" if count < 3 else "Y" if count == 4 else str(count) for count in digits)
    if "%b" in pattern.lower():
        return {"nY": [("%d", "%Y")], "Yn": [("%Y", "%d")], "nn": [("%d", "%y")], "Y": [("%Y",)]}.get(
            shape, []
        )
    # With hyphens, 24-03-14 could as well start with its year.
    if shape == "nnY" or (shape == "nnn" and "{}-{}" not in pattern):
        year = "%Y" if shape == "nnY" else "%y"
        return [("%d", "%m", year), ("%m", "%d", year)]
    if shape == "8" and "%H" in pattern:
        return [("%Y%m%d",)]
    return (
        [("%Y", "%m", "%d")]
        if shape == "Ynn"
        else [("%Y", "%m")]
        if pattern == "{}-{}" and shape == "Yn"
        else []
    )
