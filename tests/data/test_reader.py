import bz2
import gzip
import io
import lzma
import zipfile

import pandas as pd
import pyarrow as pa
import pytest

from dglkg.data.dataset import Dataset
from dglkg.data.queries import read_ids, read_pairs
from dglkg.data.read import files
from dglkg.errors import DglkgError, on_command_line
from tests.data.views import facts, frame, names, pairs

CLEAN = "user,item\n007,a b\nJosé,7\n"
PAIRS = {("007", "a b"), ("José", "7")}


def zipped(**files: bytes) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.rstrip(),
        '\ufeff"User ID","movieId"\n"007","a b"\n"José","7"\n',
        "\n user_id:token , SONG \n\n 007 , a b \n,\n  \nJosé,\t7\n\n",
        'note,product,user\n"x, ""y""\nz", "a b",007\n,7,José\n',
        "movie,movie_id,user\nAlien,a b,007\nHeat,7,José\n",
        "user;item;note, or remark\n007;a b;1,5\nJosé;7;\n",
        'user item\n007 "a b"\nJosé 7\n',
    ],
)
def test_ways_of_saving_give_the_same_pairs(write, text):
    data = Dataset.from_tables(write("a.csv", text))
    assert pairs(data) == PAIRS
    assert data.dropped == {}


@pytest.mark.parametrize(
    ("suffix", "pack"),
    [
        ("gz", gzip.compress),
        ("BZ2", bz2.compress),
        ("xz", lzma.compress),
        ("zst", lambda content: pa.compress(content, "zstd", asbytes=True)),
        ("zip", lambda content: zipped(a=content)),
    ],
)
def test_compressed_text_and_parquet(write, suffix, pack):
    parquet = frame("user item", PAIRS).to_parquet()
    assert pairs(Dataset.from_tables(write(f"a.csv.{suffix}", pack(CLEAN.encode())))) == PAIRS
    assert pairs(Dataset.from_tables(write(f"a.parquet.{suffix}", pack(parquet)))) == PAIRS


@pytest.mark.parametrize(
    ("text", "dropped", "said"),
    [
        ("Sales, by user\n\n" + CLEAN, {"lines_above_header": 1}, "above the header"),
        (CLEAN + CLEAN[:10], {"repeated_headers": 1}, "repeats of the header"),
        (CLEAN + "\nbob,\n", {"rows_with_empty_id": 1}, "a.csv, line 5"),
    ],
)
def test_what_is_left_out_is_counted(write, text, dropped, said):
    data = Dataset.from_tables(write("a.csv", text))
    assert (pairs(data), data.dropped) == (PAIRS, dropped)
    assert said in data.warnings[0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CLEAN + "\nbob,x,y\n", "a.csv, line 5 should have 2 cells and has 3"),
        ("a.csv", CLEAN + "bob\n", "a.csv, line 4 should have 2 cells and has 1"),
        ("a.csv", 'user,item,note\na,b,"open\nc,d,e\n', "a.csv, line 2 cannot be read"),
        ("a.csv", CLEAN + 'bob,"open\nc,d\n', "a.csv, line 4 cannot be read"),
        ("a.jsonl", '{"user": 1, "item": 2}\n{"user": \n', "a.jsonl is not valid JSON"),
        ("a.json", frame("user item", PAIRS).to_json(), "not a table of JSON records"),
        ("a.json", "", "not a table of JSON records"),
        ("a.csv", 'user,item\na,"b\nc,d"\n', "line 3.*stray quotes"),
        ("a.csv", CLEAN[10:], "no 'user' column.*--no-header"),
        ("a.csv", "who,item\na,b\n", "--column user=HEADING"),
        ("a.csv", "user,song,movie\na,b,c\n", "'song' and 'movie' could both be the item"),
        ("a.csv", CLEAN.encode("cp1252"), "--encoding"),
        ("a.csv", CLEAN.encode("utf-16"), "--encoding"),
        ("a.csv", "user,item\n".encode("utf-16-le"), "--encoding"),
        ("a.csv", CLEAN + "bob,a\0b\n", "a.csv, line 4 holds a NUL"),
        ("train2id.txt", "1\n0 1 0\n", "OpenKE's layout; give its folder"),
        ("a.csv", "\n", "a.csv is empty"),
        ("a.csv", "user,item\n", "no interactions to train on"),
        ("a.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-9], "a.csv.gz cannot be read"),
        ("a.zip", zipped(a=b"", b=b""), "holds 2 files"),
        ("a.parquet", b"PAR1\x15 cut short", "a.parquet cannot be read"),
        ("a.xlsx", b"PK", "cannot be read as a workbook"),
    ],
    ids=range(22),
)
def test_a_bad_file_is_refused_with_its_cause(write, name, content, message):
    with pytest.raises(DglkgError, match=message):
        Dataset.from_tables(write(name, content))


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN[10:], {"no_header": True}),
        ("Who,item,user\n007,a b,x\nJosé,7,y\n", {"columns": {"user": "who"}}),
    ],
)
def test_the_option_that_a_message_names_settles_it(write, content, options):
    assert pairs(Dataset.from_tables(write("a.csv", content), **options)) == PAIRS


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoding": "klingon"}, "--encoding 'klingon'"),
        ({"columns": {"user": "Acount"}}, "user=Acount fits no table"),
        ({"columns": {"person": "user"}}, "--column person=user names no role"),
        ({"split": "80/20"}, "--split is"),
        ({"split": "80/20/10"}, "--split is"),
        ({"memory": "1MB"}, "--memory is"),
        ({"event_weights": "view"}, "NAME=WEIGHT"),
        ({"split_by": "day"}, "--split-by is"),
        ({"split_by": "time"}, "needs a timestamp"),
        ({"min_rating": 3}, "needs a rating"),
        ({"attributes": "Genre"}, "give --items"),
        ({"links": "links.csv"}, "--links needs --triples"),
        ({"triples": "absent.csv"}, "absent.csv does not exist"),
    ],
)
def test_a_wrong_option_is_named(write, options, message):
    with pytest.raises(DglkgError, match=message):
        Dataset.from_tables(write("a.csv", CLEAN), **options)


