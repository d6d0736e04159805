"""The values in one cell: lists however they were saved, markers for no value, and look-alike text."""

import ast
import json
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from dglkg.data.numbering import id_text

MISSING = (
    *("\\N", "NULL", "null", "Null", "None", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT"),
    *("-", "--", "?", "(null)", "(none)", "(no genres listed)"),
)
WHOLE = "-?[0-9]+[.]0"  # a whole number, as pandas saves it in a column with gaps
_NAME_KEYS = ("name", "label", "title", "value", "id")  # the field that stands for a record, the best first
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200e\u200f\u2060"))
_STARTS_A_LIST = re.compile(r"""[\[{]|(c|array)?\(['"\[]""")
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_QUOTED_OR_BARE = re.compile(rf"{_QUOTED}|-?[\d.]+")
# Outside quotes: other languages' words for None, and the calls with which R and NumPy wrap their values.
_NOT_PYTHON = re.compile(rf"({_QUOTED})|\b(nan|NaN|null|NULL|NA)\b|\b(c|array|np\.\w+)(?=\()|dtype=[^)]*")
NOT_DATA = (ValueError, SyntaxError, TypeError, MemoryError, RecursionError)  # from `ast.literal_eval`


def values_in(cell: str, separators: Sequence[str]) -> list[str]:
    """The values that a cell lists, without the empty ones."""
    values = _saved_list(cell) if _STARTS_A_LIST.match(cell) and cell[-1] in "]})" else None
    if values is None:
        values = re.split("|".join(map(re.escape, separators)), cell) if separators else [cell]
    return [text for value in values if (text := value.strip())]


def cell_text(cell: Any) -> str:
    """Any Python value as the text of a cell."""
    if isinstance(cell, list | tuple | dict | set | np.ndarray):
        return json.dumps(cell, ensure_ascii=False, default=_for_json)
    if isinstance(cell, bool):
        return str(cell).lower()
    return "" if cell is None else id_text(cell)


def _for_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return list(value) if isinstance(value, set) else str(value)


def comparable(value: str) -> str:
    """The text without the differences that a reader cannot see: Unicode form, and kinds of space."""
    return " ".join(unicodedata.normalize("NFKC", value.translate(_INVISIBLE)).split())


def unsplit_separator(values: Sequence[str]) -> tuple[str, str] | None:
    """If many of a column's distinct values look like lists, their separator and an example."""
    whole = set(values)
    for separator in ";|, ":
        lists = {
            value: [piece.strip() for piece in value.split(separator)]
            for value in values
            if separator in value
        }
        places = defaultdict(set)
        for pieces in lists.values():
            for place, piece in enumerate(pieces):
                places[piece].add(place)
        # In a list, the same value turns up at other places, or alone. In "Smith, John" it does not.
        likely = [
            value
            for value, pieces in lists.items()
            if separator in ";|" or any(piece in whole or len(places[piece]) > 1 for piece in pieces)
            if separator != " " or all(re.search(r"\d", piece) for piece in pieces)
        ]
        if likely and len(likely) >= len(values) / 10:
            return separator, likely[0]
    return None


def _saved_list(cell: str) -> list[str] | None:
    """The values of a list or record in the syntax of JSON, Python, NumPy, R, Spark or PostgreSQL."""
    with suppress(ValueError, RecursionError):
        return list(_leaves(json.loads(cell)))
    inner = cell[1:-1]
    if cell[0] == "[" and not _QUOTED_OR_BARE.sub("", inner).strip():  # NumPy writes no commas
        cell = f"[{', '.join(_QUOTED_OR_BARE.findall(inner))}]"
    python = _NOT_PYTHON.sub(lambda match: match[1] or ("None" if match[2] else ""), cell)
    with suppress(*NOT_DATA), warnings.catch_warnings(action="ignore"):
        return list(_leaves(ast.literal_eval(python)))
    is_one_word = cell[0] == "{" and inner.replace(" ", "").isalpha()  # and so not an id in braces
    if cell[0] + cell[-1] in ("{}", "[]") and ("," in inner or is_one_word):
        return [piece.strip('" ') for piece in re.findall(r'\s*"[^"]*"|[^,]+', inner)]
    return None


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, list | tuple | set):
        for inner in sorted(value, key=str) if isinstance(value, set) else value:
            yield from _leaves(inner)
    elif isinstance(value, dict):
        filled = {str(key): inner for key, inner in value.items() if inner is not None}
        naming = [key for ending in _NAME_KEYS for key in filled if re.search(f"(^|_){ending}$", key.lower())]
        if naming:
            yield from _leaves(filled[naming[0]])
        else:
            yield from (f"{key}: {leaf}" for key, inner in filled.items() for leaf in _leaves(inner))
    elif value is not None and value == value:  # NaN differs from itself
        yield id_text(value)
