"""Parts are checked against the data's own triples, and cuts against graphs whose best cut is known."""

import os
import resource
import shutil
import signal
import sys
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import save_file

import dglkg
from dglkg.graph.backend import dgl
from dglkg.graph.part import Part
from dglkg.models.kgat.start import prepare
from dglkg.partitioning import methods, workspace
from dglkg.storage import Manifest, checksum, checksums
from dglkg.training.staging import Staging
from tests.support import generated, hops, small, start


def read_parts(folder, count):
    graphs = [dgl.load_graphs(str(folder / f"part-{index}.dgl"))[0][0] for index in range(count)]
    return [Part(graph, int(graph.ndata["owned"].sum())) for graph in graphs]


def edges_of(part):
    columns = part.numbers[part.heads], part.relations, part.numbers[part.tails]
    return list(zip(*(column.tolist() for column in columns), strict=True))


def knowledge_graph(rows):
    return dglkg.Dataset.from_tables(triples=pd.DataFrame(rows, columns=["head", "relation", "tail"]))


@pytest.mark.parametrize("method", ["auto", "metis", "stream", "random"])
@pytest.mark.parametrize(("seed", "count"), [(0, 1), (1, 2), (2, 3), (3, 7)])
def test_each_node_and_edge_lands_in_exactly_one_part(tmp_path, method, seed, count):
    data = generated(seed)
    report = dglkg.partition(data, count, tmp_path / "parts", method=method)
    parts = read_parts(tmp_path / "parts", count)
    assert sorted(edge for part in parts for edge in edges_of(part)) == hops(data)
    assert sorted(node for part in parts for node in part.owned.tolist()) == list(range(data.n_nodes))

    cut = 0
    for part in parts:
        owned, edges = set(part.owned.tolist()), edges_of(part)
        assert {head for head, _, _ in edges} <= owned
        assert set(part.halo.tolist()) == {tail for _, _, tail in edges} - owned
        assert part.graph.ndata["type"].tolist() == data.types[part.numbers].tolist()
        assert edges == sorted(edges)
        first_edges = part.graph.ndata["first_edge"].tolist()
        assert (
            first_edges == np.searchsorted([head for head, _, _ in hops(data)], part.numbers.numpy()).tolist()
        )
        cut += sum(tail not in owned for _, _, tail in edges)
    total = len(hops(data))
    assert report["edge_cut"] == pytest.approx(cut / total)
    assert report["edge_imbalance"] == pytest.approx(max(len(part.heads) for part in parts) * count / total)
    assert report["halo_share"] == pytest.approx(sum(len(part.halo) for part in parts) / count / data.n_nodes)


@pytest.mark.parametrize("method", ["metis", "stream"])
def test_two_clusters_are_found_which_random_does_not(tmp_path, method):
    data = knowledge_graph(
        [(f"{side}{a}", "near", f"{side}{b}") for side in "xy" for a in range(20) for b in range(a)]
    )
    assert dglkg.partition(data, 2, tmp_path / "parts", method=method)["edge_cut"] == 0
    assert dglkg.partition(data, 2, tmp_path / "random", method="random")["edge_cut"] > 0.4


@pytest.mark.parametrize("method", ["metis", "stream"])
def test_nodes_are_balanced_as_well_as_edges(tmp_path, method):
    """The clique and the ring have as many edges, and the ring has nearly all the nodes."""
    clique = [(f"c{a}", "near", f"c{b}") for a in range(40) for b in range(a)]
    ring = [(f"r{a}", "near", f"r{(a + 1) % 780}") for a in range(780)]
    report = dglkg.partition(
        knowledge_graph([*clique, *ring, ("c0", "near", "r0")]), 2, tmp_path / "parts", method=method
    )
    assert report["node_imbalance"] <= 1.1 and report["edge_imbalance"] <= 1.1


@pytest.mark.parametrize(
    ("rows", "count"),
    [
        (
            [("hub", name, f"n{n}") for name in ("a", "http://b/c:d") for n in range(1500)]
            + [("n0", "rare", "n1")],
            4,
        ),
        ([(f"n{n}", "interact", f"n{n}") for n in range(5)], 2),  # only self-loops: isolated nodes to METIS
        ([("a", "r", "b"), ("b", "r", "c")], 3),
    ],
)
def test_awkward_graphs_partition(cli, tmp_path, rows, count):
    data = knowledge_graph(rows)
    data.save(tmp_path / "data")
    report = cli("partition", "data", "--parts", count, "--out", "parts", "--json")
    assert sorted(edge for part in read_parts(tmp_path / "parts", count) for edge in edges_of(part)) == hops(
        data
    )
    assert cli("info", "parts", "--json")["edge_cut"] == report["edge_cut"]
    assert "no training interactions" in cli("train", "kgat", "parts", "--out", "run", code=2)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("count", [0, 10_000])
