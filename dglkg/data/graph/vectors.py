"""Turn the text of items' vectors into numbers, and store the latest vector of each item."""

from pathlib import Path

from dglkg.data import store
from dglkg.data.build import Build
from dglkg.data.kinds import column_option
from dglkg.data.read.table import Table
from dglkg.errors import DglkgError

# SQL for the texts of a vector's numbers. NumPy puts spaces and line breaks between those of an array, and
# writes a list of them as [np.float32(0.1), ...].
_TEXTS = r"""CASE
    WHEN starts_with(vector, '[np.')
        THEN string_split(regexp_replace(vector, 'np[.]\w+|[][()]', '', 'g'), ',')
    WHEN contains(vector, ',') THEN string_split(trim(vector, '[](){}'), ',')
    ELSE list_filter(string_split(replace(trim(vector, '[](){}'), chr(10), ' '), ' '), lambda x: x != '')
    END"""


def write_vectors(build: Build, folder: Path) -> None:
    database, rows = build.database, "SELECT item, vector::FLOAT[] AS vector, -1 AS row FROM old_vectors"
    width = database.value("SELECT len(vector) FROM old_vectors LIMIT 1")
    if table := build.tables.get("vectors"):
        width = _read_numbers(build, table, width)
        rows += " UNION ALL SELECT item, vector, row FROM new_vectors"
    if width:
        latest = f"""
            SELECT item, vector::FLOAT[{width}] AS vector FROM ({rows})
            SEMI JOIN (SELECT item, max(row) AS row FROM ({rows}) GROUP BY item) USING (item, row)
            ORDER BY strlen(item), item"""
        store.write_all(folder, "vectors", database.batches(latest, store.vectors_at_once(width)))


def _read_numbers(build: Build, table: Table, stored_width: int | None) -> int | None:
    """Make the table `new_vectors`, and return the length that they all have."""
    database = build.database
    for part in table.parts:
        if "vector" not in part.places:
            raise DglkgError(
                f"{part.origin} has no 'vector' column; give each item's numbers as a list in one column, "
                f"and name it with {column_option('vector')} if its heading is unusual"
            )
    # By way of 64 bits, a number is rounded as NumPy's astype rounds it. One that does not fit becomes NULL.
    database.run(f"""
        CREATE TABLE new_vectors AS
        SELECT row, item, TRY_CAST(TRY_CAST({_TEXTS} AS DOUBLE[]) AS FLOAT[]) AS vector FROM {table.view}""")
    width = stored_width or database.value("""
        SELECT len(vector) FROM new_vectors WHERE len(vector) > 0
        GROUP BY ALL ORDER BY count(*) DESC, min(row) LIMIT 1""")
    for row, length, place in database.rows(f"""
        SELECT row, len(vector) AS length,
            list_position(list_transform(vector, lambda x: isfinite(x) IS TRUE), false) AS place
        FROM new_vectors WHERE place IS NOT NULL OR length != {width or -1} ORDER BY row LIMIT 1"""):
        if place:
            text = database.value(f"SELECT trim(({_TEXTS})[{place}]) FROM {table.view} WHERE row = {row}")
            fault = f"has {text[:40]!r} at place {place} of its vector; give finite numbers that fit float32"
        elif length:
            others = "the stored ones" if stored_width else "the others"
            fault = f"has a vector of length {length} and {others} have {width}; give them all one length"
        else:
            fault = "has no vector; fill or remove the row"
        raise DglkgError(f"{table.where(row)} {fault}")
    return width
