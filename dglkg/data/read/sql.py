"""Read the result of a .sql file's one SELECT, which may read local files and do nothing else."""

import glob
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from dglkg.data.database import Database, literal, open_database
from dglkg.data.read.table import ReadRequest, TablePart
from dglkg.data.read.typed import read_parquet
from dglkg.errors import DglkgError

# Other table functions change settings, write logs, or run a statement that is given as text.
_READERS = re.compile(
    r"read_(csv|json|ndjson|parquet|text)\w*|parquet_scan|json_(each|tree)|unnest|range|generate_series"
)
_SEMICOLON = re.compile(r"""('[^']*'|"[^"]*"|--.*|(?s:/\*.*?\*/))|;""")  # outside quotes and comments
_FILE_NAME = re.compile(r"""(?<=(['"]))[^'"\n/][^'"\n]*\.[\w*]+(?=\1)""")


def read_sql(text: Path, path: Path, request: ReadRequest) -> TablePart:
    """The result goes to a scratch file, so that the query's own database is closed before it is read."""
    import duckdb

    query = _with_paths(text.read_text("utf-8"), path.absolute().parent)
    result, memory = request.database.new_file(), request.options.memory_bytes()
    with open_database(memory and memory // 2, near=result.parent, reads_files=True) as database:
        _check(query, path, database)
        query = _SEMICOLON.sub(lambda match: match[1] or " ", query)
        try:
            database.run(f"COPY ({query}\n) TO {literal(str(result))} (FORMAT parquet)")
        except duckdb.OutOfMemoryException:
            raise
        except duckdb.Error as error:
            cause = " ".join(str(error).partition("\n\n")[0].split())[:400]
            # DuckDB shows no line for a file that it cannot read, but it quotes the file's name.
            named = [query.find(name) for name in re.findall('"([^"]+)"', cause) if name in query]
            shown = re.findall(r"\nLINE (\d+):", str(error)) or [query.count("\n", 0, at) + 1 for at in named]
            where = f"{path}, line {shown[0]}" if shown else path
            raise DglkgError(f"{where} cannot be run ({cause}); correct the query") from None
    return read_parquet(result, str(path), request)


def _with_paths(query: str, folder: Path) -> str:
    """A quoted name of files in the query's folder means those. DuckDB seeks others in the working one."""

    def in_folder(name: re.Match[str]) -> str:
        start = glob.escape(f"{folder}/").replace(name[1], 2 * name[1])
        with suppress(OSError, ValueError):  # other text may be too long for a name, or no pattern
            if any(file.is_file() for file in folder.glob(name[0])):
                return start + name[0]
        return name[0]

    return _FILE_NAME.sub(in_folder, query)


def _check(query: str, path: Path, database: Database) -> None:
    """Refuse a query by its syntax tree, since some functions act as soon as DuckDB plans it."""

    def refuse(offset: Any, fault: str) -> DglkgError:
        line = query.encode()[: int(offset)].count(b"\n") + 1
        return DglkgError(f"{path}, line {line} {fault}; give exactly one SELECT, which reads local files")

    def check_node(node: dict[str, Any]) -> dict[str, Any]:
        name, offset = node.get("function_name", ""), node.get("query_location", 0)
        if node.get("type") == "TABLE_FUNCTION":
            if not _READERS.fullmatch(called := node["function"].get("function_name", "").lower()):
                raise refuse(offset, f"calls {called}, which a table's query may not")
        elif str(node.get("type")).endswith("_QUERY_NODE") or name.lower() == "json_serialize_plan":
            raise refuse(offset, "holds another statement")
        return node

    tree = json.loads(database.value(f"SELECT json_serialize_sql({literal(query)})"), object_hook=check_node)
    if tree.get("error_type") == "parser":
        raise refuse(tree.get("position", 0), f"cannot be read ({tree['error_message']})")
    if len(tree.get("statements", ())) != 1:
        raise DglkgError(f"{path} must hold exactly one SELECT and no other statement; correct it")
