"""Explainable knowledge-graph recommenders on DGL.

The names in `__all__` are the public API; every submodule is private.
"""

import os
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

__version__ = "0.3.0"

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
    "CKEConfig": "models.baselines.settings",
    "Dataset": "data.dataset",
    "DglkgError": "errors",
    "EASEConfig": "models.baselines.ease",
    "Explanation": "explain.records",
    "FMGConfig": "models.baselines.settings",
    "HybridConfig": "models.hybrid.settings",
    "ItemKNNConfig": "models.baselines.itemknn",
    "KGATConfig": "models.kgat.settings",
    "KPRNConfig": "models.kprn.settings",
    "MFConfig": "models.baselines.settings",
    "ModelConfig": "config",
    "NFMConfig": "models.baselines.settings",
    "PathSampler": "paths.sample.sampler",
    "PopularityConfig": "models.baselines.popularity",
    "Queries": "scoring.queries",
    "Recommender": "serving.recommender",
    "Scorer": "scoring.scorer",
    "WalkConfig": "models.baselines.walk",
    "compare": "experiments.comparing",
    "dgl": "graph.backend",
    "evaluate_lists": "evaluation.given_lists",
    "heterograph": "graph.heterograph",
    "load": "serving.loading",
    "partition": "partitioning",
    "prepare": "data.preparing",
    "register_aggregator": "models.kgat.settings",
    "register_model": "registry",
    "serve": "serving.serve",
    "train": "training.train",
    "tune": "experiments.tuning",
    "update": "training.update",
}

if TYPE_CHECKING:  # The same names again, for editors and type checkers.
    from dglkg.config import ModelConfig as ModelConfig
    from dglkg.data.dataset import Dataset as Dataset
    from dglkg.data.preparing import prepare as prepare
    from dglkg.errors import DglkgError as DglkgError
    from dglkg.evaluation.given_lists import evaluate_lists as evaluate_lists
    from dglkg.experiments.comparing import compare as compare
    from dglkg.experiments.tuning import tune as tune
    from dglkg.explain.records import Explanation as Explanation
    from dglkg.graph.backend import dgl as dgl
    from dglkg.graph.heterograph import heterograph as heterograph
    from dglkg.models.baselines.ease import EASEConfig as EASEConfig
    from dglkg.models.baselines.itemknn import ItemKNNConfig as ItemKNNConfig
    from dglkg.models.baselines.popularity import PopularityConfig as PopularityConfig
    from dglkg.models.baselines.settings import CKEConfig as CKEConfig
    from dglkg.models.baselines.settings import FMGConfig as FMGConfig
    from dglkg.models.baselines.settings import MFConfig as MFConfig
    from dglkg.models.baselines.settings import NFMConfig as NFMConfig
    from dglkg.models.baselines.walk import WalkConfig as WalkConfig
    from dglkg.models.hybrid.settings import HybridConfig as HybridConfig
    from dglkg.models.kgat.settings import KGATConfig as KGATConfig
    from dglkg.models.kgat.settings import register_aggregator as register_aggregator
    from dglkg.models.kprn.settings import KPRNConfig as KPRNConfig
    from dglkg.partitioning import partition as partition
    from dglkg.paths.sample.sampler import PathSampler as PathSampler
    from dglkg.registry import register_model as register_model
    from dglkg.scoring.queries import Queries as Queries
    from dglkg.scoring.scorer import Scorer as Scorer
    from dglkg.serving.loading import load as load
    from dglkg.serving.recommender import Recommender as Recommender
    from dglkg.serving.serve import serve as serve
    from dglkg.training.train import train as train
    from dglkg.training.update import update as update
else:
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'dglkg' has no attribute {name!r}")
        return getattr(import_module(f"dglkg.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
