"""The DuckDB database in which tables are parsed, joined and sorted. It spills to a scratch folder."""

import glob
import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from dglkg.errors import DglkgError, option
from dglkg.resources import usable_cores

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# The rest of the memory is for arrays with an entry for each node, and for batches on their way to disk.
DATABASE_SHARE = 0.6
BYTES_PER_THREAD = 200_000_000  # with less than this, DuckDB's threads run out of memory


def literal(text: str) -> str:
    """Any text as an SQL string. Users' text enters a statement only through this function."""
    return "'" + text.replace("\0", "").replace("'", "''") + "'"


def literals(texts: Any) -> str:
    """Texts as the right side of an SQL `IN`."""
    return f"({', '.join(map(literal, texts))})"


def double(number: float) -> str:
    """A number as SQL, exactly. Written bare, it would be read as a decimal."""
    return f"'{float(number)!r}'::DOUBLE"


def file_literal(path: Path) -> str:
    """A scratch file's path for DuckDB, which would otherwise read it as a pattern."""
    return literal(glob.escape(str(path)))


def rows_in(*files: Path) -> str:
    """SQL for the rows of scratch files that `Database.keep` wrote, with the columns that any has."""
    listed = ", ".join(map(file_literal, files))
    return f"read_parquet([{listed}], union_by_name = true, hive_partitioning = false)"


class Database:
    """A connection, with short ways to run a statement and fetch its result."""

    def __init__(self, connection: "DuckDBPyConnection", scratch: Path) -> None:
        self._connection, self._scratch, self._counter = connection, scratch, itertools.count()

    def new_name(self) -> str:
        return f"table_{next(self._counter)}"

    def new_file(self) -> Path:
        return self._scratch / f"file_{next(self._counter)}"

    def run(self, sql: str, batch: pa.Table | None = None) -> None:
        """Run a statement, in which the table `batch` can be read under that name."""
        if batch is not None:
            self._connection.register("batch", batch)
        self.rows(sql)

    def load(self, name: str, table: pa.Table) -> None:
        self.run(f"CREATE TABLE {name} AS FROM batch", table)

    def keep(self, sql: str) -> Path:
        """Write a result to a scratch file.

        This is for many rows that are scanned often. As a table they would be spilled again in each scan.
        """
        file = self.new_file()
        self.run(f"COPY ({sql}) TO {literal(str(file))} (FORMAT parquet, COMPRESSION uncompressed)")
        return file

    def keep_each(self, sql: str, batches: Iterable[pa.Table], schema: pa.Schema) -> Path:
        """The same for the results of a query over each `batch` in turn."""
        file = self.new_file()
        with pq.ParquetWriter(
            file, schema, use_dictionary=False, compression="none", write_statistics=False
        ) as writer:
            for batch in batches:
                self._connection.register("batch", batch)
                writer.write_table(pa.table(self._connection.sql(sql), schema))
        return file

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        # DuckDB can miss Ctrl-C until a statement ends, so another thread runs it while this one listens.
        with ThreadPoolExecutor(1) as thread:
            try:
                return thread.submit(lambda: self._connection.execute(sql).fetchall()).result()
            except (KeyboardInterrupt, SystemExit):
                self._connection.interrupt()
                raise

    def column(self, sql: str) -> list[Any]:
        return [row[0] for row in self.rows(sql)]

    def value(self, sql: str) -> Any:
        """The first cell of the result, or None if it has no rows."""
        return next(iter(self.column(sql)), None)

    def count(self, source: str) -> int:
        return self.value(f"SELECT count(*) FROM {source}")

    def has_rows(self, source: str) -> bool:
        return bool(self.rows(f"SELECT 1 FROM {source} LIMIT 1"))

    def columns_of(self, source: str) -> list[str]:
        return self.column(f"DESCRIBE {source}")

    def batches(self, sql: str, rows: int = 1_000_000) -> Iterator[pa.RecordBatch]:
        """The result a batch at a time. Other statements may run between the batches."""
        with closing(self._connection.cursor()) as cursor:
            yield from cursor.sql(sql).arrow(rows)

    def number(self, name: str, ids: str, start: int = 0) -> int:
        """Make a table of `id` and `number` for the distinct texts that a query gives, and return its size.

        Shorter ids come first, so whole numbers are in ascending order, and no file's row order matters.
        """
        self.run(f"""
            CREATE OR REPLACE TABLE {name} AS
            SELECT id, ({start} - 1 + row_number() OVER (ORDER BY strlen(id), id))::INTEGER AS number
            FROM (SELECT DISTINCT id FROM ({ids}) AS ids(id))""")
        return self.count(name)

    def expand(self, texts: str, function: Callable[[str], list[str]]) -> str:
        """Make a table of `text` and `value`, with the values that a function finds in each distinct text."""
        name = self.new_name()
        self.run(f"CREATE TABLE {name} (text VARCHAR, value VARCHAR)")
        for batch in self.batches(f"SELECT DISTINCT * FROM ({texts})"):
            values = pa.array([function(text) for text in batch[0].to_pylist()], pa.list_(pa.string()))
            found = pa.table({"text": batch[0], "list": values})
            self.run(f"INSERT INTO {name} SELECT text, unnest(list) FROM batch", found)
        return name


@contextmanager
def open_database(
    memory: int | None = None, near: Path | None = None, reads_files: bool = False
) -> Iterator[Database]:
    """A new database that uses about `memory` bytes, with its scratch folder inside `near` if that is given.

    It can open no address on a network, and no file outside its scratch folder unless it `reads_files`.
    """
    import duckdb  # only preparing data and reading files need it

    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "threads": _threads(memory),
    }
    if memory:
        settings["memory_limit"] = f"{int(memory * DATABASE_SHARE)}B"
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=near) as folder:
        scratch = Path(folder).resolve()
        allowed = [literal(scratch.anchor)] if reads_files else [literal(folder), file_literal(scratch)]
        settings["temp_directory"] = str(scratch / "spill")
        try:
            with closing(duckdb.connect(config=settings)) as connection:
                connection.execute(f"""
                    SET enable_progress_bar = false;
                    SET enable_external_file_cache = false;
                    SET GLOBAL TimeZone = 'UTC';
                    SET allowed_directories = [{", ".join(allowed)}];
                    SET enable_external_access = false""")
                yield Database(connection, scratch)
        except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
            cause = str(error).partition("\n")[0]
            raise DglkgError(
                f"the tables could not be prepared ({cause}); raise {option('memory')}, or make room on the "
                f"disk of {scratch.parent}"
            ) from None
        except RuntimeError as error:
            # DuckDB replaces the exception that a signal raises during a statement.
            if str(error) == "Query interrupted":
                raise error.__cause__ or KeyboardInterrupt from None
            raise


def _threads(memory: int | None) -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    threads = int(asked) if asked.isdecimal() else usable_cores()
    return max(min(threads, memory // BYTES_PER_THREAD) if memory else threads, 1)
