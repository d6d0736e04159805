"""Read JSON Lines, or a JSON array of records, with DuckDB."""

import ast
import json
import re
from pathlib import Path

from dglkg.data.database import file_literal, literal
from dglkg.data.read.cells import NOT_DATA, cell_text
from dglkg.data.read.fields import json_text
from dglkg.data.read.files import MAX_LINE, format_of, text_blocks
from dglkg.data.read.table import SAMPLE_ROWS, ReadRequest, TablePart
from dglkg.data.read.typed import INEXACT
from dglkg.errors import DglkgError


def is_json(path: Path, top: str) -> bool:
    """Whether a file is named as JSON, or its text starts with a record or an array of them."""
    if format_of(path) in (".json", ".jsonl", ".ndjson"):
        return True
    return bool(re.match(r"""\s*(\[\s*)?\{\s*("([^"\\\n]|\\.)*"|'[^'\n]*')\s*:""", top))


def read_json(text: Path, origin: str, request: ReadRequest) -> TablePart:
    import duckdb

    database, top = request.database, next(text_blocks(text), "").lstrip()
    if top.startswith("{'"):  # Amazon's older product files hold a Python dict on each line
        text = _from_python(text, database.new_file(), origin)
    records = f"""read_json_objects(
        {file_literal(text)}, format = '{"array" if top.startswith("[") else "unstructured"}',
        maximum_object_size = {MAX_LINE}, hive_partitioning = false)"""
    try:
        top_records = [
            json.loads(record) for record in database.column(f"FROM {records} LIMIT {SAMPLE_ROWS}")
        ]
        keys = database.column(f"SELECT DISTINCT unnest(json_keys(json)) FROM {records} ORDER BY ALL")
    except (duckdb.InvalidInputException, ValueError, RecursionError) as error:
        cause = str(error).partition("\n")[0].rpartition('", ')[2]
        raise DglkgError(
            f"{origin} is not valid JSON ({cause[:200]}); give one record on each line"
        ) from None
    top_records = [record for record in top_records if isinstance(record, dict)]
    # pandas saves a table by default as one record of whole columns.
    if len(top_records) < 2 and all(
        isinstance(cell, dict | list) for one in top_records for cell in one.values()
    ):
        raise DglkgError(f"{origin} is not a table of JSON records; give one record for each row")
    header = list(dict.fromkeys([*top_records[0], *keys]))
    part = request.describe(
        origin, header, [[cell_text(one.get(key)) for one in top_records] for key in header]
    )
    for heading in map(part.heading, request.kind.required):
        if any(isinstance(number := one.get(heading), float) and abs(number) > 2**53 for one in top_records):
            raise DglkgError(f"{origin}: column {heading!r} {INEXACT}")

    # Each record is parsed once, for all the keys that are used.
    places = part.used(len(header))
    pointers = [literal("/" + header[place].replace("~", "~0").replace("/", "~1")) for place in places]
    cells = ", ".join(f"{json_text(f'cells[{at}]')} AS c{place}" for at, place in enumerate(places, 1))
    source = f"""(SELECT row_number() OVER () AS line, {cells}
        FROM (SELECT json_extract(json, [{", ".join(pointers)}]) AS cells FROM {records}))"""
    return part._replace(file=database.keep(request.select(part, source, len(header))))


def _from_python(text: Path, copy: Path, origin: str) -> Path:
    try:
        with text.open(encoding="utf-8") as lines, copy.open("w") as out:
            out.writelines(json.dumps(ast.literal_eval(line)) + "\n" for line in lines if line.strip())
    except NOT_DATA:
        raise DglkgError(f"{origin} has a line that is neither JSON nor a Python dict; correct it") from None
    return copy
