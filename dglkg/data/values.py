"""Ratings, labels and times. Each distinct text is parsed once."""

import warnings
from typing import NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from dglkg.data.table import Table
from dglkg.errors import DglkgError

_NUMBER = r"^[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?$"
_THOUSANDS = r"^[+-]?[1-9]\d{0,2},\d{3}$"
_MISSING = ["", "na", "n/a", "nan", "null", "none", "-", "#n/a", "\\n"]
_TRUTH = {"true": 1, "yes": 1, "y": 1, "false": 0, "no": 0, "n": 0}


def numbers(table: Table, role: str, strict: bool) -> np.ndarray:
    """A column's numbers, NaN where there is none. If `strict`, text that is no number is an error."""
    column = table[role]
    texts = pc.utf8_lower(column.values)
    parsed = _parse_numbers(texts)
    for word, value in _TRUTH.items():
        parsed[_mask(pc.equal(texts, word))] = value
    if strict:
        wrong = np.isnan(parsed) & ~_mask(pc.is_in(texts, pa.array(_MISSING, texts.type)))
        if (rows := wrong[column.codes]).any():
            _refuse(
                table, role, rows, f"is not a number; correct it, or rename a column that holds no {role}s"
            )
        if (rows := _mask(pc.match_substring_regex(texts, _THOUSANDS))[column.codes]).any():
            _refuse(
                table, role, rows, "could have a decimal or a thousands comma; write it without the comma"
            )
    return parsed[column.codes]


def times(table: Table, date_format: str | None) -> np.ndarray:
    """Numbers that put the rows in order of time."""
    if "timestamp" not in table.columns:
        raise DglkgError(
            f"--split-by time needs a timestamp column, and {table.origin} has none; "
            "name it with --column timestamp=HEADING"
        )
    column = table["timestamp"]
    if (rows := column.equals("")).any():
        _refuse(table, "timestamp", rows, "is empty, and --split-by time needs it; fill or remove the row")
    used, first, codes = np.unique(column.codes, return_index=True, return_inverse=True)
    texts = column.values.take(used)
    if date_format is None:
        parsed = _parse_numbers(texts)
        if np.isnan(parsed).sum() <= len(parsed) / 2:
            if (rows := np.isnan(parsed)[codes]).any():
                _refuse(table, "timestamp", rows, "is not a number as the others are; correct it")
            return parsed[codes]
    dates = texts.to_numpy(zero_copy_only=False)
    formats = [date_format] if date_format else _likely_formats(dates[first.argmin()])
    readings = [_parse_dates(dates, one) for one in formats]
    whole = [reading for reading in readings if not np.isnan(reading).any()]
    mend = "give the format with --date-format, such as %d/%m/%Y or %m/%d/%Y"
    if not whole:
        wrong = min((np.isnan(reading) for reading in readings), key=np.sum)
        _refuse(table, "timestamp", wrong[codes], f"cannot be read as a date; correct it, or {mend}")
    if (rows := (whole[0] != whole[-1])[codes]).any():
        _refuse(table, "timestamp", rows, f"could be day-first or month-first; {mend}")
    return whole[0][codes]


def _likely_formats(date: str) -> list[str]:
    with warnings.catch_warnings(action="ignore"):  # pandas warns when a date overrules `dayfirst`
        guesses = {guess_datetime_format(date, dayfirst=dayfirst) for dayfirst in (False, True)}
    # Nobody writes year, day, month.
    likely = [
        one for one in guesses if one and not (one.startswith("%Y") and one.find("%d") < one.find("%m"))
    ]
    return ["ISO8601", *sorted(likely)]


def _parse_dates(dates: np.ndarray, date_format: str) -> np.ndarray:
    try:
        parsed = pd.to_datetime(dates, format=date_format, errors="coerce", utc=True)
    except ValueError as error:
        raise DglkgError(
            f"--date-format {date_format!r} is wrong ({error}); give one such as %d/%m/%Y"
        ) from None
    return np.asarray((parsed - pd.Timestamp(0, tz="UTC").as_unit("s")).total_seconds(), dtype=float)


def _parse_numbers(texts: pa.Array) -> np.ndarray:
    numeric = pc.if_else(pc.match_substring_regex(texts, _NUMBER), texts, None)
    return pc.replace_substring(numeric, ",", ".").cast(pa.float64()).to_numpy(zero_copy_only=False).copy()


def _mask(truths: pa.Array) -> np.ndarray:
    return truths.to_numpy(zero_copy_only=False)


def _refuse(table: Table, role: str, rows: np.ndarray, fault: str) -> NoReturn:
    text = table[role].values[table[role].codes[rows.argmax()]].as_py()
    raise DglkgError(f"{table.where(rows)}: the {role} {text[:60]!r} {fault}")
