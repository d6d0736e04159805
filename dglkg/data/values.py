"""SQL that turns the text of ratings, labels, weights and quantities into numbers."""

from typing import NoReturn

from dglkg.data.database import Database, literals
from dglkg.data.read.cells import MISSING
from dglkg.data.read.table import Table
from dglkg.errors import DglkgError

YES, NO = ("true", "yes", "y"), ("false", "no", "n")
_NO_NUMBER = literals({"", *map(str.lower, MISSING)})


def number(role: str) -> str:
    """A column's number, or NULL. It may have a decimal comma or a currency, and yes and no are 1 and 0."""
    return f"""coalesce({_plain_number(role)}, {_formatted_number(role)},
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


def _plain_number(role: str) -> str:
    value = f"""TRY_CAST(replace("{role}", ',', '.') AS DOUBLE)"""
    return f"CASE WHEN isfinite({value}) THEN {value} END"


def _formatted_number(role: str) -> str:
    """A number as a spreadsheet shows it, such as $1,250.75 or 1 250,75 €, if its marks leave no doubt."""
    bare = rf"""regexp_replace("{role}", '\p{{Zs}}?\p{{Sc}}\p{{Zs}}?|[\p{{Zs}}''’](\d{{3}})', '\1', 'g')"""
    forms = {
        r"\d{1,3}((,\d{3})+[.]\d+|(,\d{3}){2,})": f"replace({bare}, ',', '')",
        r"\d{1,3}([.]\d{3})+,\d+": f"translate({bare}, ',.', '.')",
        r"\d+([.,]\d\d?)?": f"replace({bare}, ',', '.')",
    }
    cases = " ".join(f"WHEN regexp_full_match({bare}, '[+-]?{form}') THEN {forms[form]}" for form in forms)
    return f"""CASE WHEN "{role}" != '' THEN TRY_CAST(CASE {cases} END AS DOUBLE) END"""


def _first(database: Database, table: Table, role: str, condition: str) -> tuple[int, str] | None:
    """The first row that meets a condition, and its cell."""
    found = database.rows(
        f"""SELECT row, coalesce("{role}", '') FROM {table.view} WHERE {condition} LIMIT 1"""
    )
    return found[0] if found else None


def _refuse(table: Table, role: str, found: tuple[int, str], fault: str) -> NoReturn:
    row, text = found
    raise DglkgError(f"{table.where(row)}: the {role} {text[:60]!r} {fault}")
