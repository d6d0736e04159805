"""Open a RUN, in one process or divided among the ranks of a torchrun job."""

import os
from collections.abc import Iterator
from typing import Any, NoReturn

import pandas as pd
import torch

from dglkg.arguments import at_least_one
from dglkg.data import store
from dglkg.data.dataset import Dataset, data_manifest
from dglkg.distributed.group import connect
from dglkg.errors import DglkgError, option
from dglkg.graph.devices import choose_device, default_threads
from dglkg.registry import scorer_on
from dglkg.runs.run import Run, read_run
from dglkg.scoring.scorer import Scorer
from dglkg.scoring.sharded import ShardedScorer
from dglkg.serving.recommender import Recommender
from dglkg.storage import PathLike, paths_of

# These options need the facts.
NEED_THE_WHOLE_GRAPH = ("where", "max_per", "explain", "explanations", "baselines")


def load(
    run: PathLike,
    *,
    rerank_depth: int | None = None,
    device: str = "auto",
    threads: int | None = None,
    across_ranks: bool = False,
) -> Recommender:
    """Load a trained run. The result never changes, and any number of threads may use it.

    Args:
        run: A RUN folder. It may still be training, and then its best epoch so far is loaded.
        rerank_depth: How many candidates KPRN or the hybrid scores for each user. KPRN's default is 100.
        device: "cpu", "cuda", or "auto" for a GPU if there is one.
        threads: How many threads torch computes with. This holds for the whole process.
        across_ranks: Under torchrun, divide a KGAT run's graph among the ranks. Every rank must then make the
            same calls, from one thread, and only `evaluate`, `recommend`, `score` and `export` work.
    """
    at_least_one(rerank_depth=rerank_depth, threads=threads)
    local_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if across_ranks else 1
    torch.set_num_threads(threads or default_threads(local_ranks))
    if across_ranks:
        return _load_across_ranks(run, device)
    opened, scorer = open_run(run, device)
    return Recommender(opened, scorer.with_shortlist(rerank_depth) if rerank_depth else scorer, paths_of(run))


def open_run(folder: PathLike, device: str) -> tuple[Run, Scorer]:
    """A stored run, and its scorer on this device."""
    chosen = choose_device(device)
    run, data, weights = read_run(folder)
    return run, scorer_on(chosen.type, run.config, data, weights)


def _load_across_ranks(folder: PathLike, device: str) -> Recommender:
    """No rank holds the facts or the whole table."""
    run, group = Run.open(folder), connect(device)
    if run.spec.shard is None:
        raise DglkgError(f"a {run.config.model} run cannot be divided among ranks; use it without torchrun")
    data = Dataset(**store.read(data_manifest(folder), with_triples=False))
    scorer = ShardedScorer(run.config, data, run.spec.shard(run, data, group), group)
    return RecommenderAcrossRanks(run, scorer, paths_of(folder), group)


class RecommenderAcrossRanks(Recommender):
    """Every rank makes the same calls and gets the same answers. Only rank 0 writes files."""

    def recommend_in_batches(self, *arguments: Any, **options: Any) -> Iterator[pd.DataFrame]:
        _refuse_options(options)
        return super().recommend_in_batches(*arguments, **options)

    def evaluate(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        _refuse_options(options)
        if self._group.rank:
            options["per_user"] = None
        result = super().evaluate(*arguments, **options)
        # Diversity compares the items' facts.
        measures = {name: each for name, each in result["beyond_accuracy"].items() if "diversity" not in name}
        return result | {"beyond_accuracy": measures}

    def similar(self, *_: Any, **__: Any) -> NoReturn:
        _refuse("similar")

    def explain(self, *_: Any, **__: Any) -> NoReturn:
        _refuse("explain")

    def report(self, *_: Any, **__: Any) -> NoReturn:
        _refuse("report")


def _refuse_options(options: dict[str, Any]) -> None:
    for name in NEED_THE_WHOLE_GRAPH:
        if options.get(name):
            _refuse(option(name))


def _refuse(what: str) -> NoReturn:
    raise DglkgError(f"{what} needs the whole graph in one process; use it without torchrun")
