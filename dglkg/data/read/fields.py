"""The fields of records in a column, such as `events.aid`. Every format gives a record as JSON text."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from dglkg.data.database import literal
from dglkg.data.read.cells import WHOLE

SPACES = "".join(chr(code) for code in range(0x3001) if chr(code).isspace())
_EACH = "[*]"

# The name of a column, then the steps of a JSON path, each to a field or to every record of a list.
FieldPath = tuple[str, ...]


def find_fields(heading: str, column: str, cells: Iterable[str]) -> dict[tuple[str, FieldPath], list[Any]]:
    """The values in these cells for the heading and path of each field, at any depth."""
    found = defaultdict(list)
    for cell in cells:
        if cell[:1] in ("[", "{") and "{" in cell:
            with suppress(ValueError, RecursionError):
                for name, path, value in _walk(json.loads(cell), heading, (column,)):
                    found[name, path].append(value)
    return found


def _walk(value: Any, heading: str, path: FieldPath) -> Iterator[tuple[str, FieldPath, Any]]:
    if isinstance(value, list):
        for record in value:
            yield from _walk(record, heading, (*path, _EACH))
    elif isinstance(value, dict):
        for key, inner in value.items():
            field = f"{heading}.{key}", (*path, "." + json.dumps(key, ensure_ascii=False))
            yield *field, inner
            yield from _walk(inner, *field)


def field_sql(paths: Mapping[int, FieldPath], ids: Sequence[int], source: str) -> tuple[dict[int, str], str]:
    """SQL for the text of each field, and for `source` with a row for each record that holds an id."""
    values: dict[FieldPath, str] = {path[:1]: f"TRY_CAST({path[0]} AS JSON)" for path in paths.values()}

    def value(path: FieldPath) -> str:
        start = max((known for known in values if path[: len(known)] == known), key=len)
        return f"json_extract({values[start]}, {literal('$' + ''.join(path[len(start) :]))})"

    deepest = max((paths.get(place, ()) for place in ids), key=lambda path: path.count(_EACH))
    for end in (end for end, step in enumerate(deepest, 1) if step == _EACH):
        # A row with no records stays, so that it is counted among those that lack an id.
        records = f"coalesce(nullif({value(deepest[:end])}, []), [NULL])"
        source = f"(SELECT *, unnest({records}) AS record{end} FROM {source})"
        values[deepest[:end]] = f"record{end}"
    return {place: json_text(f"to_json({value(path)})") for place, path in paths.items()}, source


def json_text(value: str) -> str:
    """SQL for a JSON value as text. The number 7.0 is the id 7, as it is in Parquet."""
    source = f"({value}::VARCHAR)"
    return f"""CASE
        WHEN regexp_full_match({source}, '{WHOLE}') THEN {source}[:-3]
        WHEN {source} NOT IN ('null', 'NaN') THEN trim({value} ->> '$', {literal(SPACES)}) END"""
