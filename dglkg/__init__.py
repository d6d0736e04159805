"""Explainable knowledge-graph recommenders on DGL.

The names in `__all__` are the public API; every submodule is private.
"""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

__version__ = "0.1.0"

# Page faults from fresh large tensors can take longer than the arithmetic on them. torch reads this
# at its first allocation.
if Path("/sys/kernel/mm/transparent_hugepage").exists():
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

# Imported on first use, so that `dglkg --help` and `dglkg prepare` never wait for torch.
_HOMES = {
    "Dataset": "data.dataset",
    "DglkgError": "errors",
    "KGATConfig": "config",
    "KPRNConfig": "config",
    "PathSampler": "sampling.sampler",
    "heterograph": "graph.hetero",
    "load": "recommender.loading",
    "partition": "graph.partitioning",
    "train": "training.job",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dglkg' has no attribute {name!r}")
    return getattr(import_module(f"dglkg.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
