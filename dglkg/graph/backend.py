"""The one place that imports DGL, with the work-arounds that it needs."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import torch


def graphbolt_can_load(dgl_folder: Path) -> bool:
    """Whether the GraphBolt of the DGL in this folder would import.

    It needs a library built for this exact version of torch. Before DGL 2.4 it also needs torchdata's
    datapipes, which torchdata has since removed.
    """
    graphbolt = dgl_folder / "graphbolt"
    if not any(graphbolt.glob(f"*_{torch.__version__.split('+')[0]}.*")):
        return False
    if not any(re.search(rb"(from|import) torchdata", path.read_bytes()) for path in graphbolt.glob("*.py")):
        return True
    torchdata = _package_folder("torchdata")
    return torchdata is not None and (torchdata / "datapipes").exists()


def _package_folder(name: str) -> Path | None:
    """Where a package is installed, found without importing it."""
    spec = find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


# Without this, DGL prints a notice and writes a settings file to the home folder.
os.environ.setdefault("DGLBACKEND", "pytorch")
if "dgl" not in sys.modules and (folder := _package_folder("dgl")) and not graphbolt_can_load(folder):
    # dglkg does not use GraphBolt, and DGL's other modules ask it for only this one name.
    placeholder = sys.modules["dgl.graphbolt"] = ModuleType("dgl.graphbolt")
    vars(placeholder)["FusedCSCSamplingGraph"] = type("FusedCSCSamplingGraph", (), {})

# Which submodules `import dgl` loads varies with its version, so name each one that dglkg uses.
import dgl  # noqa: E402
import dgl._ffi.base  # noqa: E402
import dgl.backend  # noqa: E402
import dgl.data.utils  # noqa: E402
import dgl.ops  # noqa: E402
import dgl.partition  # noqa: E402
import dgl.sampling  # noqa: E402
import dgl.utils  # noqa: E402


@contextmanager
def one_thread() -> Iterator[None]:
    """Run DGL on one thread. What a seed gives in DGL depends on the number of threads."""
    threads = torch.get_num_threads()
    dgl.utils.set_num_threads(1)
    try:
        yield
    finally:
        dgl.utils.set_num_threads(threads)


@contextmanager
def writing(path: Path) -> Iterator[str]:
    """Yield the path as text, for DGL to write a file. A full disk is then an `OSError`, as in Python."""
    try:
        yield str(path)
    finally:
        # DGL does not say why a write failed, and ignores a failure of the last one. Writing one more
        # byte fails in the same way, with the cause.
        with path.open("ab", buffering=0) as file:
            size = file.tell()
            file.write(b"\0")
            file.truncate(size)


@cache
def dgl_has_cuda(gpu: torch.device | str = "cuda") -> bool:
    """Whether DGL can run a kernel on this GPU. The build on PyPI cannot."""
    if not torch.cuda.is_available():
        return False
    try:
        loop = dgl.graph(([0], [0])).to(gpu)
        return dgl.ops.copy_u_sum(loop, torch.ones(1, 1, device=gpu)).item() == 1
    except (dgl.DGLError, RuntimeError):
        return False


# DGL adds to a seed the order in which each thread first used its generator. Using it here makes the
# importing thread the first, so that its seeds give the same numbers in every process.
with one_thread():
    dgl.seed(int.from_bytes(os.urandom(3)))
