"""The one place that imports DGL, with the work-arounds that it needs."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import torch


def _graphbolt_can_load() -> bool:
    """GraphBolt needs a library built for this very torch, and torchdata's retired datapipes."""
    dgl_spec, torchdata = find_spec("dgl"), find_spec("torchdata")
    if not (dgl_spec and dgl_spec.origin and torchdata and torchdata.origin):
        return False
    libraries = Path(dgl_spec.origin).parent.glob(f"graphbolt/*_{torch.__version__.split('+')[0]}.*")
    return any(libraries) and Path(torchdata.origin).with_name("datapipes").exists()


os.environ.setdefault("DGLBACKEND", "pytorch")  # or DGL prints, and writes to the home folder
if "dgl" not in sys.modules and not _graphbolt_can_load():
    # `import dgl` asks GraphBolt for this one name. We use none of it.
    placeholder = sys.modules["dgl.graphbolt"] = ModuleType("dgl.graphbolt")
    vars(placeholder)["FusedCSCSamplingGraph"] = type("FusedCSCSamplingGraph", (), {})

import dgl  # noqa: E402


@contextmanager
def one_thread() -> Iterator[None]:
    """DGL's random numbers repeat only for one thread count."""
    threads = torch.get_num_threads()
    dgl.utils.set_num_threads(1)
    try:
        yield
    finally:
        dgl.utils.set_num_threads(threads)


@cache
def dgl_has_cuda() -> bool:
    try:
        return torch.cuda.is_available() and bool(dgl.graph(([0], [0])).to("cuda").num_edges())
    except dgl.DGLError:
        return False


# DGL mixes into a seed the order in which threads first drew a number. Be the first.
with one_thread():
    dgl.seed(int.from_bytes(os.urandom(3)))
