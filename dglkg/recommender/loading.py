"""Open a RUN in one process, whatever trained it."""

from collections.abc import Mapping

import torch

from dglkg.config import KGATConfig
from dglkg.data.dataset import Dataset
from dglkg.errors import DglkgError
from dglkg.graph.devices import choose_device
from dglkg.models.kgat import KGAT
from dglkg.models.kprn import KPRN
from dglkg.recommender.kgat_scorer import KGATScorer
from dglkg.recommender.kprn_scorer import KPRNScorer
from dglkg.recommender.recommender import Recommender
from dglkg.recommender.rerank import TwoStage
from dglkg.storage import PathLike
from dglkg.training.run import Run
from dglkg.training.shards import read_shards


def load(
    run: PathLike,
    *,
    rerank: PathLike | None = None,
    rerank_depth: int = 100,
    blend: Mapping[str, float] | None = None,
    device: str = "auto",
) -> Recommender:
    """The recommender of a RUN folder.

    With `rerank`, a KPRN run reorders this KGAT run's top `rerank_depth`. The `blend` of the two is fitted
    on validation unless it is given. A KPRN run alone scores that many candidates, proposed by walks.
    """
    if rerank_depth < 1:
        raise DglkgError("--rerank-depth must be at least 1")
    if blend is not None and rerank is None:
        raise DglkgError("--blend goes with --rerank")
    chosen, opened = choose_device(device), Run.open(run)
    scorer = _scorer(opened, chosen)
    if rerank is None:
        return Recommender(opened, scorer, rerank_depth)
    second = _scorer(Run.open(rerank), chosen)
    if second.data.fingerprint != scorer.data.fingerprint:
        raise DglkgError(f"{run} and {rerank} were trained on different data; train both on the same DATA")
    if not (isinstance(scorer, KGATScorer) and isinstance(second, KPRNScorer)):
        raise DglkgError(
            f"RUN must be a KGAT run and --rerank a KPRN run, not {scorer.name} and {second.name}"
        )
    return Recommender(opened, TwoStage(scorer, second, rerank_depth, blend), rerank_depth)


def _scorer(run: Run, device: torch.device) -> KGATScorer | KPRNScorer:
    run.manifest.verify()
    shards, data = run.served(), Dataset.load(run.folder)
    relations = 2 * len(data.relations)
    model: KGAT | KPRN
    if isinstance(run.config, KGATConfig):
        # The kernel that trained it may not suit this machine.
        model = KGAT(run.config.model_copy(update={"kernel": "auto"}), data.n_nodes, relations)
    else:
        model = KPRN(run.config, data.n_nodes, len(data.type_names), relations)
    read_shards(shards, model.state_dict(), torch.arange(data.n_nodes))
    model.to(device)
    return KGATScorer(model, data) if isinstance(model, KGAT) else KPRNScorer(model, data, model.entities)
