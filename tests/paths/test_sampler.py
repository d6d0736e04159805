import os
import sys
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import dglkg
from dglkg import PathSampler
from dglkg.paths.sample import finder
from tests.support import assert_real_path, finish, generated, named_hops, start


def every_pair(data):
    ids = data.ids.to_pylist()
    return [(user, item) for user in ids[: data.n_users] for item in ids[data.n_users :][: data.n_items]]


def as_tuples(frame):
    return [
        (
            tuple(zip(row.nodes, row.types, strict=True)),
            tuple(zip(row.relations, map(bool, row.inverse), strict=True)),
        )
        for row in frame.itertuples()
    ]


def brute_force(data, max_hops):
    onward, found = defaultdict(list), set()
    for head, relation, inverse, tail in named_hops(data):
        onward[head].append(((relation, inverse), tail))

    def extend(nodes, relations):
        if len(relations) >= 2 and nodes[-1][1] == "item":
            found.add((nodes, relations))
        for relation, tail in onward[nodes[-1]] if len(relations) < max_hops else []:
            if tail not in nodes:
                extend((*nodes, tail), (*relations, relation))

    for node in [node for node in onward if node[1] == "user"]:
        extend((node,), ())
    return found


@pytest.mark.parametrize(("seed", "max_hops"), [(0, 2), (1, 3), (2, 4), (3, 5), (4, 6), (5, 6)])
def test_enough_walks_find_every_path_once_and_no_other(seed, max_hops):
    data = generated(seed, users=5, items=8, each=3, entities=7)
    found = as_tuples(
        PathSampler(data, max_hops=max_hops, per_pair=2_000, walks=4_096, seed=seed).sample(every_pair(data))
    )
    assert found and len(found) == len(set(found))
    assert set(found) == brute_force(data, max_hops)


def test_paths_are_real_within_budget_and_never_use_their_own_or_a_held_out_edge(data):
    frame, graph = PathSampler(data, max_hops=6, per_pair=7).sample(every_pair(data)), named_hops(data)
    ids = np.array(data.ids.to_pylist())
    held_out = {frozenset(pair) for pair in ids[np.concatenate([data.valid, data.test])]}
    for path in frame.to_dict("records"):
        assert_real_path(path, graph)
        assert (path["nodes"][0], path["nodes"][-1]) == (path["user"], path["item"])
        used = set(map(frozenset, zip(path["nodes"], path["nodes"][1:], strict=False)))
        assert not used & held_out and frozenset((path["user"], path["item"])) not in used
    assert frame.groupby(["user", "item"]).size().max() == 7
    assert set(frame["relations"].map(len)) == {2, 3, 4, 5, 6}


def test_a_pairs_paths_depend_on_the_seed_alone(data):
    pairs = every_pair(data)
    together = PathSampler(data).sample(pairs)
    alone = as_tuples(PathSampler(data).sample([pairs[500]]))
    assert alone == as_tuples(
        together[(together["user"] == pairs[500][0]) & (together["item"] == pairs[500][1])]
    )
    assert alone != as_tuples(PathSampler(data, seed=1).sample([pairs[500]]))
    assert as_tuples(PathSampler(data).sample([pairs[500]] * 2)) == alone * 2


def test_the_file_is_the_same_for_any_workers_and_the_report_counts_it(data, tmp_path, monkeypatch):
    monkeypatch.setattr(finder, "PATHS_AT_ONCE", 1_000)
    pairs = every_pair(data)
    reports = [
        PathSampler(data, max_hops=3, workers=n).write(pairs, tmp_path / f"{n}.parquet") for n in (1, 3)
    ]
    table = pq.read_table(tmp_path / "1.parquet")
    assert table.equals(pq.read_table(tmp_path / "3.parquet"))
    frame = table.to_pandas()
    assert as_tuples(frame) == as_tuples(PathSampler(data, max_hops=3).sample(pairs))
    patterns = Counter(
        ">".join("~" * inverse + name for name, inverse in path[1]) for path in as_tuples(frame)
    )
    for report in reports:
        assert report["paths"] == len(frame)
        assert report["coverage"] == len(frame[["user", "item"]].drop_duplicates()) / len(pairs) < 1
        assert report["by_length"] == Counter(str(len(hops)) for hops in frame["relations"])
        assert report["by_pattern"] == patterns


