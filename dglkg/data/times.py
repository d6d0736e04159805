"""SQL that turns a table's times into seconds since 1970. A time with no zone is taken to be in UTC."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from dglkg.data.build import part_of
from dglkg.data.database import Database, literal, literals
from dglkg.data.kinds import UNUSED, column_option
from dglkg.data.read.cells import MISSING
from dglkg.data.read.table import Table
from dglkg.data.time_formats import AFTER_OFFSET, YEAR_1000, Format, format_of
from dglkg.errors import DglkgError, option

SAMPLE = 1_000  # cells whose formats are worked out at a time
DAY = 86_400
_NO_TIME = literals(["", *MISSING, "0000-00-00", "0000-00-00 00:00:00"])
# A failed cast is slow, so text that is plainly a date skips it.
_NUMBER = (
    """CASE WHEN NOT contains("timestamp", ':') THEN TRY_CAST(replace("timestamp", ',', '.') AS DOUBLE) END"""
)
_COMPACT_DIGITS = (8, 10, 12, 14, 17)  # 20240314, then with its hour, minute, second and thousandths
_SPREADSHEET_1970 = 25_569  # spreadsheets count days, and this is their number for the first of 1970


class Times(NamedTuple):
    seconds: str  # SQL for a row's seconds since 1970, which is NULL where it has no time
    date_format: str | None  # the one that settled whether the day or the month comes first, if any did


def read_times(
    database: Database, table: Table, date_format: str | None, earlier_format: str | None
) -> Times:
    """The times of a table. `earlier_format` is that of earlier tables, and settles only unclear dates."""
    dates = _Texts(database, table, "timestamp", '"timestamp"', date_format)
    # A format of digits alone says what the numbers mean.
    is_for_digits = date_format and re.fullmatch(r"(%-?[YymdHMSjfg])+", date_format)
    numbers, has_texts = (None, True) if is_for_digits else _numbers(database, table)
    seconds, settling = numbers or "NULL::DOUBLE", date_format or earlier_format
    if has_texts:
        dates.find_formats(f"({numbers}) IS NULL" if numbers else "true")
        texts, settling = dates.settle_order(settling)
        seconds = f"coalesce({numbers}, {texts})" if numbers else texts
    if table.has("clock"):
        clocks = _Texts(database, table, "clock", "'1970-01-01 ' || clock", None)
        clocks.find_formats("true")
        seconds = f"{seconds} + coalesce({clocks.seconds(day_first=True)}, 0)"
    return Times(f"({seconds})", settling)


class _Numbers(NamedTuple):
    """Describes a column's numbers that have so many digits."""

    digits: int
    size: int
    least: float
    greatest: float
    has_fractions: bool
    n_compact: int  # those that can be read as 20240314 can
    end_in_years: bool  # as 14032024 does


def _numbers(database: Database, table: Table) -> tuple[str | None, bool]:
    """SQL for the times that are numbers, if any are, and whether it leaves some cells unread.

    Numbers with as many digits mean the same, so one pass over the table settles them all.
    """
    compact = " ".join(f"WHEN {digits} THEN {_compact('n', digits)}" for digits in _COMPACT_DIGITS)
    found = database.rows(f"""
        SELECT {_digits("n")} AS digits, count(*), min(n), max(n), bool_or(n != floor(n)),
            count(CASE WHEN n / 10 ** (digits - 2) BETWEEN 19 AND 21 THEN CASE digits {compact} END END),
            bool_and(n < 31130000 AND n % 10000 BETWEEN 1990 AND 2040)
        FROM (SELECT {_NUMBER} AS n FROM {table.view} WHERE "timestamp" NOT IN {_NO_TIME}) GROUP BY digits""")
    groups = [_Numbers(*group) for group in found if group[0] is not None]
    has_texts = leaves_some = len(groups) < len(found)
    is_dated = any("date" in part.heading("timestamp").lower() for part in table.parts)
    cases = {}
    for group in groups:
        digits = group.digits
        are_days = _SPREADSHEET_1970 <= group.least <= group.greatest < 3 * _SPREADSHEET_1970
        if 2 * group.n_compact > group.size:
            cases[digits] = _compact(_NUMBER, digits)
            leaves_some |= group.n_compact < group.size
        elif digits >= 9:
            # Seconds since 1970 reach 12 digits in the year 5138, so those are thousandths or less.
            cases[digits] = f"{_NUMBER} / {1000 ** min((digits - 9) // 3, 3)}"
        elif are_days and (has_texts or (len(groups) == 1 and (is_dated or group.has_fractions))):
            cases[digits] = f"round(({_NUMBER} - {_SPREADSHEET_1970}) * {DAY}, 3)"
        elif has_texts or (digits > 6 and group.size > 1 and group.end_in_years):
            leaves_some = True
        else:  # places in an order, such as 1, 2, 3
            cases[digits] = _NUMBER
    whens = " ".join(f"WHEN {digits} THEN {seconds}" for digits, seconds in sorted(cases.items()))
    if len(set(cases.values())) == 1 and not leaves_some:
        return f"CASE WHEN isfinite({_NUMBER}) THEN {min(cases.values())} END", False
    return f"CASE {_digits(_NUMBER)} {whens} END" if cases else None, leaves_some


def _digits(number: str) -> str:
    """SQL for how many digits a number has before its point, which is NULL unless it is finite."""
    return f"strlen(TRY_CAST(floor(abs({number})) AS UBIGINT)::VARCHAR)"


def _compact(number: str, digits: int) -> str:
    whole = f"TRY_CAST(floor({number} * 1e{14 - digits}) AS BIGINT)"
    return f"epoch(try_strptime({whole}::VARCHAR, '%Y%m%d%H%M%S'))"


