"""Read JSON Lines, or a JSON array of records, with DuckDB."""

import ast
import json
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from dglkg.data.database import file_literal, literal
from dglkg.data.read.files import MAX_LINE, format_of
from dglkg.data.read.table import PART, SAMPLE_ROWS, SPACES, ReadRequest, TablePart
from dglkg.data.read.typed import cell_text, inexact_ids
from dglkg.errors import DglkgError


def is_json(path: Path, top: str) -> bool:
    """Whether a file is named as JSON, or its text starts with a record or an array of them."""
    if format_of(path) in (".json", ".jsonl", ".ndjson"):
        return True
    return bool(re.match(r"""\s*(\[\s*)?\{\s*("([^"\\\n]|\\.)*"|'[^'\n]*')\s*:""", top))


def read_json(blocks: Iterator[str], origin: str, request: ReadRequest) -> TablePart:
    import duckdb

    database, top = request.database, next(blocks)
    copy = database.new_file()
    is_python = top.lstrip().startswith("{'")  # Amazon's older product files hold a Python dict on each line
    with copy.open("w", encoding="utf-8") as file:
        for block in chain([top], blocks):
            file.write(_from_python(block, origin) if is_python else block)
    layout = "array" if top.lstrip().startswith("[") else "unstructured"
    records = f"""read_json_objects(
        {file_literal(copy)}, format = '{layout}', maximum_object_size = {MAX_LINE},
        hive_partitioning = false)"""
    try:
        top_records = [json.loads(text) for text in database.column(f"FROM {records} LIMIT {SAMPLE_ROWS}")]
        keys = database.column(f"SELECT DISTINCT unnest(json_keys(json)) FROM {records} ORDER BY ALL")
    except (duckdb.InvalidInputException, ValueError, RecursionError) as error:
        cause = str(error).partition("\n")[0].rpartition('", ')[2]
        raise DglkgError(
            f"{origin} is not valid JSON ({cause[:200]}); give one record on each line"
        ) from None
    top_records = [record for record in top_records if isinstance(record, dict)]
    # pandas saves a table by default as one record of whole columns.
    if all(isinstance(cell, dict | list) for record in top_records for cell in record.values()):
        raise DglkgError(f"{origin} is not a table of JSON records; give one record for each row")
    header = list(dict.fromkeys([*top_records[0], *keys]))
    sample = [[cell_text(record.get(key)) for key in header] for record in top_records]
    part = request.describe(origin, header, sample)
    for heading in map(part.heading, request.kind.required):
        ids = [record.get(heading) for record in top_records]
        if any(isinstance(number, float) and abs(number) > 2**53 for number in ids):
            raise inexact_ids(f"{origin}: column {heading!r}")

    # Each record is parsed once, for all the keys that are used.
    places = sorted({place for place in part.places.values() if place < len(header)})
    pointers = ", ".join(
        literal("/" + header[place].replace("~", "~0").replace("/", "~1")) for place in places
    )
    cells = ", ".join(f"{_as_text(f'cells[{at}]')} AS c{place}" for at, place in enumerate(places, 1))
    database.run(f"""
        CREATE TABLE {PART} AS SELECT {request.select(part, "c{}".format)}
        FROM (SELECT {cells} FROM (SELECT json_extract(json, [{pointers}]) AS cells FROM {records}))""")
    return part


def _as_text(value: str) -> str:
    """SQL for a JSON value as text. The number 7.0 is the id 7, as it is in Parquet."""
    source = f"({value}::VARCHAR)"
    return f"""CASE
        WHEN regexp_full_match({source}, '-?[0-9]+[.]0') THEN {source}[:-3]
        WHEN {source} NOT IN ('null', 'NaN') THEN trim({value} ->> '$', {literal(SPACES)}) END"""


def _from_python(block: str, origin: str) -> str:
    try:
        return "".join(
            json.dumps(ast.literal_eval(line)) + "\n" for line in block.split("\n") if line.strip()
        )
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        raise DglkgError(f"{origin} has a line that is neither JSON nor a Python dict; correct it") from None