def test_no_paths_is_an_empty_table(data, tmp_path):
    assert PathSampler(data, max_hops=2).write([("u0", "i23")], tmp_path / "none.parquet")["coverage"] == 0
    assert pq.read_schema(tmp_path / "none.parquet").names == [
        "user",
        "item",
        "nodes",
        "types",
        "relations",
        "inverse",
    ]


def test_patterns_keep_only_their_paths(data):
    frame = PathSampler(data, patterns=["interact > r0 > ~r0"]).sample(every_pair(data))
    assert {path[1] for path in as_tuples(frame)} == {(("interact", False), ("r0", False), ("r0", True))}


def test_a_hub_neither_breaks_the_budget_nor_crowds_out_the_rest():
    triples = [(f"i{n}", "language", "English") for n in range(100_000)] + [
        (f"i{n}", "by", "Ada") for n in (0, 99_999)
    ]
    liked = [("u", f"i{n}") for n in range(900)] + [("other", f"i{n}") for n in range(900, 100_000)]
    frames = (
        pd.DataFrame(liked, columns=["user", "item"]),
        pd.DataFrame(triples, columns=["head", "relation", "tail"]),
    )
    data = dglkg.Dataset.from_tables(frames[0], triples=frames[1], split="100/0/0")

    def through(**settings):
        frame = PathSampler(data, max_hops=3, walks=4_096, **settings).sample([("u", "i99999")])
        return sorted(nodes[2] for nodes in frame["nodes"])

    for seed in range(3):
        assert through(per_pair=3, seed=seed) == ["Ada", "English", "English"]
    assert through(max_degree=1_000) == ["Ada"]


def test_a_dead_worker_is_an_error_and_leaves_no_file(data, tmp_path, monkeypatch):
    monkeypatch.setattr(finder, "PATHS_AT_ONCE", 1_000)
    parent, find = os.getpid(), finder.PathFinder.__call__

    def dying(self, users, items):
        if os.getpid() != parent and users[0] > 10:
            os._exit(9)
        return find(self, users, items)

    monkeypatch.setattr(finder.PathFinder, "__call__", dying)
    with pytest.raises(dglkg.DglkgError, match="worker died"):
        PathSampler(data, workers=2).write(every_pair(data), tmp_path / "paths.parquet")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_hops": 7}, "max_hops"),
        ({"per_pair": 10**9}, "per_pair"),
        ({"workers": 0}, "workers must be"),
        ({"patterns": ["interact>nope"]}, "no relation 'nope'"),
        ({"patterns": ["interact"]}, "1 hops"),
    ],
)
def test_bad_settings_are_refused(data, settings, message):
    with pytest.raises(dglkg.DglkgError, match=message):
        PathSampler(data, **settings)


@pytest.mark.parametrize("relation", ["<http://x/y>", "a>b"])
def test_a_pattern_may_name_a_relation_that_holds_the_separator(data, relation):
    renamed = replace(data, relations=[relation if name == "r0" else name for name in data.relations])
    frame = PathSampler(renamed, patterns=[f"interact>{relation} > ~{relation}"]).sample(every_pair(data))
    assert {tuple(names) for names in frame["relations"]} == {("interact", relation, relation)}
    with pytest.raises(dglkg.DglkgError, match="no relation '<http://x/z>'"):
        PathSampler(renamed, patterns=["interact><http://x/z>"])


INTERRUPTED = """
import os, signal, time
from dglkg.cli import main
from dglkg.paths.sample import finder

os.setpgid(0, 0)
parent, find = os.getpid(), finder.PathFinder.__call__

def interrupting(self, users, items):
    if os.getpid() != parent and users[0] == 0:
        time.sleep(0.3)  # The other worker is idle by now.
        os.killpg(parent, signal.SIGINT)  # A terminal sends Ctrl-C to the whole process group.
    return find(self, users, items)

finder.PATHS_AT_ONCE, finder.PathFinder.__call__ = 4_000, interrupting
main()
"""


def test_ctrl_c_with_workers_gives_no_traceback_and_no_file(data, tmp_path):
    data.save(tmp_path / "data")
    pd.DataFrame(every_pair(data), columns=["user", "item"]).to_csv(tmp_path / "pairs.csv", index=False)
    words = ["paths", "data", "--pairs", "pairs.csv", "--out", "paths.parquet", "--workers", 2]
    _, errors = finish(start(sys.executable, "-c", INTERRUPTED, *words, cwd=tmp_path), 130)
    assert "Traceback" not in errors
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "pairs.csv"]
