"""Judge the lists or scores that another tool made, by the rules that dglkg's own models meet."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from dglkg.arguments import at_least_one, list_lengths
from dglkg.data.dataset import Dataset, as_dataset
from dglkg.data.numbering import ITEM, USER
from dglkg.data.output import check_table, write_table
from dglkg.data.queries import read_lists
from dglkg.errors import DglkgError
from dglkg.evaluation.evaluating import Evaluation
from dglkg.evaluation.protocols import Task
from dglkg.scoring.lists import cells
from dglkg.scoring.queries import Queries
from dglkg.scoring.scorer import Scorer
from dglkg.storage import PathLike


def evaluate_lists(
    data: Dataset | PathLike,
    lists: pd.DataFrame | PathLike,
    split: str = "test",
    k: int | str | Sequence[int] = (10, 20),
    *,
    negatives: int | None = None,
    include_seen: bool = False,
    baselines: bool = False,
    new_items: bool | None = None,
    authors_ndcg: bool = False,
    sample: int | None = None,
    seed: int = 0,
    per_user: PathLike | None = None,
    overwrite: bool = False,
    encoding: str = "utf-8",
) -> dict[str, Any]:
    """Measure another tool's recommendations on the held-out interactions of a data set.

    Args:
        data: A `Dataset`, or a DATA or RUN folder.
        lists: A table of `user` and `item`. A user's items are ordered by the column `rank` (lowest first)
            if there is one, or else by `score` (highest first), or else by the order of the rows. An item
            that is not listed for a user ranks below all that are.
        encoding: That of the file, if it is text.

    The other arguments and the result are those of `Recommender.evaluate`. The result's `warnings` say
    what in the table was left out or is missing.
    """
    ks, data = list_lengths(k), as_dataset(data)
    at_least_one(negatives=negatives, sample=sample)
    if per_user is not None:
        check_table(per_user, overwrite, (data, lists))
    task = Task.of(data, split, new_items, sample, include_seen=include_seen)
    scorer, warnings = _scorer_of(read_lists(lists, encoding), data)
    if missing := int((np.diff(scorer.places.indptr)[task.users] == 0).sum()):
        warnings.append(f"users with held-out items and no list, who score 0: {missing:,}")
    result, of_users = Evaluation(task, ks, negatives, seed, authors_ndcg).measure(scorer, baselines)
    if per_user is not None:
        write_table([of_users], per_user, overwrite)
    return {"split": split, **result, "warnings": warnings}


class TableScorer(Scorer):
    """Scores from a table. `places` is [users, items], with a positive entry for each listed pair."""

    def __init__(self, data: Dataset, places: sp.csr_array) -> None:
        super().__init__(None, data, {})
        self.places = places

    def knows(self, queries: Queries) -> np.ndarray:
        # A user whom the tool left out must not be given popular items in its name.
        return np.ones(len(queries), bool)

    def scores(self, queries: Queries) -> np.ndarray:
        listed = self.places[queries.users]
        scores = np.full(listed.shape, -np.inf, np.float32)
        scores[cells(listed)] = listed.data
        return scores


def _scorer_of(table: pd.DataFrame, data: Dataset) -> tuple[TableScorer, list[str]]:
    """The scorer for a table of user, item and score, and warnings about its rows."""
    users, items, warnings = data.find(USER, table["user"]), data.find(ITEM, table["item"]), []
    if not (users.known & items.known).any():
        raise DglkgError("no row of the lists has a user and an item of this data; use the data's own ids")
    for what, unknown in (("users", users.unknown), ("items", items.unknown)):
        if unknown:
            warnings.append(f"unknown {what}, left out: {len(unknown):,}, such as {unknown[0]!r}")
    rows = pd.DataFrame(
        {
            "user": users.numbers[items.known[users.known]],
            "column": data.catalogue.columns(items.numbers[users.known[items.known]]),
            "score": table["score"].to_numpy()[users.known & items.known],
        }
    )
    best = rows.groupby(["user", "column"], as_index=False)["score"].max()
    if len(best) < len(rows):
        warnings.append(f"repeated pairs, kept at their best place: {len(rows) - len(best):,}")
    # A place among the user's own scores keeps their order and their ties, which float32 scores would not.
    places = best.groupby("user")["score"].rank(method="dense").to_numpy(np.float32)
    matrix = sp.csr_array((places, (best["user"], best["column"])), (data.n_users, data.n_items))
    return TableScorer(data, matrix), warnings
