import zipfile
from pathlib import Path

import pytest

from dglkg.data.dataset import Dataset
from dglkg.errors import DglkgError
from tests.data.views import facts, names, pairs

SHARED = Path(__file__).parents[3] / "shared" / "data"


def test_kgat_layout(write, tmp_path):
    write("train.txt", "0 0 1 1\r\n1 1 \n\n")
    write("test.txt", "0 \n1 0\n")
    write("item_list.txt", "org_id remap_id freebase_id\nA 0 m.a\n7B 17B\nC 2\n")
    write("entity_list.txt", f"org_id remap_id\nm.a 0\nNew York {10**12}\nbroken\n")
    write("relation_list.txt", "org_id remap_id\nhttp://example.org/place 0\n")
    with zipfile.ZipFile(tmp_path / "kg_final.txt.zip", "w") as archive:
        archive.writestr("kg_final.txt", f"0 0 {10**12}\n\n2\t5\t1 \n")
        archive.writestr("__MACOSX/._kg_final.txt", "")
    data = Dataset.from_folder(tmp_path, split="100/0/0")
    assert (pairs(data, "train"), pairs(data, "test")) == ({("0", "0"), ("0", "1"), ("1", "1")}, {("1", "0")})
    assert facts(data) == {
        ("item:0", "http://example.org/place", f"place:{10**12}"),
        ("item:2", "5", "item:1"),
    }
    assert names(data) == {"0": "A", "1": "7B", "2": "C", str(10**12): "New York"}
    assert data.dropped == {"lines_with_no_item": 1, "lines_with_no_number": 1}


def test_recbole_layout(write, tmp_path):
    write("a.b.inter", "user_id:token\titem_id:token\trating:float\n1\t1\t5\n1\t2\t2\n")
    write("a.b.item", "item_id:token\tmovie_title:token_seq\tclass:token_seq\n1\tThe One\tWar Drama\n")
    write("a.b.kg", "head_id:token\trelation_id:token\ttail_id:token\nm.1\tby\tm.9\n")
    write("a.b.link", "item_id:token\tentity_id:token\n2\tm.1\n")
    data = Dataset.from_folder(tmp_path, min_rating=3, attributes="class")
    assert (pairs(data), names(data)["1"]) == ({("1", "1")}, "The One")
    assert facts(data) == {
        ("item:2", "by", "by:m.9"),
        ("item:1", "class", "class:War"),
        ("item:1", "class", "class:Drama"),
    }


def test_openke_layout(write, tmp_path):
    write("train2id.txt", "2\n0 1 0\n1 2 1\n")
    write("test2id.txt", "1\n2 0 0\n")
    write("entity2id.txt", "3\nann\t0\nbo\t1\nNew York\t2\n")
    write("relation2id.txt", "2\nknows\t0\nin\t1\n")
    data = Dataset.from_folder(tmp_path)
    triples = {(head[-1], relation, tail[-1]) for head, relation, tail in facts(data)}
    assert triples == {("0", "knows", "1"), ("1", "in", "2"), ("2", "knows", "0")}
    assert (names(data), data.dropped) == ({"0": "ann", "1": "bo", "2": "New York"}, {})


def test_recbole_splits_are_kept(write, tmp_path):
    for split in ("train", "valid", "test"):
        write(f"shop.{split.replace('valid', 'dev')}.inter", f"user_id:token\titem_id:token\nu\t{split}\n")
    data = Dataset.from_folder(tmp_path)
    assert all(pairs(data, split) == {("u", split)} for split in ("train", "valid", "test"))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"notes.txt": ""}, "neither train.txt"),
        ({"train.txt": "0 1 5\n0 2 4\n"}, "not in KGAT's layout"),
        ({"a.inter": "", "b.inter": ""}, r"several data sets \(a, b\)"),
        ({"train.txt": "user item\n0 1\n"}, "train.txt, line 1: 'user' is not a whole number"),
        ({"train.txt": "0 1\n", "kg_final.txt": "1 0 2\n1 0\n"}, "kg_final.txt, line 2 should have 3 cells"),
    ],
)
def test_a_bad_folder_is_refused(write, tmp_path, files, message):
    for name, text in files.items():
        write(name, text)
    with pytest.raises(DglkgError, match=message):
        Dataset.from_folder(tmp_path)


@pytest.mark.skipif(not (SHARED / "ml-100k").is_dir(), reason="needs ml-100k, which may not be passed on")
def test_movielens():
    data = Dataset.from_folder(SHARED / "ml-100k", min_rating=0)
    assert (data.n_users, data.n_items, len(data.triples), len(pairs(data))) == (943, 1682, 91_631, 100_000)
    assert names(data)["1"] == "Toy Story"