class _Texts:
    """The times that a column writes as text, in however many formats."""

    def __init__(self, database: Database, table: Table, role: str, text: str, given: str | None) -> None:
        self.database, self.table, self.role, self.text, self.given = database, table, role, text, given
        # DuckDB would take a zone's short name, such as BST, for one of its own choosing.
        self.formats = [Format(given, given)] if given and "%Z" not in given else []
        self.order = _is_day_first(given)
        self.advice = f"give the format with {option('date_format')}, such as %d/%m/%Y or %m/%d/%Y"
        self._check_given()

    def seconds(self, day_first: bool) -> str:
        """SQL for the seconds that the first fitting format gives."""
        each = []
        for form in self.formats:
            pattern = form.day_first if day_first else form.month_first
            text = self.text
            if form.is_cut:
                text = f"regexp_replace({text}, {literal(AFTER_OFFSET)}, '\\1')"
            each.append(f"epoch(try_strptime({text}, {literal(pattern)})) - {form.hours_ahead * 3600}")
        return f"coalesce({', '.join(each)})" if each else "NULL::DOUBLE"

    def find_formats(self, condition: str) -> None:
        """Add the formats of a sample of the unread cells that meet a condition, until none is left."""
        while True:
            orders = [self.order] if self.order is not None else [True, False][: 1 + bool(self._open())]
            unread = self.database.rows(f"""
                SELECT row, {self.text}, "{self.role}" FROM {self.table.view}
                WHERE "{self.role}" NOT IN {_NO_TIME} AND {condition}
                AND coalesce({", ".join(map(self.seconds, orders))}, -1e99) < {YEAR_1000} LIMIT {SAMPLE}""")
            if not unread:
                return
            found = Counter(format_of(text) for _, text, _ in unread)
            new = [form for form, _ in found.most_common() if form and form not in self.formats]
            if not new:
                # A word is a likelier mistake than the numbers around it.
                row, _, cell = min(unread, key=lambda each: not re.search("[a-zA-Z]", each[2]))
                raise self._refusal(row, cell, self._fault(cell))
            # A year of two digits is tried first, since %Y would read it too.
            self.formats = sorted(self.formats + new, key=lambda form: "%y" not in form.day_first)

    def settle_order(self, earlier: str | None) -> tuple[str, str | None]:
        """SQL for the seconds, and the format that says whether the day or the month comes first.

        Each part settles that by its own dates. One that cannot follows the others, or else `earlier`.
        """
        if self.order is not None or not (either := self._open()):
            return self.seconds(bool(self.order)), earlier
        by_day, by_month = self.seconds(True), self.seconds(False)
        part = part_of(self.table)
        parts = self.database.rows(f"""
            SELECT part, min(row) FILTER (d IS NOT NULL AND m IS NULL),
                min(row) FILTER (m IS NOT NULL AND d IS NULL), min(row) FILTER (d != m)
            FROM (SELECT row, {part} AS part, {by_day} AS d, {by_month} AS m FROM {self.table.view})
            GROUP BY part ORDER BY part""")
        orders = {}
        for number, day_row, month_row, _ in parts:
            if day_row is not None and month_row is not None:
                first, second = sorted((day_row, month_row))
                fault = f"has its day and month in another order than {self.table.where(first)}; correct one"
                raise self._refusal(second, None, fault)
            if day_row is not None or month_row is not None:
                orders[number] = day_row is not None
        shown = set(orders.values())
        usual = _is_day_first(earlier) if len(shown) != 1 else min(shown)
        for number, _, _, unclear_row in parts:
            if number not in orders and unclear_row is not None and (usual is None or len(shown) > 1):
                raise self._refusal(unclear_row, None, f"could be day-first or month-first; {self.advice}")
        if len(shown) > 1:
            day_first = [number for number in orders if orders[number]]
            return f"CASE WHEN {part} IN {day_first} THEN {by_day} ELSE {by_month} END", None
        if shown:
            earlier = either[0].day_first if usual else either[0].month_first
        return self.seconds(bool(usual)), earlier

    def _fault(self, cell: str) -> str:
        for zone in re.findall(r"\b[A-Z]{3,4}\b", cell):
            if not format_of(cell) and format_of(cell.replace(zone, "UTC")):
                return f"has the unclear zone {zone}; write its offset instead, such as -06:00"
        leave_out = column_option(self.role, UNUSED)
        return (
            f"cannot be read as a date; correct it, leave the column out with {leave_out}, or {self.advice}"
        )

    def _open(self) -> Sequence[Format]:
        return [form for form in self.formats if form.day_first != form.month_first]

    def _check_given(self) -> None:
        import duckdb

        try:
            if self.given:
                self.database.run(f"SELECT try_strptime('', {literal(self.given)})")
        except (duckdb.InvalidInputException, duckdb.NotImplementedException):
            raise DglkgError(
                f"{option('date_format', self.given)} is wrong; give one such as %d/%m/%Y"
            ) from None

    def _refusal(self, row: int, cell: str | None, fault: str) -> DglkgError:
        cell = cell or self.database.value(f'SELECT "{self.role}" FROM {self.table.view} WHERE row = {row}')
        return DglkgError(f"{self.table.where(row)}: the {self.role} {cell[:60]!r} {fault}")


def _is_day_first(date_format: str | None) -> bool | None:
    """What a format says about dates that end in their year."""
    order = re.findall(r"%-?([dmYy])", date_format or "")[:2]
    return {"dm": True, "md": False}.get("".join(order))
