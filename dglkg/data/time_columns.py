"""Find the column that says when each event happened, by the words of its heading and by its cells."""

import re
from collections.abc import Sequence

from dglkg.data.time_formats import format_of

_TIME = re.compile(
    r"date|time|stamp|datum|zeit|fecha|\b(ts|t|dt|dat|data|day|at|on|when|epoch|unix|utc)\b|ed$"
)
# The first are surely the event's own time, and the second only where the table has no other.
_OWN = re.compile(
    r"event|order|invoice|purchas|bought|trans|sale|creat|start|rat(ed|ing)|review|view|click|watch|play|stamp"
)
_LATER = re.compile(
    r"ship|deliver|dispatch|fulfil|updat|modif|cancel|return|refund|paid|\b(end|last|clos|load|export|ingest)"
)
_NEVER = re.compile(
    r"birth|geburt|durat|spent|releas|publi|premier|launch|expir|regist|sign ?up|estimat|zone"
    r"|\b(dob|born|join|since|first|due|valid)"
    r"|\b(account|customer|user|member|product|item) (creat|add|updat)"
)
# Digits alone: 20240314 and longer, or seconds since 1970, or thousandths or less, from 1989 on.
_DIGITS = re.compile(r"(19|20)\d\d[01]\d[0-3]\d(\d\d){0,3}(\.0)?|([6-9]|1\d|2[01])\d{8}(\d{3}){0,3}(\.\d+)?")
_DAY_NUMBER = re.compile(r"[2-6]\d{4}([.,]\d+)?")  # a spreadsheet's
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)?(\s?[a-z]{1,4})?( ?[+-][\d:]+)?", re.IGNORECASE)


def time_columns(
    header: Sequence[str],
    sample: Sequence[Sequence[str]],
    free: Sequence[int],
    usual: int | None,
    is_named: bool,
) -> dict[str, int]:
    """The places of the `timestamp` and, if that is only a date, of the `clock` that goes with it.

    `usual` is the column that was named or has a usual heading. Unless it was named, it gives way to one of
    the `free` columns if only that one holds dates.
    """
    words = {place: _words(header[place]) for place in range(len(header)) if place in free or place == usual}
    timely = [place for place, text in words.items() if _TIME.search(text) and not _NEVER.search(text)]
    dates = [place for place in timely if are_times(sample[place], "date" in words[place])]

    def rank(place: int) -> tuple[bool, bool, int, int]:
        """The event's own time comes first, then the fullest column, then the most precise."""
        text, cells = words[place], sample[place]
        gaps = 10 * cells.count("") // len(cells)
        return bool(_LATER.search(text)), not _OWN.search(text), gaps, -(max(map(len, cells)) > 10)

    clocks = [at for at in timely if _most([bool(_CLOCK.fullmatch(cell)) for cell in sample[at] if cell])]
    found = usual
    if usual is None or not (is_named or are_times(sample[usual], True)):
        found = min(dates, key=rank, default=None if usual in clocks else usual)
    if found is None:
        return {}
    # Order Time goes with Order Date, and Time with any date, but Delivery Time does not.
    own = {*words[found].split(), "time", "of", "day", "local", "utc", "uhrzeit", "zeit"}
    clocks = [place for place in clocks if place != found and own >= set(words[place].split())]
    has_clock = any(re.search(r"[1-9]\d?:\d|:\d?[1-9]|\d{9}", cell) for cell in sample[found])
    return {"timestamp": found} | ({"clock": clocks[0]} if clocks and not has_clock else {})


def are_times(cells: Sequence[str], may_count_days: bool = False) -> bool:
    """Whether most of a column's first cells are moments of the calendar."""
    filled = [cell for cell in cells if re.search(r"\d", cell)][:100]
    is_number = [_DIGITS, _DAY_NUMBER] if may_count_days else [_DIGITS]
    return _most(
        [any(form.fullmatch(cell) for form in is_number) or bool(format_of(cell)) for cell in filled]
    )


def _most(answers: Sequence[bool]) -> bool:
    return 2 * sum(answers) > len(answers)


def _words(heading: str) -> str:
    """A heading's words in lower case, so `InvoiceDate` and `invoice_date` are both `invoice date`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading.partition(":")[0])
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))