def test_messages_in_python_name_keyword_arguments(write):
    on_command_line.set(False)
    with pytest.raises(DglkgError, match="columns={'user': 'HEADING'}.*give no_header=True"):
        Dataset.from_tables(write("a.csv", CLEAN[10:]))


def test_bare_quotes_in_a_tsv_are_text(write):
    data = Dataset.from_tables(write("a.tsv", 'user\titem\nu\t"Heat" (1995)\nv\t"open\n'))
    assert pairs(data) == {("u", '"Heat" (1995)'), ("v", '"open')}
    assert "quotes" in data.warnings[0]


def test_typed_ids_match_their_text(write):
    train = write("a.parquet", pd.DataFrame({"user": [1, 1, 2], "item": [10**15, None, 7.0]}).to_parquet())
    valid = pd.DataFrame({"user": pd.Categorical([1]), "item": pd.array([7], dtype="Int64")})
    data = Dataset.from_tables(train, valid=valid, test=write("b.csv", f"user,item\n2,{10**15}\n"))
    assert data.ids.to_pylist() == ["1", "2", "7", str(10**15)]
    assert data.dropped == {"rows_with_empty_id": 1}


def test_mixed_ids_keep_their_text_and_inexact_ones_are_refused():
    data = Dataset.from_tables(frame("user item", [(1, 10**20), ("b", 2)]))
    assert pairs(data) == {("1", "100000000000000000000"), ("b", "2")}
    with pytest.raises(DglkgError, match="too large to be exact"):
        Dataset.from_tables(pd.DataFrame({"user": [1], "item": [1e18]}))


def test_chunks_join_up(write, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", 30)
    monkeypatch.setattr("dglkg.data.read.table.BATCH", 7)
    rows = [[f"u{n % 7}", f"i{n % 11}"] for n in range(100)]
    text = "user,item\n" + "".join(f"{user},{item}{' ' * (n % 2)}\n" for n, (user, item) in enumerate(rows))
    assert read_pairs(write("a.csv", text)).to_numpy().tolist() == rows


@pytest.mark.parametrize(
    "text",
    [
        "code,title,genre\n7,Heat,Crime\n",
        "My films\n\ncode;Title;GENRE\n7;Heat;Crime\n",
        ",code,title,genre\n0,7,Heat,Crime\n",
        "title,genre,movieId\nHeat,Crime,7\n",
    ],
)
def test_the_id_column_of_an_items_table(write, text):
    data = Dataset.from_tables(write("a.csv", CLEAN), items=write("b.csv", text), attributes="genre")
    assert (names(data)["7"], facts(data)) == ("Heat", {("item:7", "genre", "genre:Crime")})


@pytest.mark.parametrize("index", [pd.RangeIndex(7, 9, name="code"), pd.Index(["7", "z"], name="code")])
def test_an_index_and_lists_in_an_items_table(write, index):
    items = pd.DataFrame({"tags": [["x", "y"], []]}, index=index)
    for source in (items, write("b.parquet", items.to_parquet())):
        data = Dataset.from_tables(write("a.csv", CLEAN), items=source, attributes="tags")
        assert facts(data) == {("item:7", "tags", "tags:x"), ("item:7", "tags", "tags:y")}


def test_an_items_table_with_no_header_never_loses_its_first_row(write):
    tables = {"interactions": write("a.csv", CLEAN), "items": write("b.csv", "Madrid,A city\n7,Heat\n")}
    with pytest.raises(DglkgError, match="--no-header"):
        Dataset.from_tables(**tables)
    assert names(Dataset.from_tables(**tables, no_header=True)) == {"Madrid": "A city", "7": "Heat"}


def test_pairs_keep_their_order_and_repeats(write):
    rows = [["b", "007"], ["NA", "7"], ["b", "007"]]
    text = "item,user,label\n007,b,0\n7,NA,1\n007,b,0\n"
    for source in (write("a.csv", text), frame("user item", rows), [("b", "007"), ("NA", 7), ("b", "007")]):
        assert read_pairs(source).to_numpy().tolist() == rows
    assert read_pairs([]).shape == (0, 2)


def test_every_query_must_be_whole(write):
    with pytest.raises(DglkgError, match="a.csv, line 3 has no item"):
        read_pairs(write("a.csv", "user,item\na,b\nc,\n"))
    with pytest.raises(DglkgError, match="the line 'user,item'"):
        read_pairs(write("a.csv", "a,b\n"))
    with pytest.raises(DglkgError, match="tuples"):
        read_pairs(("u1", "i1"))


@pytest.mark.parametrize(
    "text",
    [
        "007\nbook\nSmith, J\n",
        '\ufeff007\r\n\r\n book \r\n"Smith, J"',
        "Item ID\n007\nbook\nSmith, J\n",
        "id\n007\nbook\nSmith, J\n",
        "On sale\nitem\n007\nbook\nSmith, J\n",
        "price;product\n1;007\n2;book\n3;Smith, J\n",
    ],
)
def test_lists_of_ids_as_people_type_them(write, text):
    assert read_ids(write("a.txt", text), "item") == ["007", "book", "Smith, J"]


def test_a_first_id_that_may_be_a_header_is_pointed_out(write, caplog):
    assert read_ids(write("a.txt", "book\npen\n"), "item") == ["pen"]
    assert "'book' was taken as the header" in caplog.text
