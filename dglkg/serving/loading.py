"""Open a RUN."""

import os

import torch

from dglkg.arguments import at_least_one
from dglkg.distributed.group import ALONE, connect
from dglkg.graph.devices import choose_device, default_threads
from dglkg.registry import scorer_on
from dglkg.runs.run import Run, read_run
from dglkg.scoring.scorer import Scorer
from dglkg.serving.recommender import Recommender
from dglkg.storage import PathLike, paths_of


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
        across_ranks: Under torchrun, the ranks divide the users of `evaluate` and `recommend`. Every rank
            must make the same calls, from one thread. All get the answers, and only rank 0 writes files.
    """
    at_least_one(rerank_depth=rerank_depth, threads=threads)
    local_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if across_ranks else 1
    torch.set_num_threads(threads or default_threads(local_ranks))
    group = connect(device) if across_ranks else ALONE
    opened, scorer = open_run(run, device)
    with group.patiently():  # The ranks may take very different times to open a large run.
        group.agree(lambda: None)
    scorer = scorer.with_shortlist(rerank_depth) if rerank_depth else scorer
    return Recommender(opened, scorer, paths_of(run), group)


def open_run(folder: PathLike, device: str) -> tuple[Run, Scorer]:
    """A stored run, and its scorer on this device."""
    chosen = choose_device(device)
    run, data, weights = read_run(folder)
    return run, scorer_on(chosen.type, run.config, data, weights)