def test_an_impossible_number_of_parts_is_refused(data, tmp_path, count):
    with pytest.raises(dglkg.DglkgError, match="parts must be from 1"):
        dglkg.partition(data, count, tmp_path / "parts")
    assert not list(tmp_path.iterdir())


def test_the_input_is_never_overwritten(cli, data):
    data.save("data")
    assert "would replace the input" in cli(
        "partition", "data", "--parts", 2, "--out", "data", "--overwrite", code=2
    )


def test_owners_that_are_out_of_range_are_refused(data, tmp_path):
    dglkg.partition(data, 2, tmp_path / "parts")
    save_file({"owners": np.full(data.n_nodes, 2, np.int16)}, tmp_path / "parts/owners.safetensors")
    manifest = Manifest.read(tmp_path / "parts", "parts")
    manifest.files["owners.safetensors"] = checksum(tmp_path / "parts/owners.safetensors")
    manifest.write()
    with pytest.raises(dglkg.DglkgError, match="is damaged; partition"):
        prepare(Staging(small("kgat").fitted_to(data), data, tmp_path, 2, tmp_path / "parts", [], None))


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """A DATA folder of 4,000 nodes in four communities, and the share of its edges that run between them."""
    random = np.random.default_rng(0)
    members = random.permutation(4000).reshape(4, -1)
    home, other = random.integers(4, size=(2, 60_000))
    target = np.where(random.random(len(home)) < 0.2, other, home)
    heads, tails = (members[side, random.integers(1000, size=len(side))] for side in (home, target))
    folder = tmp_path_factory.mktemp("planted") / "data"
    knowledge_graph({"head": heads, "relation": (heads % 3).astype(str), "tail": tails}).save(folder)
    return folder, np.mean(home != target)


@pytest.mark.parametrize("most_clusters", [methods.MOST_CLUSTERS, 100], ids=["one level", "several levels"])
def test_stream_finds_planted_communities(planted, tmp_path, monkeypatch, most_clusters):
    monkeypatch.setattr(methods, "MOST_CLUSTERS", most_clusters)
    report = dglkg.partition(planted[0], 4, tmp_path / "parts", method="stream")
    assert report["edge_cut"] == pytest.approx(planted[1], abs=0.002)
    assert max(report["node_imbalance"], report["edge_imbalance"]) < 1.05


def test_stream_cuts_a_grid_along_lines(tmp_path):
    """Moving single nodes is not enough on a grid. The best cut into four parts has 120 of its edges."""
    grid = np.random.default_rng(0).permutation(60 * 60).reshape(60, 60)
    heads, tails = np.append(grid[1:], grid[:, 1:]), np.append(grid[:-1], grid[:, :-1])
    data = knowledge_graph({"head": heads, "relation": "beside", "tail": tails})
    assert dglkg.partition(data, 4, tmp_path / "parts", method="stream")["edge_cut"] * len(heads) < 1.5 * 120


def test_threads_batches_and_the_source_do_not_change_the_parts(planted, tmp_path, monkeypatch):
    monkeypatch.setattr("dglkg.partitioning.disk_graph.BLOCK_EDGES", 1000)
    dglkg.partition(dglkg.Dataset.load(planted[0]), 3, tmp_path / "whole", method="stream", threads=1)
    monkeypatch.setattr(workspace, "SMALLEST_BATCH", 100)
    monkeypatch.setattr(dglkg.Dataset, "load", None)  # a folder is read in batches
    dglkg.partition(planted[0], 3, tmp_path / "batches", method="stream", threads=3, memory="4MB")
    whole, batches = (tmp_path / name / "owners.safetensors" for name in ("whole", "batches"))
    assert checksum(whole) == checksum(batches)
    monkeypatch.undo()
    data = dglkg.Dataset.load(planted[0])
    assert sorted(edge for part in read_parts(batches.parent, 3) for edge in edges_of(part)) == hops(data)


@pytest.mark.parametrize("method", ["metis", "stream"])
def test_a_seed_gives_the_same_parts_whatever_was_in_memory(tmp_path, method):
    random, found = np.random.default_rng(0), set()
    heads = random.zipf(1.3, 30_000) % 3000
    tails = (heads + random.integers(1, 750, len(heads))) % 3000
    data = knowledge_graph({"head": heads, "relation": "near", "tail": tails})
    for _ in range(8):
        litter = [random.integers(-9, 9, size) for size in random.integers(10, 20_000, 40)]
        del litter
        dglkg.partition(data, 16, tmp_path / "parts", method=method, overwrite=True)
        found.add(checksum(tmp_path / "parts/owners.safetensors"))
    assert len(found) == 1


