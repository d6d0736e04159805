"""A table that is the result of a .sql file."""

import socket
from pathlib import Path

import pytest

from dglkg.data.dataset import Dataset
from dglkg.data.queries import read_ids
from dglkg.errors import DglkgError
from tests.data.reading import read
from tests.data.views import facts, pairs

LINES = "customer,sku,colour\nu,a,red\nv,a,red\nv,b,blue\n"


def test_a_query_takes_impressions_apart():
    found = read(Path(__file__).parent / "inputs" / "impression-suffixes" / "clicks.sql")
    assert (found["user"], found["item"]) == (["U1", "U2", "U3"], ["N13", "N14", "N11"])
    assert found["timestamp"] == [1699952758, 1699967400, 1700035200]


def test_several_tables_come_from_one_file(write):
    write("it's [a]/lines.csv", LINES)
    log = write("it's [a]/log.sql", "-- Everyone's orders\nSELECT customer, sku FROM 'lines.csv'; -- end\n")
    items = write("it's [a]/items.sql", "SELECT DISTINCT sku, colour FROM read_csv(['l*.csv'])")
    data = Dataset.from_tables(log, items=items, attributes="colour", memory="256MB")
    assert pairs(data) == {("u", "a"), ("v", "a"), ("v", "b")}
    assert facts(data) == {("item:a", "colour", "colour:red"), ("item:b", "colour", "colour:blue")}
    assert read_ids(write("it's [a]/none.sql", "SELECT sku FROM 'lines.csv' WHERE false"), "item") == []


def test_a_file_is_sought_beside_the_query_and_then_in_the_working_directory(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("lines.csv", LINES)
    query = write("queries/log.sql", "FROM 'lines.csv'")
    assert read(query)["user"] == ["u", "v", "v"]
    write("queries/lines.csv", "user,item\nw,c\n")
    assert read("queries/log.sql")["user"] == ["w"]
    write("queries/log.sql", "FROM '../lines.csv' LIMIT 1")
    assert read(query)["user"] == ["u"]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT 1 AS user,\n2 AS item FRM x y", "a.sql, line 2 cannot be read.*syntax error"),
        ("SELECT 1 AS user,\n\nskew FROM range(2)", "a.sql, line 3 cannot be run.*skew"),
        ("SELECT *\nFROM 'absent.csv'", "a.sql, line 2 cannot be run.*absent.csv"),
        ("SELECT 1 AS user, 2 AS thing", "a.sql has no 'item' column"),
        (
            "SELECT ';--' AS user,\nrange::VARCHAR::DATE AS item FROM range(2);",
            "a.sql, line 2 cannot be run.*date",
        ),
        ("-- nothing", "exactly one SELECT"),
    ],
)
def test_a_wrong_query_is_refused_with_its_line_and_cause(write, query, message):
    with pytest.raises(DglkgError, match=message):
        read(write("a.sql", query))


@pytest.mark.parametrize(
    "query",
    [
        "COPY (SELECT 1) TO '{out}'",
        "SELECT 1 AS user, 2 AS item; COPY (SELECT 1) TO '{out}'",
        "SELECT 1) TO '{out}' (FORMAT csv); COPY (SELECT 1",
        "WITH c AS (COPY (SELECT 1) TO '{out}') SELECT 1 AS user, 2 AS item",
        "FROM query('WITH c AS (COPY (SELECT 1) TO ''{out}'') SELECT 1')",
        "SELECT (FROM enable_logging(storage = 'file', storage_path = '{out}')) AS user, 2 AS item",
        "FROM json_execute_serialized_sql(json_serialize_sql('SELECT 1 AS user, 2 AS item'))",
        "SELECT json_serialize_plan('ATTACH ''{out}''') AS user, 2 AS item",
        "ATTACH '{out}'",
        "SET temp_directory = '{out}'",
        "INSTALL httpfs FROM 'http://{host}'",
        "LOAD httpfs",
        "FROM 'http://{host}/a.csv'",
        "FROM read_parquet('ht' || 'tp://{host}/a.parquet')",
        "FROM read_text('https://{host}/a')",
    ],
)
def test_a_query_cannot_write_load_or_reach_the_network(write, tmp_path, query):
    with socket.create_server(("127.0.0.1", 0)) as server:
        path = write("a.sql", query.format(out=tmp_path / "out", host=f"127.0.0.1:{server.getsockname()[1]}"))
        with pytest.raises(DglkgError, match="exactly one SELECT|disabled by configuration|local files"):
            read(path)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert list(tmp_path.iterdir()) == [path]
