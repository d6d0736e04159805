"""SQL that turns the text of ratings, labels, weights and times into numbers."""

import warnings
from typing import NamedTuple, NoReturn

from pandas.tseries.api import guess_datetime_format

from dglkg.data.database import Database, literal, literals
from dglkg.data.read.cells import MISSING
from dglkg.data.read.table import Table
from dglkg.errors import DglkgError, option

YES, NO = ("true", "yes", "y"), ("false", "no", "n")
_NO_NUMBER = literals({"", *map(str.lower, MISSING)})
_ISO = "ISO8601"
# Seconds since 1970 pass this in the year 5138, so larger times are in thousandths, millionths or less.
_LARGEST_SECONDS = 1e11
_SPREADSHEET_1970 = 25_569  # spreadsheets count days, and this is their number for the first of 1970


def number(role: str) -> str:
    """A column's number, or NULL. A decimal comma is allowed, and yes and no are 1 and 0."""
    return f"""coalesce({_plain_number(role)},
        CASE WHEN lower("{role}") IN {literals(YES)} THEN 1 WHEN lower("{role}") IN {literals(NO)}
        THEN 0 END)"""


def check_numbers(database: Database, table: Table, role: str) -> None:
    """Refuse text that is neither a number nor a marker for no value, and commas that are unclear."""
    no_number = f'{number(role)} IS NULL AND lower("{role}") NOT IN {_NO_NUMBER}'
    if found := _first(database, table, role, no_number):
        _refuse(table, role, found, f"is not a number; correct it, or rename a column that holds no {role}s")
    unclear = f"""contains("{role}", ',') AND regexp_full_match("{role}", '[+-]?[1-9]\\d{{0,2}},\\d{{3}}')"""
    if found := _first(database, table, role, unclear):
        _refuse(table, role, found, "could have a decimal or a thousands comma; write it without the comma")
    if _first(database, table, role, f"""contains("{role}", ',')"""):
        grouped = f"""regexp_full_match("{role}", '[+-]?[1-9]\\d{{0,2}}[.]\\d{{3}}')"""
        if found := _first(database, table, role, grouped):
            _refuse(table, role, found, "has a point where others have a decimal comma; write it without")


class Times(NamedTuple):
    seconds: str  # SQL for a row's seconds since 1970, which is NULL where it has no time
    date_format: str | None  # the one that settled whether the day or the month comes first, if any did


def read_times(
    database: Database, table: Table, date_format: str | None, earlier_format: str | None
) -> Times:
    """The times of a table. `earlier_format` is that of earlier tables, and settles unclear dates."""
    return Times(seconds(database, table, date_format, """coalesce("timestamp", '') != ''"""), None)


def seconds(database: Database, table: Table, date_format: str | None, counting: str) -> str:
    """The timestamp column as seconds since 1970. Each row that meets `counting` must have a clear time."""

    def first_wrong(condition: str) -> tuple[int, str] | None:
        return _first(database, table, "timestamp", f"{counting} AND {condition}")

    if found := first_wrong("""coalesce("timestamp", '') = ''"""):
        _refuse(table, "timestamp", found, "is empty; fill or remove the row")
    numeric = _plain_number("timestamp")
    [(rows, numbers, least, greatest)] = database.rows(
        f"SELECT count(*), count(t), min(t), max(t) FROM (SELECT {numeric} AS t FROM {table.view} WHERE "
        f"{counting})"
    )
    if not rows:
        return "NULL"
    if date_format is None and numbers >= rows / 2:
        if numbers < rows and (found := first_wrong(f"{numeric} IS NULL")):
            _refuse(table, "timestamp", found, "is not a number as the others are; correct it")
        if 19000101 <= least <= greatest <= 21000101 and not first_wrong(f"{_date('%Y%m%d')} IS NULL"):
            return _date("%Y%m%d")
        is_date = "date" in table.parts[0].heading("timestamp").lower()
        if is_date and _SPREADSHEET_1970 <= least <= greatest < 3 * _SPREADSHEET_1970:
            return f"({numeric} - {_SPREADSHEET_1970}) * 86400"
        per_second = next((unit for unit in (1, 10**3, 10**6) if greatest / unit < _LARGEST_SECONDS), 10**9)
        return f"{numeric} / {per_second}"

    if date_format:
        _check_format(database, date_format)
        formats = [date_format]
    else:
        formats = _likely_formats(
            database.value(f'SELECT "timestamp" FROM {table.view} WHERE {counting} LIMIT 1')
        )
    wrong = {each: first_wrong(f"{_date(each)} IS NULL") for each in formats}
    fitting = [each for each in formats if wrong[each] is None]
    remedy = f"give the format with {option('date_format')}, such as %d/%m/%Y or %m/%d/%Y"
    if not fitting:
        furthest = max(filter(None, wrong.values()))
        _refuse(table, "timestamp", furthest, f"cannot be read as a date; correct it, or {remedy}")
    if _ISO not in fitting and (found := first_wrong(f"{_date(fitting[0])} != {_date(fitting[-1])}")):
        _refuse(table, "timestamp", found, f"could be day-first or month-first; {remedy}")
    return _date(fitting[0])


def _plain_number(role: str) -> str:
    value = f"""TRY_CAST(replace("{role}", ',', '.') AS DOUBLE)"""
    return f"CASE WHEN isfinite({value}) THEN {value} END"


def _date(date_format: str) -> str:
    if date_format != _ISO:
        return f'epoch(try_strptime("timestamp", {literal(date_format)}))'
    # DuckDB would take 01-02-03 for a day in the year 1, and wants seconds before a time zone.
    with_seconds = """regexp_replace("timestamp", '([T ]\\d\\d:\\d\\d)([Z+-])', '\\1:00\\2')"""
    return f"""CASE WHEN regexp_matches("timestamp", '^\\d{{4}}\\D') THEN epoch(coalesce(
        TRY_CAST("timestamp" AS TIMESTAMPTZ), TRY_CAST({with_seconds} AS TIMESTAMPTZ))) END"""


def _likely_formats(date: str) -> list[str]:
    with warnings.catch_warnings(action="ignore"):  # pandas warns when a date overrules `dayfirst`
        guesses = {guess_datetime_format(date, dayfirst=dayfirst) for dayfirst in (False, True)}
    # Nobody writes year, day, month.
    likely = [
        one for one in guesses if one and not (one.startswith("%Y") and one.find("%d") < one.find("%m"))
    ]
    return [_ISO, *sorted(likely)]


def _check_format(database: Database, date_format: str) -> None:
    import duckdb

    try:
        database.run(f"""SELECT {_date(date_format)} FROM (SELECT '' AS "timestamp")""")
    except (duckdb.InvalidInputException, duckdb.NotImplementedException):
        raise DglkgError(
            f"{option('date_format', date_format)} is wrong; give one such as %d/%m/%Y"
        ) from None


def _first(database: Database, table: Table, role: str, condition: str) -> tuple[int, str] | None:
    """The first row that meets a condition, and its cell."""
    found = database.rows(
        f"""SELECT row, coalesce("{role}", '') FROM {table.view} WHERE {condition} LIMIT 1"""
    )
    return found[0] if found else None


def _refuse(table: Table, role: str, found: tuple[int, str], fault: str) -> NoReturn:
    row, text = found
    raise DglkgError(f"{table.where(row)}: the {role} {text[:60]!r} {fault}")