def test_auto_keeps_the_smaller_cut_among_the_methods_that_fit(planted, tmp_path, monkeypatch):
    def kept(**options):
        return dglkg.partition(planted[0], 4, tmp_path / "parts", overwrite=True, **options)["method"]

    with monkeypatch.context() as patch:
        patch.setitem(methods.METHODS, "metis", methods.METHODS["random"])
        assert kept() == "stream"
    monkeypatch.setitem(methods.METHODS, "stream", methods.METHODS["random"])
    assert (kept(), kept(memory="5MB")) == ("metis", "stream")
    with pytest.raises(dglkg.DglkgError, match="needs about .*raise memory, or use method='stream'"):
        kept(method="metis", memory="5MB")


def test_a_budget_that_cannot_be_kept_is_a_warning(planted, tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr("dglkg.progress.log.warning", warnings.append)
    dglkg.partition(planted[0], 2, tmp_path / "parts", method="random", memory="100KB")
    assert len(warnings) == 1 and "more than memory" in warnings[0]


@pytest.mark.parametrize(
    ("flag", "value"), [("--method", "best"), ("--format", "csv"), ("--memory", "2"), ("--threads", 0)]
)
def test_a_bad_option_is_named(cli, data_folder, tmp_path, flag, value):
    assert flag in cli("partition", data_folder, "--parts", 2, "--out", "parts", flag, value, code=2)
    assert not list(tmp_path.iterdir())


def test_the_data_is_linked_and_the_files_follow_the_umask(data_folder, tmp_path):
    before = os.umask(0o022)
    try:
        dglkg.partition(data_folder, 2, tmp_path / "parts")
    finally:
        os.umask(before)
    is_linked = (tmp_path / "parts/data/train.parquet").samefile(data_folder / "train.parquet")
    assert is_linked == (os.geteuid() != 0)
    written = [path for path in (tmp_path / "parts").iterdir() if path.is_file()]
    assert len(written) == 4 and {path.stat().st_mode & 0o777 for path in written} == {0o644}


def test_numbers_out_of_range_are_refused(data_folder, tmp_path):
    folder = shutil.copytree(data_folder, tmp_path / "data", copy_function=shutil.copyfile)
    manifest = Manifest.read(folder, "data")
    pq.write_table(pa.table({"head": [0], "relation": [1], "tail": [10**6]}), folder / "triples.parquet")
    manifest.files["triples.parquet"] = checksum(folder / "triples.parquet")
    manifest.write()
    with pytest.raises(dglkg.DglkgError, match="triples.parquet is damaged"):
        dglkg.partition(folder, 2, tmp_path / "parts")


def test_too_little_free_disk_is_refused_at_the_start(data_folder, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(dglkg.DglkgError, match="free some space"):
        dglkg.partition(data_folder, 2, tmp_path / "parts")
    assert not list(tmp_path.iterdir())


@contextmanager
def files_limited_to(size):
    """Writes beyond this size fail, as they do on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("format", ["dglkg", "distdgl"])
def test_a_disk_that_fills_is_one_error_and_keeps_the_old_parts(data_folder, tmp_path, format):
    """The limits stop a temporary file, the middle of a part's file, and its last byte."""
    out = tmp_path / "parts"
    dglkg.partition(data_folder, 1, out, format=format)
    before, size = checksums(out), max(path.stat().st_size for path in out.rglob("*.dgl"))
    for limit in (100, size * 3 // 4, size - 1):
        with pytest.raises(dglkg.DglkgError, match="could not write .*parts"), files_limited_to(limit):
            dglkg.partition(data_folder, 1, out, format=format, overwrite=True)
        assert checksums(out) == before and list(tmp_path.iterdir()) == [out]


def test_nothing_is_left_behind_when_the_process_is_killed(data_folder, tmp_path):
    script = (
        "import os, sys, dglkg; from dglkg.partitioning import formats\n"
        "formats.PartWriter.finish = lambda self, _: (print(*os.listdir(self.folder), flush=True), "
        "os.kill(os.getpid(), 9))\n"
        "dglkg.partition(sys.argv[1], 2, 'parts', method='random')"
    )
    process = start(sys.executable, "-c", script, data_folder, cwd=tmp_path)
    written, _ = process.communicate()  # the pipes close once the cleaning shell has ended too
    assert process.returncode == -signal.SIGKILL and "part-1.dgl" in written
    assert not list(tmp_path.iterdir())
