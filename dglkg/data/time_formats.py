"""The `strptime` format in which a date is written, from the shape of its text."""

import re
from datetime import UTC, datetime
from typing import NamedTuple

YEAR_1000 = -3e10  # in seconds. An earlier time is a misreading, such as of the year 24.
# What follows an offset only names its zone: `+0100 (Central European Time)`, `+01:00[Europe/Paris]`.
AFTER_OFFSET = r"(:\d\d[.,\d]* ?(?:[AP]M )?(?:GMT|UTC)?[+-]\d\d:?\d\d)(?:\[| \D).*"
# Hours ahead of UTC. CST and IST are left out, since each is in wide use for several zones.
_ZONES = {
    name: hours
    for hours, names in {
        -10: "HST", -9: "AKST", -8: "PST AKDT", -7: "PDT MST", -6: "MDT", -5: "CDT EST", -4: "EDT",
        0: "Z UT UTC GMT WET", 1: "BST CET WEST", 2: "CEST EET SAST", 3: "EEST MSK", 8: "HKT SGT AWST",
        9: "JST KST", 9.5: "ACST", 10: "AEST", 10.5: "ACDT", 11: "AEDT", 12: "NZST", 13: "NZDT",
    }.items()
    for name in names.split()
}  # fmt: skip
_NAMES = {
    "%B": "january february march april may june july august september october november december",
    "%A": "monday tuesday wednesday thursday friday saturday sunday",
    "%b": "jan feb mar apr may jun jul aug sep oct nov dec",
    "%a": "mon tue wed thu fri sat sun",
    "%bt": "sept",
    "%p": "am pm",
    "": "t at of st nd rd th uhr 年 月 日 년 월 일",  # these say nothing, and stay as they are
}
_WORDS = {word: code for code, words in _NAMES.items() for word in words.split()}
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


def iso_seconds(text: str) -> float:
    """Seconds since 1970 for a time in ISO 8601, which is in UTC unless it has a zone."""
    date = datetime.fromisoformat(text)
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()


def format_of(text: str) -> Format | None:
    """The format of a text, or None if it has a word or a number that no date has."""
    text, cuts = re.subn(AFTER_OFFSET, r"\1", text[:200])
    pattern, numbers, hours, at = "", list[int](), 0.0, 0
    while piece := _PIECE.match(text, at):
        found, at = piece[0], piece.end()
        if piece["clock"]:
            pattern += _clock(piece)
        elif piece["offset"] and ("%H" in pattern or (len(numbers) == 3 and found[0] == "+")):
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
        codes = {"nY": "%d %Y", "Yn": "%Y %d", "nn": "%d %y", "Y": "%Y"}
        return [tuple(codes[shape].split())] if shape in codes else []
    # With hyphens, 24-03-14 could as well start with its year.
    if shape == "nnY" or (shape == "nnn" and "{}-{}" not in pattern):
        year = "%Y" if shape == "nnY" else "%y"
        return [("%d", "%m", year), ("%m", "%d", year)]
    if shape == "8" and "%H" in pattern:
        return [("%Y%m%d",)]
    if shape == "Ynn":
        return [("%Y", "%m", "%d")]
    return [("%Y", "%m")] if pattern == "{}-{}" and shape == "Yn" else []
