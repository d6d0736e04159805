"""A run that the ranks of a torchrun job load together, so that none holds the facts or the whole table."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NoReturn

import pandas as pd

from dglkg.data import store
from dglkg.data.dataset import Dataset, data_manifest
from dglkg.data.output import write_parquet
from dglkg.distributed.group import connect
from dglkg.errors import DglkgError, option
from dglkg.runs.run import Run
from dglkg.scoring.sharded import ShardedScorer
from dglkg.serving.recommender import Recommender
from dglkg.storage import Manifest, PathLike, checksums, new_folder, paths_of

# These options need the facts, or a vector for someone new.
NEED_THE_WHOLE_GRAPH = ("liked", "where", "max_per", "explain", "explanations", "baselines")


def load_across_ranks(folder: PathLike, device: str) -> Recommender:
    run, group = Run.open(folder), connect(device)
    if run.spec.shard is None:
        raise DglkgError(f"a {run.config.model} run cannot be divided among ranks; use it without torchrun")
    data = Dataset(**store.read(data_manifest(folder), with_triples=False))
    scorer = ShardedScorer(run.config, data, run.spec.shard(run, data, group), group)
    return RecommenderAcrossRanks(run, scorer, paths_of(folder))


class RecommenderAcrossRanks(Recommender):
    """Every rank makes the same calls and gets the same answers. Only rank 0 writes files."""

    _scorer: ShardedScorer

    def recommend_in_batches(self, *arguments: Any, **options: Any) -> Iterator[pd.DataFrame]:
        _refuse_options(options)
        if options.get("skip_unknown"):  # It may turn an unknown user into someone new.
            _refuse(option("skip_unknown"))
        return super().recommend_in_batches(*arguments, **options)

    def evaluate(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        _refuse_options(options)
        if self._scorer.group.rank:
            options["per_user"] = None
        result = super().evaluate(*arguments, **options)
        # Diversity compares the items' facts.
        measures = result["beyond_accuracy"].items()
        return result | {
            "beyond_accuracy": {name: value for name, value in measures if "diversity" not in name}
        }

    def export(self, out: PathLike, *, overwrite: bool = False) -> dict[str, Any]:
        scorer, data, group = self._scorer, self._data, self._scorer.group
        summary = {"users": data.n_users, "items": data.n_items, "dimensions": scorer.item_vectors.shape[1]}
        with ExitStack() as held:
            output = new_folder(out, "export", overwrite, self._sources)
            draft = Path(group.first(lambda: str(held.enter_context(output))))
            for name, pieces in scorer.exported_tables().items():
                if group.rank == 0:
                    write_parquet(pieces, draft / name)
                else:
                    deque(pieces, maxlen=0)  # Drawing a piece is what sends this rank's rows.
            if group.rank == 0:
                Manifest(draft, "export", self._run.manifest.fingerprint, summary, checksums(draft)).write()
        return summary

    def similar(self, *_: Any, **__: Any) -> NoReturn:
        _refuse("similar")

    def explain(self, *_: Any, **__: Any) -> NoReturn:
        _refuse("explain")

    def report(self, *_: Any, **__: Any) -> NoReturn:
        _refuse("report")


def _refuse_options(options: dict[str, Any]) -> None:
    for name in NEED_THE_WHOLE_GRAPH:
        if (value := options.get(name)) is not None and value is not False and (name == "liked" or value):
            _refuse(option(name))


def _refuse(what: str) -> NoReturn:
    raise DglkgError(f"{what} needs the whole graph in one process; use it without torchrun")
