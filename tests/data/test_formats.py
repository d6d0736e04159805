"""Every format gives the same data set, and users' text stays text."""

import json
import socket
import tempfile
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import dglkg
from dglkg.data.database import literal, open_database
from dglkg.data.dataset import Dataset
from dglkg.data.read.cells import values_in
from dglkg.data.values import number
from dglkg.errors import DglkgError
from tests.data.saving import FORMATS, workbook
from tests.data.views import extras, facts, frame, names, pairs, run

AWKWARD = [
    "007",
    "7",
    "7.0",
    "1e3",
    "NA",
    "null",
    "周璇",
    'a "b", c',
    "=cmd()",
    "x::y",
    "a;b",
    "'); --",
    "C:\\d",
]
texts = st.text(st.characters(exclude_categories=("Cc", "Cs", "Cf", "Cn")), min_size=1, max_size=5)
ids = st.sampled_from(AWKWARD) | texts.filter(lambda text: text == text.strip() and text[0] != "[")
LIKES = frame("user item", ["ua", "ub"])


@settings(max_examples=3, deadline=None, derandomize=True, database=None)
@given(
    st.dictionaries(
        st.tuples(ids, ids), st.tuples(st.integers(1, 9), st.integers(0, 99)), min_size=2, max_size=12
    )
)
@example({(text, text): (1, 1) for text in AWKWARD})
def test_a_random_table_gives_the_same_data_set_in_each_format(table):
    rows = [[*pair, *numbers] for pair, numbers in table.items()]
    fingerprints = set()
    for name, save in FORMATS.items():
        with tempfile.TemporaryDirectory() as folder:
            (Path(folder) / name).write_bytes(save(["user", "item", "weight", "time"], rows))
            data = Dataset.from_tables(Path(folder) / name)
        wanted = {pair: (weight, None, time) for pair, (weight, time) in table.items()}
        assert extras(data.merged("valid", "test")) == wanted, name
        fingerprints.add(data.fingerprint)
    assert len(fingerprints) == 1


@pytest.mark.parametrize("name", ["table.csv", "table.parquet", "table.json"])
def test_paths_and_headings_that_hold_sql_stay_text(write, tmp_path, name):
    sql = """x'); DROP TABLE "part"; -- {y} $1 ? /~0"""
    folder = tmp_path / "it's [a] *=b"
    path = write(f"{folder.name}/'; {name}", FORMATS[name]([sql, "item", "event"], [[sql, "a", sql]]))
    items = write(f"{folder.name}/items{name}", FORMATS[name](["item", sql], [["a", sql]]))
    options = {
        "columns": {"user": sql},
        "attributes": [sql],
        "event_weights": {sql: 2},
        "value_separator": "''",
    }
    dglkg.prepare(interactions=path, items=items, out=folder / "data", **options)
    data = Dataset.load(folder / "data")
    assert (extras(data), facts(data)) == ({(sql, "a"): (2, sql, None)}, {("item:a", sql, f"{sql}:{sql}")})
    assert sorted(entry.name for entry in folder.iterdir()) == sorted([path.name, items.name, "data"])


