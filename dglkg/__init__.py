"""Explainable knowledge-graph recommenders on DGL.

The names in `__all__` are the public API; every submodule is private.
"""

import os
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

__version__ = "0.2.0"

# The page faults of a fresh large tensor can take longer than the arithmetic on it, and huge pages avoid
# most of them. torch reads this variable at its first allocation.
if Path("/sys/kernel/mm/transparent_hugepage").exists():
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

# An idle OpenMP thread spins for milliseconds before it sleeps. When another job shares the cores, that
# keeps the working thread off its core, so spin only briefly. OpenMP reads these when torch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "300")  # GNU's OpenMP, in PyPI's torch
    os.environ.setdefault("KMP_BLOCKTIME", "0")  # LLVM's and Intel's, in conda's

# Each name is imported on first use, so that `dglkg --help` and `dglkg prepare` never wait for torch.
_HOMES = {
    "CKEConfig": "models.cke",
    "Dataset": "data.dataset",
    "DglkgError": "errors",
    "EASEConfig": "models.ease",
    "Explanation": "explain.records",
    "FMGConfig": "models.fmg",
    "HybridConfig": "models.hybrid.settings",
    "ItemKNNConfig": "models.itemknn",
    "KGATConfig": "models.kgat.settings",
    "KPRNConfig": "models.kprn.settings",
    "MFConfig": "models.mf",
    "ModelConfig": "config",
    "NFMConfig": "models.nfm",
    "PathSampler": "paths.sampler",
    "PopularityConfig": "models.popularity",
    "Queries": "scoring.queries",
    "Recommender": "serving.recommender",
    "Scorer": "scoring.scorer",
    "WalkConfig": "models.walk",
    "compare": "experiments.comparing",
    "dgl": "graph.backend",
    "evaluate_lists": "serving.other_tools",
    "heterograph": "graph.heterograph",
    "load": "serving.loading",
    "partition": "graph.partitioning",
    "prepare": "data.preparing",
    "register_aggregator": "models.kgat.aggregators",
    "register_model": "registry",
    "serve": "serving.serve",
    "train": "training.train",
    "tune": "experiments.tuning",
    "update": "updating",
}

if TYPE_CHECKING:  # The same names again, for editors and type checkers.
    from dglkg.config import ModelConfig as ModelConfig
    from dglkg.data.dataset import Dataset as Dataset
    from dglkg.data.preparing import prepare as prepare
    from dglkg.errors import DglkgError as DglkgError
    from dglkg.experiments.comparing import compare as compare
    from dglkg.experiments.tuning import tune as tune
    from dglkg.explain.records import Explanation as Explanation
    from dglkg.graph.backend import dgl as dgl
    from dglkg.graph.heterograph import heterograph as heterograph
    from dglkg.graph.partitioning import partition as partition
    from dglkg.models.cke import CKEConfig as CKEConfig
    from dglkg.models.ease import EASEConfig as EASEConfig
    from dglkg.models.fmg import FMGConfig as FMGConfig
    from dglkg.models.hybrid.settings import HybridConfig as HybridConfig
    from dglkg.models.itemknn import ItemKNNConfig as ItemKNNConfig
    from dglkg.models.kgat.aggregators import register_aggregator as register_aggregator
    from dglkg.models.kgat.settings import KGATConfig as KGATConfig
    from dglkg.models.kprn.settings import KPRNConfig as KPRNConfig
    from dglkg.models.mf import MFConfig as MFConfig
    from dglkg.models.nfm import NFMConfig as NFMConfig
    from dglkg.models.popularity import PopularityConfig as PopularityConfig
    from dglkg.models.walk import WalkConfig as WalkConfig
    from dglkg.paths.sampler import PathSampler as PathSampler
    from dglkg.registry import register_model as register_model
    from dglkg.scoring.queries import Queries as Queries
    from dglkg.scoring.scorer import Scorer as Scorer
    from dglkg.serving.loading import load as load
    from dglkg.serving.other_tools import evaluate_lists as evaluate_lists
    from dglkg.serving.recommender import Recommender as Recommender
    from dglkg.serving.serve import serve as serve
    from dglkg.training.train import train as train
    from dglkg.updating import update as update
else:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'dglkg' has no attribute {name!r}")
        return getattr(import_module(f"dglkg.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
