"""What the code relies on in DGL itself."""

import ast
import inspect
import re
import subprocess
import sys
from operator import attrgetter

import pytest
import torch

from dglkg.graph.backend import dgl, graphbolt_can_load, one_thread
from tests.support import ENVIRONMENT, ROOT


def test_importing_dgl_is_silent_and_leaves_the_home_folder_alone(tmp_path):
    variables = {name: value for name, value in ENVIRONMENT.items() if name != "DGLBACKEND"}
    code = "import sys, dglkg.graph.backend; assert 'dgl.sparse' not in sys.modules"
    done = subprocess.run(
        [sys.executable, "-c", code], env=variables | {"HOME": str(tmp_path)}, capture_output=True
    )
    assert (done.returncode, done.stdout) == (0, b"")
    assert not list(tmp_path.iterdir())


def test_every_submodule_of_dgl_that_is_used_is_imported_by_name():
    nodes = [node for path in ROOT.glob("dglkg/**/*.py") for node in ast.walk(ast.parse(path.read_text()))]
    imported = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    chains = {ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute)}
    used = [chain for chain in chains if re.fullmatch(r"dgl\.[\w.]+", chain) and "._LIB." not in chain]
    modules = [name for name in used if inspect.ismodule(attrgetter(name.removeprefix("dgl."))(dgl))]
    assert "dgl.sampling" in modules
    assert [name for name in modules if not any(f"{each}.".startswith(f"{name}.") for each in imported)] == []


def test_walks_pad_dead_ends_and_give_the_edges_taken():
    graph = dgl.graph(([1, 0], [2, 1])).formats("csr")
    nodes, edges, _ = dgl.sampling.random_walk(graph, [0], length=3, return_eids=True)
    assert (nodes.tolist(), edges.tolist()) == ([[0, 1, 2, -1]], [[1, 0, -1]])


def test_walks_repeat_for_a_seed_on_one_thread():
    graph = dgl.rand_graph(20, 300)

    def walk(seed):
        with one_thread():
            dgl.seed(seed)
            return dgl.sampling.random_walk(graph, torch.arange(20), length=3)[0]

    assert torch.equal(walk(1), walk(1)) and not torch.equal(walk(1), walk(2))


def test_edge_softmax_runs_over_the_edges_into_a_node():
    weights = dgl.ops.edge_softmax(dgl.graph(([0, 0, 1], [2, 1, 2])), torch.tensor([[1.0], [5.0], [1.0]]))
    assert weights.flatten().tolist() == [0.5, 1.0, 0.5]


@pytest.mark.parametrize(
    ("built_for", "imports", "has_datapipes", "loads"),
    [
        (torch.__version__, "torch.utils.data", False, True),  # as in DGL 2.4
        (torch.__version__, "torchdata.datapipes.iter", False, False),
        (torch.__version__, "torchdata.datapipes.iter", True, True),
        ("1.0.0", "torch.utils.data", True, False),
    ],
)
def test_a_working_graphbolt_is_left_alone(tmp_path, monkeypatch, built_for, imports, has_datapipes, loads):
    files = {
        f"dgl_copy/graphbolt/libgraphbolt_pytorch_{built_for.split('+')[0]}.so": "",
        "dgl_copy/graphbolt/base.py": f"from {imports} import IterDataPipe",
        "torchdata/__init__.py": "",
        **({"torchdata/datapipes/__init__.py": ""} if has_datapipes else {}),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torchdata", raising=False)
    assert graphbolt_can_load(tmp_path / "dgl_copy") == loads