def test_reading_never_touches_the_network(write):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}"
        with pytest.raises(DglkgError, match="only local files"):
            Dataset.from_tables(f"{address}/a.csv")
        with pytest.raises(DglkgError, match="does not exist"):
            run(f"prepare --interactions {address}/a.parquet --out {write('x', '').parent / 'data'}")
        turtle = f"@base <{address}/> . <a> <http://www.w3.org/2002/07/owl#imports> <b.ttl> ."
        assert len(Dataset.from_tables(triples=write("a.ttl", turtle)).triples) == 1
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.mark.parametrize(
    ("cell", "values"),
    [
        *(
            (cell, ["a", "b c"])
            for cell in ("a| b c|", '["a", null, "b c"]', "['a', nan, 'b c']", "['a' 'b c']")
        ),
        *((cell, ["a", "b c"]) for cell in ("('a', 'b c')", 'c("a", "b c")', '{a,"b c"}', "[a, b c]")),
        ("[{'id': 1, 'name': 'a'}, {'genre_id': 2.0}]", ["a", "2"]),
        ("array(['a'], dtype=object)", ["a"]),
        ("[1 2]", ["1", "2"]),
        ('{"colour": "red"}', ["colour: red"]),
        ("[]", []),
        *(
            (cell, [cell])
            for cell in (
                "[REC]",
                "(500) Days (2009)",
                "[__import__('os').getpid()]",
                "[" * 9999 + "]",
                "{AB-12}",
            )
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_values_in_a_cell(cell, values):
    assert values_in(cell, ["|"]) == values


def test_years_and_markers_in_attributes(write):
    items = write("b.csv", "item,year,size,land\na,2008.0,2.0,NA\nb,2008,2.5,?\n")
    data = Dataset.from_tables(LIKES, items=items, attributes="year,size,land")
    assert {tail for _, _, tail in facts(data)} == {"year:2008", "size:2.0", "size:2.5"}
    data = Dataset.from_tables(LIKES, items=items, attributes="land", missing="?")
    assert facts(data) == {("item:a", "land", "land:NA")}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("user<SEP>item\nu<SEP>a\nu<SEP>b\n", {"separator": "<SEP>"}),
        ("u~a\nu~b\n", {"separator": "~", "no_header": True}),
        ("x,who,what\n1,u,a\n2,u,b\n", {"columns": {"user": 2, "item": 3}}),
        ("1,u,a\n2,u,b\n", {"columns": {"user": 2, "item": 3}}),
        ("user   item\n  u  a \nu     b\n", {}),
        ('user,item\n"u",   "a"\n"u",   "b"\n', {}),
        ('{"user": "u", "item": ["a", "b"]}\n', {}),
    ],
)
def test_separators_positions_and_baskets(write, text, options):
    assert pairs(Dataset.from_tables(write("a.txt", text), **options)) == pairs(Dataset.from_tables(LIKES))


def test_folder_names_are_columns_and_parts_may_differ(write, tmp_path):
    (tmp_path / "log").mkdir()
    write("log/event=buy/0.csv", "user,item\nu,a\n")
    write("log/event=view/0.parquet", frame("item user", ["bu", (None, "v")]).to_parquet())
    write("log/_SUCCESS", "done")
    data = Dataset.from_tables(tmp_path / "log", event_weights="buy=3,view=1", split="100/0/0")
    assert extras(data) == {("u", "a"): (3, "buy", None), ("u", "b"): (1, "view", None)}
    assert "0.parquet, row 2" in data.warnings[0]
    with pytest.raises(DglkgError, match="inside the input"):
        data.save(tmp_path / "log" / "data")


def test_the_sheets_of_a_workbook(write):
    orders = [["Orders"], [], ["", "user", "item"], ["", 7.0, "a"]]
    path = write(
        "a.xlsx",
        workbook(
            Notes=[["Exported today"]],
            Orders=orders,
            Items=[["item", "name"], ["a", "A"]],
            Long=[["user", "item"], [1e17, 1]],
        ),
    )
    data = Dataset.from_tables(path, items=path)
    assert (pairs(data), names(data)) == ({("7", "a")}, {"a": "A"})
    assert "a.xlsx#Notes" in data.warnings[1]
    with pytest.raises(DglkgError, match="over 15 digits"):
        Dataset.from_tables(f"{path}#Long")


def test_turtle_labels_literals_and_blank_nodes(write):
    turtle = """@prefix : <http://x/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
        :a rdfs:label "Ah"@de, "Ay"@en ; :year 1999 ; :by [ rdfs:label "Kim" ] ."""
    tables = {"triples": write("a.ttl", turtle), "links": frame("item entity", [("a", "<http://x/a>")])}
    data = Dataset.from_tables(LIKES, **tables)
    assert "Ay --http://x/year--> 1999" in data.preview and "Ay --http://x/by--> Kim" in data.preview
    assert data.fingerprint == Dataset.from_tables(LIKES, **tables).fingerprint
    with pytest.raises(DglkgError, match="b.ttl is not valid RDF.*line 1"):
        Dataset.from_tables(triples=write("b.ttl", "<a> <b> ."))


def test_the_first_column_stays_the_id_where_it_fits_far_better():
    items = pd.DataFrame({"id": ["a", "b"], "item_id": ["x", "y"], "name": ["A", "B"]})
    assert names(Dataset.from_tables(LIKES, items=items)) == {"a": "A", "b": "B"}


def test_the_preview_shows_roles_rows_and_facts(write, tmp_path):
    log, items = (
        write("a.csv", "Customer,sku,note\nu,\x1b[2J,x\n"),
        write("b.csv", "sku,genre\n\x1b[2J,Noir\n"),
    )
    line = (
        f"prepare --interactions {log} --items {items} --attributes genre --out {tmp_path / 'data'} "
        "--overwrite"
    )
    shown = run(line).stdout
    for part in ("user (Customer)  item (sku)", "not used: note", "\\x1b[2J --genre--> Noir"):
        assert part in shown
    assert "\x1b" not in shown and json.loads(run(f"{line} --json").stdout)["triples"] == 1


def test_numbers_as_spreadsheets_show_them():
    clear = ["1250,75", "1,250.75", "1.250,75", "1\u00a0250,75 €", "$1250.75", "1'250.75"]
    unclear = ["$1,250", "1 2", "4 stars"]
    with open_database() as database:
        cells = f"(SELECT unnest([{', '.join(map(literal, clear + unclear))}]) AS price)"
        assert database.column(f"SELECT {number('price')} FROM {cells}") == [1250.75] * 6 + [None] * 3
